"""Identifies the caller of a request, and notices when its rights change."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from aiohttp import web

from trimtab_server.acl.permissions import Permissions, permissions_of
from trimtab_server.api.access import EVERY_NAMESPACE, Need
from trimtab_server.control import identities
from trimtab_server.control.acl import hash_secret
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.variables import TaskRights
from trimtab_server.state.errors import Forbidden
from trimtab_server.state.records.acl import ANONYMOUS, AclPolicy, AclToken
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.keyring import RootKey
from trimtab_server.state.transaction import ChangeSet
from trimtab_shared.model.base import SECOND
from trimtab_shared.tokens import secret_of

_DISABLED = "has been disabled since a snapshot was restored: see 'trimtab acl token enable'"


class Unrestricted:
    """The caller when ACLs are off."""

    is_management = False
    rights = "all"

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        return True


@dataclass(frozen=True)
class Unauthenticated:
    """A caller without a valid token, to whom no anonymous policy applies."""

    reason: str = ""
    is_management = False
    rights = "none"

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        return need.scope == "open"


@dataclass(frozen=True)
class TokenHolder:
    """A caller with a valid token, or one without a token under the anonymous policy."""

    token: AclToken | None
    policies: tuple[AclPolicy, ...]
    permissions: Permissions

    @property
    def is_management(self) -> bool:
        return self.token is not None and self.token.management

    @property
    def expires(self) -> int:
        return self.token.expires if self.token else 0

    @property
    def rights(self) -> Hashable:
        """Equal for two callers only if they may see the same, the names of policies included."""
        names = frozenset(policy.name for policy in self.policies)
        return self.is_management, names, self.permissions.rules

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        """Whether the need is met.

        With `EVERY_NAMESPACE` or no path, it is enough that it is met in some namespace or on some
        path.
        """
        scope, wanted, permissions = need.scope, need.capabilities, self.permissions
        if self.is_management or scope in ("open", "token"):
            return True
        name = None if namespace == EVERY_NAMESPACE else namespace
        match scope:
            case "management":
                return False
            case "node" | "agent" | "operator":
                return permissions.allows(scope, wanted)
            case "host_volume":
                return permissions.allows(scope, wanted, path or "")
            case "variables" if name is not None and path is not None:
                return permissions.allows(scope, wanted, name, path)
            case "namespace" if name is not None:
                return permissions.allows(scope, wanted, name)
            case _:
                return permissions.allows_some(scope, wanted, name)


@dataclass(frozen=True)
class TaskCaller(TokenHolder):
    """A task with its workload identity: it has its job's policies, and what templates read."""

    task: identities.VerifiedTask
    variables: TaskRights

    @property
    def expires(self) -> int:
        return self.task.expires

    @property
    def rights(self) -> Hashable:
        return super().rights, self.variables.workload

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        own = self.variables.workload.namespace
        if namespace in (own, EVERY_NAMESPACE):
            if need.open_to_tasks and not self.permissions.denies("namespace", own):
                return True
            if need.scope == "variables" and need.capabilities in (("read",), ("list",)):
                capability: Literal["read", "list"] = (
                    "read" if "read" in need.capabilities else "list"
                )
                return path is None or self.variables.may(capability, path)
        return super().may(need, namespace, path)


Caller = Unrestricted | Unauthenticated | TokenHolder


class RightsChanged(Exception):
    pass


class Callers:
    def __init__(self, plane: ControlPlane, acl_enabled: bool) -> None:
        self._plane = plane
        self._acl_enabled = acl_enabled
        self._waiting: dict[asyncio.Timeout, tuple[web.BaseRequest, TokenHolder]] = {}

    def identify(self, request: web.BaseRequest) -> Caller:
        return self.with_secret(secret_of(request))

    def with_secret(self, secret: str) -> Caller:
        return self.authenticate(secret) if self._acl_enabled else Unrestricted()

    def authenticate(self, secret: str) -> Unauthenticated | TokenHolder:
        """Identifies the holder of an ACL token or a workload identity, even if ACLs are off."""
        if identities.looks_like_jwt(secret):
            return self._task_with(secret)
        state, token = self._plane.state, None
        if secret:
            if (token := state.tokens.find(hash_secret(secret))) is None:
                return Unauthenticated("ACL token not found")
            if token.has_expired(self._plane.world.now()):
                return Unauthenticated("ACL token expired")
            if token.disabled:
                return Unauthenticated(f"ACL token {_DISABLED}")
        found = map(state.policies.find, token.policies if token else [ANONYMOUS])
        policies = tuple(policy for policy in found if policy is not None)
        if token is None and not policies:
            return Unauthenticated()
        if token is None and policies[0].disabled:
            return Unauthenticated(f"the anonymous policy {_DISABLED}")
        return TokenHolder(token, policies, permissions_of(policies))

    def _task_with(self, token: str) -> Unauthenticated | TaskCaller:
        state = self._plane.state
        try:
            task = identities.verify(state, token, self._plane.world.now())
        except Forbidden as refusal:
            return Unauthenticated(str(refusal))
        rights = TaskRights(state, task.alloc, task.task)
        return TaskCaller(None, rights.policies, permissions_of(rights.policies), task, rights)

    @asynccontextmanager
    async def while_unchanged(
        self, request: web.BaseRequest, holder: TokenHolder
    ) -> AsyncIterator[None]:
        """Raises `RightsChanged` in the block when the rights change or the token expires."""
        expires = holder.expires
        seconds = (expires - self._plane.world.now()) / SECOND if expires else None
        try:
            async with asyncio.timeout(seconds) as limit:
                self._waiting[limit] = request, holder
                try:
                    yield
                finally:
                    del self._waiting[limit]
        except TimeoutError:
            if limit.expired():
                raise RightsChanged from None
            raise

    def on_commit(self, change_set: ChangeSet) -> None:
        if not self._waiting:
            return
        changed = [new or old for old, new in change_set.changes]
        affects_all = any(isinstance(record, _ACL) for record in changed)
        ended = {each.key for each in changed if isinstance(each, Allocation) and each.gone}
        for limit, (request, holder) in self._waiting.items() if affects_all or ended else ():
            is_affected = affects_all or (
                isinstance(holder, TaskCaller) and holder.task.alloc.key in ended
            )
            if is_affected and not (
                limit.expired() or _same_rights(holder, self.identify(request))
            ):
                limit.reschedule(0)


_ACL = (AclToken, AclPolicy, RootKey)


def _same_rights(before: TokenHolder, now: Caller) -> bool:
    return (
        isinstance(now, TokenHolder)
        and now.is_management == before.is_management
        and now.permissions.rules == before.permissions.rules
    )
