"""Hides the jobs of namespaces that the caller may not read, in answers about the whole cluster.

Their entries stay, without names, so that counts and progress are the same for every caller.
"""

from typing import TypeVar

from msgspec.structs import replace

from trimtab_server.api.access import MANAGEMENT, NAME_JOBS
from trimtab_server.api.call import Call
from trimtab_shared.metrics import HIDDEN
from trimtab_shared.model.advice import MoveInfo, Stay
from trimtab_shared.model.capacity import Unplaceable

T = TypeVar("T", MoveInfo, Stay, Unplaceable)

_NAMES = ("namespace", "job_id", "group", "name", "detail", "why")


def may_name_jobs(call: Call, namespace: str) -> bool:
    """An empty namespace is unknown, as for an orphan that an earlier release started."""
    return call.may(NAME_JOBS if namespace else MANAGEMENT, namespace)


def redacted(call: Call, entries: tuple[T, ...]) -> tuple[T, ...]:
    allowed = {name for name in {each.namespace for each in entries} if may_name_jobs(call, name)}
    return tuple(each if each.namespace in allowed else _without_names(each) for each in entries)


def _without_names(entry: T) -> T:
    fields: dict[str, object] = {name: HIDDEN for name in _NAMES if hasattr(entry, name)}
    if isinstance(entry, MoveInfo):  # its dependents are in the same namespace
        fields["restarts"] = (HIDDEN,) * len(entry.restarts)
    return replace(entry, **fields)
