"""The one way to move an allocation, for a drain, a rebalance or to make room.

Start-first: the copy starts beside its source, which stops once the copy is healthy. Stop-first:
the copy is held until its source has exited, and the source's room is kept in case the copy fails.
"""

from trimtab_server.scheduler.placement.allocate import Allocator, health_rule
from trimtab_server.state.changes import add_node_event, stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import (
    Allocation,
    Backoff,
    Move,
    MoveOutcome,
    MoveReason,
)
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import EndedMove, Transaction
from trimtab_shared.model.advice import MoveInfo
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.job import Job


def start(
    txn: Transaction,
    source: Allocation,
    destination: int,
    ports: tuple[BoundPort, ...],
    reason: MoveReason,
    detail: str,
    copy_id: str = "",
) -> Move:
    state = txn.state
    profile, origin = state.profile(source), state.nodes[source.node]
    stop_first = profile.mobility != "start_first"
    copy = Allocator(txn, profile).create(
        destination,
        source.index,
        ports,
        "node-drain" if reason == "drain" else "rebalance",
        source,
        id=copy_id or txn.new_id(),
        health=health_rule(profile, profile.migrate),
        move_reason=f"{reason}: {detail}",
        moved_at=txn.now,
    )
    if stop_first:
        stop(txn, source, _moved_to(state, copy), keeps_reservation=not source.held, next=copy.id)
        if source.held:  # it never ran, so there is nothing to go back to and the move is over
            txn.due(source.job, txn.now + 1)
    if profile.mobility == "never":
        warning = f"Warning: {state.name_of(source)} is moved although {profile.why_immobile}"
        add_node_event(txn, origin, "Drain", warning)
    return txn.add(
        Move(
            key=txn.new_key(),
            job=source.job,
            group=source.group,
            source=source.key,
            replacement=copy.key,
            reason=reason,
            detail=detail,
            stop_first=stop_first,
            source_was_ready=source.ready,
            started=txn.now,
        )
    )


def advance(txn: Transaction, job: JobRecord) -> None:
    for _, move in sorted(txn.state.moves.of(job.key).items()):
        if outcome := _outcome(txn, move):
            end(txn, move, outcome)


def end(txn: Transaction, move: Move, outcome: MoveOutcome) -> None:
    state = txn.state
    source, copy = state.allocs.get(move.source), state.allocs.get(move.replacement)
    txn.delete(move)
    txn.ended_moves.append(EndedMove(move, outcome))
    way_back = source is not None and _is_open_to_return(txn, source)
    if source is not None and source.keeps_reservation:
        source = update_allocation(txn, source, keeps_reservation=False)
    if source is None or copy is None:
        return
    if outcome == "done":
        if source.desired == "run":
            stop(txn, source, _moved_to(state, copy))
        update_allocation(txn, source, next=copy.id)
        backoff = state.backoffs.find((move.job, move.group, copy.node))
        if backoff is not None and copy.healthy:
            txn.delete(backoff)
        return
    if outcome == "failed":
        _back_off(txn, move, source, copy)
    if not move.stop_first:
        _abandon(txn, copy, f"the move {_PAST[outcome]}; its source runs on", source)
    # A copy that was stopped on purpose leaves an empty slot, to be filled like any other.
    elif way_back and copy.desired == "run":
        back = Allocator(txn, state.profile(copy)).create(
            source.node, source.index, source.ports, "rebalance", source
        )
        _abandon(txn, copy, f"the move {_PAST[outcome]}; it goes back", back)


def describe(
    spec: Job, alloc: Allocation, source: Node, destination: Node, reason: str, detail: str
) -> MoveInfo:
    return MoveInfo(
        namespace=spec.namespace,
        job_id=spec.id,
        name=f"{spec.id}.{alloc.group}[{alloc.index}]",
        alloc_id=alloc.id,
        source=source.name,
        destination=destination.name,
        reason=reason,
        detail=detail,
    )


_PAST = {"failed": "failed", "cancelled": "was cancelled"}


def _outcome(txn: Transaction, move: Move) -> MoveOutcome | None:
    state = txn.state
    source, copy = state.allocs.get(move.source), state.allocs.get(move.replacement)
    if source is None or copy is None:  # its node was purged
        return "done" if copy else "cancelled"
    profile = state.profile(copy)
    batch = profile.spec.runs_to_completion
    if not move.stop_first and not source.wanted and copy.desired == "run":
        return "cancelled" if batch and source.status == "complete" else "done"
    if copy.desired != "run":
        return "cancelled"
    if copy.node in state.down:
        # A silent copy may be running, so a group that must be alone cannot simply go back.
        return "done" if move.stop_first and not copy.held else "cancelled"
    if (batch and copy.status == "complete") or (copy.healthy and copy.ready):
        return "done"
    if copy.ended or (copy.healthy is not None and not copy.unreachable):
        return "failed"
    if copy.status == "running" and not move.source_was_ready and not source.ready:
        return "done"  # a broken source has no availability to lose, and its copy may never be well
    if move.stop_first:
        return None if _is_open_to_return(txn, source) else "done"
    current = state.current(state.jobs[move.job])
    newer = current.profiles.get(move.group) if current.key > move.key else None
    pointless = (
        (move.reason == "drain" and source.node not in state.draining)
        or copy.node in state.draining
        or (newer is not None and not newer.runs_same_tasks(profile))
    )
    return "cancelled" if pointless else None


def _is_open_to_return(txn: Transaction, source: Allocation) -> bool:
    return source.keeps_reservation and source.node not in txn.state.down


def _abandon(txn: Transaction, copy: Allocation, reason: str, successor: Allocation) -> None:
    if copy.desired == "run":
        stop(txn, copy, reason)
    update_allocation(txn, copy, next=successor.id)


def _back_off(txn: Transaction, move: Move, source: Allocation, copy: Allocation) -> None:
    state = txn.state
    if backoff := state.backoffs.find((move.job, move.group, copy.node)):
        txn.update(backoff, failures=backoff.failures + 1, failed_at=txn.now)
    else:
        key, job, group = txn.new_key(), move.job, move.group
        txn.add(
            Backoff(key=key, job=job, group=group, node=copy.node, failures=1, failed_at=txn.now)
        )
    for claim in [c for c in state.holds.values() if c.node == source.node and not c.failed]:
        txn.update(claim, failed=True)


def _moved_to(state: State, copy: Allocation) -> str:
    return f"moved to {state.nodes[copy.node].name} ({copy.move_reason})"
