"""Commands on variables, and which of them a task may read."""

import re
from typing import Literal

from trimtab_server.acl.permissions import permissions_of
from trimtab_server.control.encryption import encrypt, try_decrypt
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Refused
from trimtab_server.state.records.acl import Workload
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.cluster import Variable
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.job import Job

MAX_ITEMS_BYTES = 64 << 10
JOBS_PATH = "nomad/jobs"
_PATH = re.compile(r"[a-zA-Z0-9_~/-]{1,128}")
_OPEN_UNDER_NOMAD = re.compile(r"nomad/(jobs(/.*)?|job-templates/[^/]+)")


class CheckAndSetConflict(Conflict):
    """A check-and-set that found the variable at another index."""

    def __init__(self, current: Variable | None, expected: int) -> None:
        found = f"is at index {current.modify_index}" if current else "does not exist"
        super().__init__(f"the variable was expected at index {expected}, but {found}")
        self.current = current


def put(
    txn: Transaction,
    key: bytes,
    namespace: str,
    path: str,
    items: dict[str, str],
    *,
    expected_index: int | None = None,
) -> Variable:
    """Writes a variable, if its items differ. An `expected_index` of 0 means it must not exist."""
    _check_path(path)
    _check_items(items)
    if txn.state.namespaces.find(namespace) is None:
        raise Refused(f'namespace "{namespace}" does not exist')
    current = _find_at_index(txn.state, namespace, path, expected_index)
    if current is not None and try_decrypt(txn.state, key, current) == items:
        return current
    encrypted = encrypt(txn.state, key, namespace, path, items)
    if current is not None:
        return txn.update(current, encrypted=encrypted, modify_time=txn.now)
    return txn.add(
        Variable(
            key=txn.new_key(),
            namespace=namespace,
            path=path,
            encrypted=encrypted,
            create_time=txn.now,
            modify_time=txn.now,
        )
    )


def delete(
    txn: Transaction, namespace: str, path: str, *, expected_index: int | None = None
) -> None:
    if current := _find_at_index(txn.state, namespace, path, expected_index):
        txn.delete(current)


def registered_job_id(state: State, spec: Job) -> str:
    """The job that a user registered. A launched or dispatched job has its rights."""
    if spec.parent_id and (parent := state.job(spec.namespace, spec.parent_id)):
        return state.current(parent).spec.parent_id or spec.parent_id  # dispatched, then periodic
    return spec.parent_id or spec.id


class TaskRights:
    """The one place that decides which variables a task gets to see, in its own namespace."""

    def __init__(self, state: State, alloc: Allocation, task: str) -> None:
        spec = state.versions[alloc.version].spec
        job_id = registered_job_id(state, spec)
        names = [JOBS_PATH, job_id, alloc.group, *filter(None, [task])]
        self.own_paths = ["/".join(names[: depth + 1]) for depth in range(len(names))]
        self._namespace = spec.namespace
        self.workload = Workload(spec.namespace, job_id, alloc.group, task)
        self.policies = tuple(
            policy
            for policy in state.policies.values()
            if policy.workload and policy.workload.includes(self.workload)
        )
        self._permissions = permissions_of(self.policies)

    def may(self, capability: Literal["read", "list"], path: str) -> bool:
        if path in self.own_paths:
            return not self._permissions.denies_exactly("variables", self._namespace, path)
        return self._permissions.allows("variables", [capability], self._namespace, path)


def _find_at_index(
    state: State, namespace: str, path: str, expected: int | None
) -> Variable | None:
    """Returns the variable, or raises `CheckAndSetConflict` if it is not at index `expected`."""
    current = state.variables.find((namespace, path))
    if expected is not None and expected != (current.modify_index if current else 0):
        raise CheckAndSetConflict(current, expected)
    return current


def _check_path(path: str) -> None:
    if not _PATH.fullmatch(path):
        raise Refused(
            f"{path[:140]!r} is not a variable's path, which has 1 to 128 letters, digits, "
            "and any of - _ ~ /"
        )
    if path.partition("/")[0] == "nomad" and not _OPEN_UNDER_NOMAD.fullmatch(path):
        raise Refused(
            f'the path "{path}" is reserved: under "nomad", use "{JOBS_PATH}" and what lies '
            'below it, or "nomad/job-templates/NAME"'
        )


def _check_items(items: dict[str, str]) -> None:
    if not items:
        raise Refused("a variable needs at least one item")
    size = sum(len(name.encode()) + len(value.encode()) for name, value in items.items())
    if size > MAX_ITEMS_BYTES:
        raise Refused(f"the items take {size} bytes, and a variable holds {MAX_ITEMS_BYTES}")
