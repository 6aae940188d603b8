"""The one way to move an allocation, for a drain, a rebalance or to make room.

Start-first: the copy starts beside its source, which stops once the copy is healthy. Stop-first:
the copy is held until its source has exited, and the source's room is kept in case the copy fails.
"""

from trimtab_server.scheduler.placement.allocate import Allocator, health_rule
from trimtab_server.state.changes import note, stop, touch
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft, EndedMove
from trimtab_server.state.records.allocation import (
    Allocation,
    Backoff,
    Move,
    MoveOutcome,
    MoveReason,
)
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.model.advice import MoveInfo
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.job import Job


def start(
    draft: Draft,
    source: Allocation,
    destination: int,
    ports: tuple[BoundPort, ...],
    reason: MoveReason,
    detail: str,
    copy_id: str = "",
) -> Move:
    state = draft.state
    profile, origin = state.profile(source), state.nodes[source.node]
    stop_first = profile.mobility != "start_first"
    copy = Allocator(draft, profile).create(
        destination,
        source.index,
        ports,
        "node-drain" if reason == "drain" else "rebalance",
        source,
        id=copy_id or draft.new_id(),
        health=health_rule(profile, profile.migrate),
        move_reason=f"{reason}: {detail}",
        moved_at=draft.now,
    )
    if stop_first:
        stop(draft, source, _moved_to(state, copy), keeps_room=not source.held, next=copy.id)
        if source.held:  # it never ran, so there is nothing to go back to and the move is over
            draft.due(source.job, draft.now + 1)
    if profile.mobility == "never":
        warning = f"Warning: {state.name_of(source)} is moved although {profile.why_immobile}"
        note(draft, origin, "Drain", warning)
    return draft.add(
        Move(
            key=draft.new_key(),
            job=source.job,
            group=source.group,
            source=source.key,
            copy=copy.key,
            reason=reason,
            detail=detail,
            stop_first=stop_first,
            source_was_ready=source.ready,
            started=draft.now,
        )
    )


def advance(draft: Draft, job: JobRecord) -> None:
    for _, move in sorted(draft.state.moves.of(job.key).items()):
        if outcome := _outcome(draft, move):
            end(draft, move, outcome)


def end(draft: Draft, move: Move, outcome: MoveOutcome) -> None:
    state = draft.state
    source, copy = state.allocs.get(move.source), state.allocs.get(move.copy)
    draft.delete(move)
    draft.ended_moves.append(EndedMove(move, outcome))
    way_back = source is not None and _is_open_to_return(draft, source)
    if source is not None and source.keeps_room:
        source = touch(draft, source, keeps_room=False)
    if source is None or copy is None:
        return
    if outcome == "done":
        if source.desired == "run":
            stop(draft, source, _moved_to(state, copy))
        touch(draft, source, next=copy.id)
        backoff = state.backoffs.find((move.job, move.group, copy.node))
        if backoff is not None and copy.healthy:
            draft.delete(backoff)
        return
    if outcome == "failed":
        _back_off(draft, move, source, copy)
    if not move.stop_first:
        _abandon(draft, copy, f"the move {_PAST[outcome]}; its source runs on", source)
    # A copy that was stopped on purpose leaves an empty slot, to be filled like any other.
    elif way_back and copy.desired == "run":
        back = Allocator(draft, state.profile(copy)).create(
            source.node, source.index, source.ports, "rebalance", source
        )
        _abandon(draft, copy, f"the move {_PAST[outcome]}; it goes back", back)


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


def _outcome(draft: Draft, move: Move) -> MoveOutcome | None:
    state = draft.state
    source, copy = state.allocs.get(move.source), state.allocs.get(move.copy)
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
    if copy.ended or (copy.healthy is not None and not copy.silent):
        return "failed"
    if copy.status == "running" and not move.source_was_ready and not source.ready:
        return "done"  # a broken source has no availability to lose, and its copy may never be well
    if move.stop_first:
        return None if _is_open_to_return(draft, source) else "done"
    current = state.current(state.jobs[move.job])
    newer = current.profiles.get(move.group) if current.key > move.key else None
    pointless = (
        (move.reason == "drain" and source.node not in state.draining)
        or copy.node in state.draining
        or (newer is not None and not newer.runs_same_tasks(profile))
    )
    return "cancelled" if pointless else None


def _is_open_to_return(draft: Draft, source: Allocation) -> bool:
    return source.keeps_room and source.node not in draft.state.down


def _abandon(draft: Draft, copy: Allocation, reason: str, successor: Allocation) -> None:
    if copy.desired == "run":
        stop(draft, copy, reason)
    touch(draft, copy, next=successor.id)


def _back_off(draft: Draft, move: Move, source: Allocation, copy: Allocation) -> None:
    state = draft.state
    if backoff := state.backoffs.find((move.job, move.group, copy.node)):
        draft.update(backoff, failures=backoff.failures + 1, failed_at=draft.now)
    else:
        key, job, group = draft.new_key(), move.job, move.group
        draft.add(
            Backoff(key=key, job=job, group=group, node=copy.node, failures=1, failed_at=draft.now)
        )
    for claim in [c for c in state.claims.values() if c.node == source.node and not c.failed]:
        draft.update(claim, failed=True)


def _moved_to(state: State, copy: Allocation) -> str:
    return f"moved to {state.nodes[copy.node].name} ({copy.move_reason})"
