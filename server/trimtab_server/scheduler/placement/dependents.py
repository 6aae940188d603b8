"""What a move means for its dependents: the allocations whose templates read its services.

Once the replacement of a start-first move is healthy, the move *hands over*: the source leaves the
catalogue, but keeps running until each dependent has switched to the new address.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import ServiceInstance
from trimtab_shared.model.base import HOUR

# The time limit of a handover outside a drain. It equals a drain's default deadline.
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
    """Whether the move's source must keep running for its dependents.

    A drain's deadline ends the handover by taking the source's reservation away.
    """
    state = txn.state
    if not source.keeps_reservation or source.gone or source.node in state.down:
        return False
    if not replacement.wanted or replacement.node in state.down:
        return False
    if source.node not in state.draining and txn.due(move.job, move.started + LONGEST_HANDOVER):
        return False
    return any(_awaited(state, move))


def describe_handover(state: State, move: Move) -> str:
    labels = sorted(
        _label(state, job, group) + " (halted by a failed restart)" * _is_halted(state, job, group)
        for job, group in {(alloc.job, alloc.group) for alloc in _awaited(state, move)}
    )
    return f"it keeps running until its dependents have switched: {', '.join(labels)}"


def _awaited(state: State, move: Move) -> Iterator[Allocation]:
    """The dependents that may still use the address of the move's source."""
    for reader in _unswitched(state, move):
        # Sources that use each other, or one that uses itself, cannot each be the last to stop.
        # They stop once nothing else uses any of them.
        chain = _with_its_dependents(state, reader)
        if move.source not in chain or not all(each.handed_over for each in chain.values()):
            yield reader


def _unswitched(state: State, move: Move) -> Iterator[Allocation]:
    names = {service.name for service in move.services}
    for key in state.dependents.readers_of(state.jobs[move.job].namespace, names):
        reader = state.allocs[key]
        if reader.unreachable or reader.node in state.down:
            continue
        reads = [read for read in reader.reads if read.name in names]
        # A reader that is stopping is not restarted, so it uses its addresses until it has exited.
        outdated = reader.desired != "run" or reader.restart_state in ("wanted", "restarting")
        if any(read.handover < move.handover or (read.restarts and outdated) for read in reads):
            yield reader


def _with_its_dependents(state: State, alloc: Allocation) -> dict[int, Allocation]:
    """Returns, by key, the allocation and every dependent that its handover waits for.

    If a dependent is handing over too, its own dependents are included.
    """
    seen, queue = {alloc.key: alloc}, [alloc]
    while queue:
        source = queue.pop()
        for move in state.moves.of(source.job).values() if source.handed_over else ():
            if move.source == source.key:
                found = {r.key: r for r in _unswitched(state, move) if r.key not in seen}
                seen |= found
                queue += found.values()
    return seen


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
        if reader.desired == "run"
        and any(read.restarts and read.name in names for read in reader.reads)
    )


def _label(state: State, job: int, group: str) -> str:
    return f"{state.jobs[job].id}.{group}"
