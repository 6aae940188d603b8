"""Moving an allocation: for a drain, for rebalancing or to make room.

Start-first: the replacement starts while the source runs, and the source stops once the replacement
is healthy. Stop-first: the replacement is held until the source has exited, and the source keeps
its reservation, so that the group can return to that node if the replacement fails.
"""

from trimtab_server.scheduler.placement import handover
from trimtab_server.scheduler.placement.allocate import Allocator, health_rule
from trimtab_server.scheduler.placement.dependents import (
    has_dependents,
    restarts_caused,
)
from trimtab_server.scheduler.placement.failures import back_off
from trimtab_server.state.changes import add_node_event, stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.history import record_decision
from trimtab_server.state.records.allocation import (
    Allocation,
    Move,
    MoveOutcome,
    MoveReason,
)
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import EndedMove, Transaction
from trimtab_shared.model.advice import MoveInfo
from trimtab_shared.model.allocation import BoundPort


def start(
    txn: Transaction,
    source: Allocation,
    destination: int,
    ports: tuple[BoundPort, ...],
    reason: MoveReason,
    detail: str,
    replacement_id: str = "",
) -> Move:
    """Create the replacement of `source` on the node `destination`, and record the move."""
    state = txn.state
    profile, origin = state.profile(source), state.nodes[source.node]
    stop_first = profile.mobility != "start_first"
    replacement = Allocator(txn, profile).create(
        destination,
        source.index,
        ports,
        "node-drain" if reason == "drain" else "rebalance",
        source,
        id=replacement_id or txn.new_id(),
        health=health_rule(profile, profile.migrate),
        move_reason=f"{reason}: {detail}",
        moved_at=txn.now,
    )
    if stop_first:
        stop(
            txn,
            source,
            _moved_to(state, replacement),
            keeps_reservation=not source.held,
            next=replacement.id,
        )
        if source.held:  # it never ran, so there is nothing to go back to and the move is over
            txn.due(source.job, txn.now + 1)
    if profile.mobility == "never" and not profile.stateful:
        warning = f"Warning: {state.name_of(source)} is moved although {profile.why_immobile}"
        add_node_event(txn, origin, "Drain", warning)
    text = f"{state.name_of(source)} from {origin.name} to {state.nodes[destination].name}"
    nodes = source.node, destination
    record_decision(txn, "move", f"{text}, for {reason}: {detail}", job=source.job, nodes=nodes)
    return txn.add(
        Move(
            key=txn.new_key(),
            job=source.job,
            group=source.group,
            source=source.key,
            replacement=replacement.key,
            reason=reason,
            detail=detail,
            stop_first=stop_first,
            source_was_ready=source.ready,
            started=txn.now,
            services=source.services if stop_first and has_dependents(state, source) else (),
        )
    )


def advance(txn: Transaction, job: JobRecord) -> None:
    """End each of the job's moves that has succeeded, failed or lost its purpose."""
    for _, move in sorted(txn.state.moves.of(job.key).items()):
        outcome = _outcome(txn, move)
        if outcome == "done" and _needs_handover(txn.state, move):
            _hand_over(txn, move)
        elif outcome:
            end(txn, move, outcome)


def _needs_handover(state: State, move: Move) -> bool:
    source, replacement = state.allocs.get(move.source), state.allocs.get(move.replacement)
    if move.stop_first or source is None or replacement is None:
        return False
    serving = source.wanted and not source.unreachable and replacement.wanted
    return serving and has_dependents(state, source)


def _hand_over(txn: Transaction, move: Move) -> None:
    """Take the source out of the catalogue, but let it run until its dependents have switched."""
    source, replacement = txn.state.allocs[move.source], txn.state.allocs[move.replacement]
    reason = _moved_to(txn.state, replacement)
    source = handover.hand_over(txn, source, reason, next=replacement.id)
    move = txn.update(move, stop_first=True, handover=txn.index)
    if not _handover_goes_on(txn, source, replacement):
        end(txn, move, "done")


def _handover_goes_on(txn: Transaction, source: Allocation, replacement: Allocation) -> bool:
    is_replaced = replacement.wanted and replacement.node not in txn.state.down
    return is_replaced and handover.goes_on(txn, source)


