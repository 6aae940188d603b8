"""Handovers: an allocation leaves the catalogue, but runs on until its dependents have switched.

One ends a start-first move, a promotion and scaling in. In an update it begins before the
replacement starts, and the dependents are told only once that is healthy, so they restart once.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from trimtab_server.scheduler.placement.budget import is_available
from trimtab_server.scheduler.placement.dependents import has_dependents, is_halted, label_of
from trimtab_server.scheduler.placement.preempt import fits_after_evictions, may_evict
from trimtab_server.scheduler.placement.ranking import charge_for_scan, live_fit
from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation, Handover
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import HOUR

# The time limit of a handover outside a drain. It equals a drain's default deadline.
LONGEST_HANDOVER = HOUR


def hand_over(
    txn: Transaction, source: Allocation, reason: str, *, announce: bool = True, **fields: Any
) -> Allocation:
    """Begin a handover. Without `announce`, it waits for a healthy replacement first."""
    handover = Handover(source.services, txn.now, txn.index if announce else 0)
    return stop(txn, source, reason, keeps_reservation=True, handover=handover, **fields)


def stop_after_dependents(txn: Transaction, alloc: Allocation, reason: str, **fields: Any) -> None:
    """Stop an allocation whose work the rest of its group takes over."""
    if _is_in_use(txn.state, alloc) and _count(txn.state, alloc):
        hand_over(txn, alloc, reason, **fields)
    else:
        stop(txn, alloc, reason, **fields)


def may_outlast_update(state: State, alloc: Allocation, new: Profile) -> bool:
    """Whether the allocation has dependents, and may run beside its replacement in an update."""
    return _is_in_use(state, alloc) and all(
        each.mobility == "start_first" and not each.keeps_disk
        for each in (state.profile(alloc), new)
    )


def must_wait_for(state: State, alloc: Allocation, exiting: Allocation) -> bool:
    """Whether the allocation may start only once an earlier one of its slot has exited."""
    profile = state.profile(alloc)
    if alloc.inherits or profile.mobility != "start_first":
        return True
    # With dynamic ports, it can share a node with one that runs on for its dependents.
    return exiting.node == alloc.node and not (profile.dynamic_ports and exiting.awaits_dependents)


def _is_in_use(state: State, alloc: Allocation) -> bool:
    if not has_dependents(state, alloc) or alloc.canary or alloc.next or alloc.node in state.down:
        return False
    spec = state.profile(alloc).spec
    return is_available(alloc) and not (spec.is_system_or_sysbatch or spec.runs_to_completion)


def _count(state: State, alloc: Allocation) -> int:
    version = state.current(state.jobs[alloc.job])
    group = version.spec.group(alloc.group)
    return group.count if group and not version.stopped else 0


def advance(txn: Transaction, job: int) -> None:
    """Announce or end the job's handovers, but for those of moves, which end with their move.

    Call it once the job's placements have been made and its status recorded.
    """
    state = txn.state
    moving = {move.source for move in state.moves.of(job).values()}
    for key in sorted(state.dependents.handovers.get(job, set()) - moving):
        source = state.allocs[key]
        assert source.handover is not None
        count = _count(state, source)
        group = state.allocs_of_group(job, source.group).values()
        txn.effort += len(group) // 10
        successors = [a for a in group if a.index == source.index and a.wanted and not a.canary]
        is_replaced = source.index >= count or any(map(is_available, successors))
        if is_replaced and not source.handover.index:
            announced = replace(source.handover, index=txn.index)
            source = update_allocation(txn, source, handover=announced)
        # Its successor may have to wait for it to exit, or may need its capacity.
        is_in_the_way = any(a.held and must_wait_for(state, a, source) for a in successors) or (
            not (is_replaced or successors) and source.group in state.jobs[job].unplaced
        )
        if not count or is_in_the_way or not goes_on(txn, source):
            update_allocation(txn, source, keeps_reservation=False)


def end_for(txn: Transaction, profile: Profile) -> None:
    """End the handovers that keep out an unplaced group which could evict their jobs.

    One node is freed for a service or batch group. The group is tried again, as after any stop.
    """
    state, spec = txn.state, profile.spec
    sources: dict[int, list[Allocation]] = defaultdict(list)
    for job, keys in sorted(state.dependents.handovers.items()):
        if may_evict(spec, state.eviction_tier(job)):
            for source in map(state.allocs.__getitem__, sorted(keys)):
                sources[source.node].append(source)
    if not sources or not state.scheduler.preempts(spec.type):
        return
    if spec.is_system_or_sysbatch:
        for alloc in state.allocs_of_group(profile.job, profile.group.name).values():
            if alloc.desired == "run" and alloc.version == profile.version:
                sources.pop(alloc.node, None)
    fit = live_fit(state, profile)
    fits_anyway = fits_after_evictions(state, fit, fit.usable)
    for node, allocs in sources.items():
        row, before = state.fleet.rows[node], txn.savepoint()
        if fits_anyway[row] or not (fit.usable[row] and fit.is_distinct(row)):
            continue
        charge_for_scan(txn)
        for alloc in allocs:
            update_allocation(txn, alloc, keeps_reservation=False)
        if not fits_after_evictions(state, fit, fit.usable)[row]:
            txn.roll_back(before)
        elif not spec.is_system_or_sysbatch:
            return


def goes_on(txn: Transaction, source: Allocation) -> bool:
    """Whether the source must keep running for its dependents.

    A drain's deadline ends the handover by taking the source's reservation away.
    """
    state, handover = txn.state, source.handover
    if not (handover and source.keeps_reservation) or source.gone or source.node in state.down:
        return False
    has_limit = source.node not in state.draining or not handover.index
    if has_limit and txn.due(source.job, handover.since + LONGEST_HANDOVER):
        return False
    return not handover.index or any(_awaited(state, source))


def describe(state: State, source: Allocation) -> str:
    if source.handover and not source.handover.index:
        return "it keeps running for its dependents until its replacement is healthy"
    labels = sorted(
        label_of(state, job, group) + " (halted by a failed restart)" * is_halted(state, job, group)
        for job, group in {(alloc.job, alloc.group) for alloc in _awaited(state, source)}
    )
    return f"it keeps running until its dependents have switched: {', '.join(labels)}"


def _awaited(state: State, source: Allocation) -> Iterator[Allocation]:
    """The dependents that may still use the source's address."""
    for reader in _unswitched(state, source):
        # Sources that use each other, or one that uses itself, cannot each be the last to stop.
        # They stop once nothing else uses any of them.
        chain = _with_its_dependents(state, reader)
        if source.key not in chain or not all(each.handover for each in chain.values()):
            yield reader


def _unswitched(state: State, source: Allocation) -> Iterator[Allocation]:
    if not (source.handover and source.keeps_reservation):
        return
    names, index = {service.name for service in source.handover.services}, source.handover.index
    for key in state.dependents.readers_of(state.jobs[source.job].namespace, names):
        reader = state.allocs[key]
        if reader.unreachable or reader.node in state.down:
            continue
        reads = [read for read in reader.reads if read.name in names]
        # A reader that is stopping is not restarted, so it uses its addresses until it has exited.
        outdated = reader.desired != "run" or reader.restart_state in ("wanted", "restarting")
        if any(read.handover < index or (read.restarts and outdated) for read in reads):
            yield reader


def _with_its_dependents(state: State, alloc: Allocation) -> dict[int, Allocation]:
    """Returns, by key, the allocation and every dependent that its handover waits for.

    If a dependent is handing over too, its own dependents are included.
    """
    seen, queue = {alloc.key: alloc}, [alloc]
    while queue:
        found = {r.key: r for r in _unswitched(state, queue.pop()) if r.key not in seen}
        seen |= found
        queue += found.values()
    return seen
