"""ACL tokens, and the policies that they carry."""

import msgspec

from trimtab_server.state.record import Record

ANONYMOUS = "anonymous"  # the policy of requests with no token


class Rule(msgspec.Struct, frozen=True):
    """One block of a policy, as it was written."""

    scope: str  # the block's type, or "variables"
    name: str = ""  # a pattern; for variables, that of their namespace
    path: str = ""  # a pattern, for variables
    level: str = ""  # the block's `policy`
    capabilities: tuple[str, ...] = ()


class Workload(msgspec.Struct, frozen=True):
    """Some tasks of one namespace. An empty name stands for all."""

    namespace: str
    job: str = ""
    group: str = ""
    task: str = ""

    def includes(self, task: "Workload") -> bool:
        names = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(task), strict=True)
        return all(own in ("", other) for own, other in names)


class AclPolicy(Record, frozen=True, kw_only=True):
    KIND = 20

    name: str
    description: str = ""
    source: str
    rules: tuple[Rule, ...]  # kept parsed, so that a change to the parser cannot lock anyone out
    workload: Workload | None = None  # the tasks that get this policy without a token
    disabled: bool = False  # only for the anonymous policy; see `AclToken.disabled`

    @property
    def identity(self) -> str:
        return self.name


class AclToken(Record, frozen=True, kw_only=True):
    KIND = 21

    accessor: str
    secret_hash: bytes
    name: str = ""
    management: bool = False
    policies: tuple[str, ...] = ()
    is_global: bool = False  # only shown: there is one region
    create_time: int
    expires: int = 0  # 0 for never
    # A restore brought it here, and it may have been revoked after the snapshot was saved.
    disabled: bool = False

    @property
    def identity(self) -> bytes:
        return self.secret_hash

    def has_expired(self, now: int) -> bool:
        return 0 < self.expires <= now


class AclBootstrap(Record, frozen=True, kw_only=True):
    """Marks that ACLs have been bootstrapped. It stays even if the bootstrap token is deleted."""

    KIND = 22
