"""What the scheduler would do about a job that has just been registered in a transaction."""

from collections import Counter, defaultdict
from typing import NamedTuple

from trimtab_server.scheduler.explain.why import why
from trimtab_server.scheduler.placement.moves import describe
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.records.job import PlacementFailure
from trimtab_server.state.transaction import Transaction, net_changes
from trimtab_shared.model.advice import MoveInfo, Why
from trimtab_shared.model.job import Job


class GroupChanges(NamedTuple):
    place: int = 0
    stop: int = 0
    in_place: int = 0
    destructive: int = 0
    canary: int = 0
    migrate: int = 0
    ignore: int = 0
    preemptions: int = 0


class Preview(NamedTuple):
    groups: dict[str, GroupChanges]
    unplaced: dict[str, PlacementFailure]
    victims: list[Allocation]
    moves: list[MoveInfo]
    why: Why | None


def preview(txn: Transaction, spec: Job) -> Preview:
    state = txn.state
    if state.scheduler.pause_eval_broker:
        txn.update(state.settings, from_api=state.settings.from_api | {"pause_eval_broker": False})
    job = state.jobs.find((spec.namespace, spec.id))
    assert job is not None
    before = {alloc.key: alloc for alloc in state.allocs_of_job(job.key)}
    schedule(txn, [job.key])
    job = state.jobs[job.key]
    changed = [new for _, new in net_changes(txn.steps)]
    victims = [
        a
        for a in changed
        if isinstance(a, Allocation) and a.evicted_by and a.modify_time == txn.now
    ]
    counts: dict[str, Counter[str]] = defaultdict(Counter, {g.name: Counter() for g in spec.groups})
    for alloc in state.allocs_of_job(job.key):
        if kind := _what_happens(txn, before.get(alloc.key), alloc, job.version):
            counts[alloc.group][kind] += 1
    for victim in victims:
        if (evictor := state.allocs.find(victim.evicted_by)) and evictor.job == job.key:
            counts[evictor.group]["preemptions"] += 1
    for name, failure in job.unplaced.items():
        if not counts[name]["destructive"]:
            counts[name]["place"] += failure.count
    return Preview(
        groups={name: GroupChanges(**count) for name, count in counts.items()},
        unplaced=job.unplaced,
        victims=victims,
        moves=[_describe(txn, move) for move in changed if isinstance(move, Move)],
        why=why(txn, job.key) if job.unplaced else None,
    )


def _what_happens(txn: Transaction, old: Allocation | None, new: Allocation, version: int) -> str:
    """The field of `GroupChanges` under which the allocation counts, or "" for none.

    A rolling update is counted in full, although only its first step is taken at once.
    """
    if old is None:
        previous = txn.state.allocs.find(new.previous)
        replaces = previous and previous.modify_index == txn.index and not previous.gone
        if new.canary and not txn.state.profile(new).spec.is_system_or_sysbatch:
            return "canary"
        return "migrate" if new.move_reason else "" if replaces else "place"
    if not old.wanted:
        return ""
    if new.desired != "run":
        return "destructive" if new.next and new.version != version else "stop"
    if new.version != old.version:
        return "in_place"
    return "ignore" if new.version == version else "destructive"


def _describe(txn: Transaction, move: Move) -> MoveInfo:
    state = txn.state
    source, replacement = state.allocs[move.source], state.allocs[move.replacement]
    ends = state.nodes[source.node], state.nodes[replacement.node]
    return describe(state, source, *ends, move.reason, move.detail)