def end(txn: Transaction, move: Move, outcome: MoveOutcome) -> None:
    """Delete the move, and stop whichever of its two allocations is no longer needed."""
    state = txn.state
    source, replacement = state.allocs.get(move.source), state.allocs.get(move.replacement)
    txn.delete(move)
    txn.ended_moves.append(EndedMove(move, outcome))
    can_return = source is not None and _can_return_to(txn, source)
    if source is not None and source.keeps_reservation:
        source = update_allocation(txn, source, keeps_reservation=False)
    if source is None or replacement is None:
        return
    if outcome == "done":
        if source.desired == "run":
            stop(txn, source, _moved_to(state, replacement))
        update_allocation(txn, source, next=replacement.id)
        return
    text = f"the move of {state.name_of(source)} {_OUTCOME_PHRASES[outcome]}"
    record_decision(txn, "move", text, job=move.job, nodes=(source.node, replacement.node))
    if outcome == "failed":
        _back_off(txn, source, replacement)
    if not move.stop_first:
        _abandon(
            txn,
            replacement,
            f"the move {_OUTCOME_PHRASES[outcome]}; the original allocation keeps running",
            source,
        )
    # A replacement that was stopped on purpose leaves an empty slot, which is filled like any
    # other.
    elif can_return and replacement.desired == "run":
        back = Allocator(txn, state.profile(replacement)).create(
            source.node, source.index, source.ports, "rebalance", source
        )
        _abandon(
            txn,
            replacement,
            f"the move {_OUTCOME_PHRASES[outcome]}; the allocation returns to its previous node",
            back,
        )


def describe(
    state: State, alloc: Allocation, source: Node, destination: Node, reason: str, detail: str
) -> MoveInfo:
    spec = state.profile(alloc).spec
    return MoveInfo(
        namespace=spec.namespace,
        job_id=spec.id,
        name=f"{spec.id}.{alloc.group}[{alloc.index}]",
        alloc_id=alloc.id,
        source=source.name,
        destination=destination.name,
        reason=reason,
        detail=detail,
        restarts=restarts_caused(state, alloc),
    )


_OUTCOME_PHRASES = {"failed": "failed", "cancelled": "was cancelled"}


def _outcome(txn: Transaction, move: Move) -> MoveOutcome | None:
    """How the move has ended, or None if it is still in progress."""
    state = txn.state
    source, replacement = state.allocs.get(move.source), state.allocs.get(move.replacement)
    if source is None or replacement is None:  # its node was purged
        return "done" if replacement else "cancelled"
    if move.handover:
        return None if _handover_goes_on(txn, source, replacement) else "done"
    profile = state.profile(replacement)
    batch = profile.spec.runs_to_completion
    if not move.stop_first and not source.wanted and replacement.desired == "run":
        return "cancelled" if batch and source.status == "complete" else "done"
    if replacement.desired != "run":
        return "cancelled"
    if replacement.node in state.down:
        # An unreachable replacement may be running, so a group that must never overlap itself
        # cannot return to the source's node.
        return "done" if move.stop_first and not replacement.held else "cancelled"
    if (batch and replacement.status == "complete") or (replacement.healthy and replacement.ready):
        return "done"
    if replacement.ended or (replacement.healthy is not None and not replacement.unreachable):
        return "failed"
    if replacement.status == "running" and not move.source_was_ready and not source.ready:
        # an unhealthy source has no availability to lose, and its replacement may never be healthy
        return "done"
    if move.stop_first:
        return None if _can_return_to(txn, source) else "done"
    current = state.current(state.jobs[move.job])
    newer = current.profiles.get(move.group) if current.key > move.key else None
    pointless = (
        (move.reason == "drain" and source.node not in state.draining)
        or replacement.node in state.draining
        or (newer is not None and not newer.runs_same_tasks(profile))
    )
    return "cancelled" if pointless else None


def _can_return_to(txn: Transaction, source: Allocation) -> bool:
    return source.keeps_reservation and source.node not in txn.state.down


def _abandon(
    txn: Transaction, replacement: Allocation, reason: str, superseded_by: Allocation
) -> None:
    if replacement.desired == "run":
        stop(txn, replacement, reason)
    update_allocation(txn, replacement, next=superseded_by.id)


def _back_off(txn: Transaction, source: Allocation, replacement: Allocation) -> None:
    state = txn.state
    back_off(txn, replacement, after_move=True)
    for hold in [h for h in state.holds.values() if h.node == source.node and not h.failed]:
        txn.update(hold, failed=True)


def _moved_to(state: State, replacement: Allocation) -> str:
    return f"moved to {state.nodes[replacement.node].name} ({replacement.move_reason})"
