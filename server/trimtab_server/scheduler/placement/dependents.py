"""What a move means for its dependents: the allocations whose templates read its services.

Once the replacement of a start-first move is healthy, the move *hands over*: the source leaves the
catalogue, but keeps running until each dependent has switched to the new address.
"""

from collections import Counter
from collections.abc import Iterable

from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import ServiceInstance
from trimtab_shared.model.base import HOUR

# For a move outside a drain, which has no deadline of its own. It is that of a drain by default.
LONGEST_HANDOVER = HOUR


def has_dependents(state: State, alloc: Allocation) -> bool:
    readers = state.dependents.readers
    if not (readers and alloc.services):
        return False
    namespace = state.jobs[alloc.job].namespace
    return any((namespace, service.name) in readers for service in alloc.services)


def restarts_caused(state: State, alloc: Allocation) -> tuple[str, ...]:
    """The groups that a move of the allocation restarts, each as "job.group (count)"."""
    groups = _restarted_groups(state, alloc.job, alloc.services)
    return tuple(sorted(f"{_label(state, *group)} ({count})" for group, count in groups.items()))


def why_dependents_forbid(state: State, job: int, allocs: Iterable[Allocation]) -> str:
    """Why no optional move of these allocations of a job may start. Empty if one may."""
    if not state.dependents.readers:
        return ""
    services = [service for alloc in allocs for service in alloc.services]
    for key, group in sorted(_restarted_groups(state, job, services)):
        members = [a for a in state.allocs_of_group(key, group).values() if a.desired == "run"]
        label = _label(state, key, group)
        if any(alloc.restart_state == "failed" for alloc in members):
            return f"a move would restart {label}, whose last restart has failed"
        serving = {
            alloc.node if key in state.system_jobs else alloc.index
            for alloc in members
            if (alloc.ready or alloc.restart_state == "restarting") and not alloc.unreachable
        }
        if len(serving) == 1 and not state.profile(members[0]).spec.runs_to_completion:
            return f"a move would restart {label}, and leave it with nothing serving"
    return ""


def handover_goes_on(
    txn: Transaction, move: Move, source: Allocation, replacement: Allocation
) -> bool:
    """A drain's deadline ends the handover by taking the source's reservation away."""
    state = txn.state
    if not source.keeps_reservation or source.gone or source.node in state.down:
        return False
    if not replacement.wanted or replacement.node in state.down:
        return False
    if source.node not in state.draining and txn.due(move.job, move.started + LONGEST_HANDOVER):
        return False
    names = {service.name for service in move.services}
    namespace = state.jobs[move.job].namespace
    readers = state.dependents.readers_of(namespace, names)
    return any(_has_yet_to_switch(state.allocs[key], names, move) for key in readers)


def describe_handover(state: State, move: Move) -> str:
    names = {service.name for service in move.services}
    readers = state.dependents.readers_of(state.jobs[move.job].namespace, names)
    late = (a for key in readers if _has_yet_to_switch(a := state.allocs[key], names, move))
    labels = sorted(
        _label(state, job, group)
        + (" (halted by a failed restart)" * _is_halted(state, job, group))
        for job, group in {(alloc.job, alloc.group) for alloc in late}
    )
    return f"it keeps running until its dependents have switched: {', '.join(labels)}"


def _has_yet_to_switch(reader: Allocation, names: set[str], move: Move) -> bool:
    if reader.unreachable or not reader.wanted:
        return False
    reads = [read for read in reader.reads if read.name in names]
    restarts = any(read.restarts for read in reads)
    return any(read.handover < move.handover for read in reads) or (
        restarts and reader.restart_state in ("wanted", "restarting")
    )


def _is_halted(state: State, job: int, group: str) -> bool:
    allocs = (state.allocs[key] for key in state.dependents.restarts.get(job, ()))
    return any(alloc.group == group and alloc.restart_state == "failed" for alloc in allocs)


def _restarted_groups(
    state: State, job: int, services: Iterable[ServiceInstance]
) -> Counter[tuple[int, str]]:
    """By job and group, how many allocations restart when one of a job's services changes."""
    names = {service.name for service in services}
    keys = set(state.dependents.readers_of(state.jobs[job].namespace, names))
    return Counter(
        (reader.job, reader.group)
        for reader in map(state.allocs.__getitem__, keys)
        if any(read.restarts and read.name in names for read in reader.reads)
    )


def _label(state: State, job: int, group: str) -> str:
    return f"{state.jobs[job].id}.{group}"
