"""Batch work in a state that was restored from a snapshot, or put back from an older copy.

Work that such a state shows as waiting may have run since. If an agent still has the record of that
run, it is not repeated. Otherwise it counts as one failed attempt of its `reschedule` block.
"""

from collections.abc import Iterable

from trimtab_server.scheduler.placement.placer import PlacementRequest
from trimtab_server.scheduler.placement.reschedule import attempts_left
from trimtab_server.scheduler.reconcile import once
from trimtab_server.state.changes import evaluate, stop
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord, OrphanRun
from trimtab_server.state.transaction import Transaction
from trimtab_shared.link.messages import BatchRun

SLOTS_SHOWN = 3
NOTES_SHOWN = 10

Need = tuple[Profile, PlacementRequest]


def mark(txn: Transaction, last_index: int) -> None:
    """Flags the batch work that may have run in changes that were lost after `last_index`."""
    state, key = txn.state, txn.new_key()
    for job in list(state.jobs.values()):
        version = state.current(job)
        spec = version.spec
        may_start = spec.runs_to_completion and not (spec.is_parent or version.stopped)
        if not may_start or job.create_index > last_index:
            continue
        txn.update(job, restored_key=key)
        for alloc in list(state.allocs_of_job(job.key)):
            if alloc.wanted and alloc.held:
                alloc = stop(txn, alloc, "its work may have run already")
            if alloc.wanted:
                txn.update(alloc, restored=True, maybe_replaced=alloc.unreachable)
            elif not alloc.next and (alloc.desired != "run" or alloc.status == "failed"):
                txn.update(alloc, maybe_replaced=True)


def note_runs(txn: Transaction, node: int, runs: Iterable[BatchRun]) -> None:
    """Records the runs that a node's agent knows, and that the restored state lacks."""
    state = txn.state
    for run in runs:
        job = state.job(run.namespace, run.job)
        if job is None or not job.restored_key or run.cluster == state.header.id:
            continue
        version = state.current(job)
        if state.allocs.find(run.id) or run.version < version.number:
            continue
        by_node = version.spec.is_system_or_sysbatch
        slot, known = node if by_node else run.index, job.orphan_runs.get(run.group, {})
        found = OrphanRun(state.nodes[node].name, run.succeeded)
        if slot not in known or (found.succeeded and not known[slot].succeeded):
            txn.update(job, orphan_runs=job.orphan_runs | {run.group: known | {slot: found}})
            evaluate(txn, job.key, "node-update")
            for alloc in list(state.allocs_of_group(job.key, run.group).values()):
                if alloc.held and alloc.wanted and slot == (alloc.node if by_node else alloc.index):
                    stop(txn, alloc, "its work has run already")


def release(txn: Transaction, job: JobRecord) -> None:
    """Lets the job's work start, except for what is known to have succeeded."""
    if job.restored_key:
        succeeded = {
            group: {slot: run for slot, run in runs.items() if run.succeeded}
            for group, runs in job.orphan_runs.items()
        }
        txn.update(job, restored_key=0, orphan_runs=succeeded)


def withhold(txn: Transaction, profile: Profile, fills: Iterable[Need]) -> list[Need]:
    """Returns the fills that may start, and records the slots that wait for an operator."""
    job, group = txn.state.jobs[profile.job], profile.group.name
    if not (job.restored_key or job.orphan_runs or job.withheld):
        return list(fills)
    allowed, waiting = [], []
    for target, request in fills:
        if request.slot in job.orphan_runs.get(group, ()):
            continue
        if _needs_operator(txn.state, profile, request.slot, request.previous):
            waiting.append(request.slot)
        else:
            allowed.append((target, request))
    withheld = {name: s for name, s in (job.withheld | {group: tuple(waiting)}).items() if s}
    if withheld != job.withheld:
        txn.update(job, withheld=withheld)
    return allowed


def _needs_operator(state: State, profile: Profile, slot: int, previous: Allocation | None) -> bool:
    """Whether the slot may have had a run since the snapshot that its policy would not retry."""
    job = state.jobs[profile.job]
    if not job.restored_key or (previous is not None and not previous.maybe_replaced):
        return False
    if profile.spec.is_system_or_sysbatch:
        return slot < job.restored_key or state.nodes[slot].registered_before
    if previous is None:
        return attempts_left(profile, (), 0) < 1
    left = attempts_left(profile, previous.failures, previous.ended_at)
    return left - once.uses_attempt(state, previous) < 1


def explain(state: State, job: JobRecord, profile: Profile) -> list[str]:
    """Says which of the group's work does not start because of a restore."""
    group, by_node = profile.group.name, profile.spec.is_system_or_sysbatch
    command = once.rerun_command(job)
    notes = []
    if slots := job.withheld.get(group):
        shown = slots[:SLOTS_SHOWN]
        if by_node:
            names = ", ".join(state.nodes[key].name for key in shown if key in state.nodes)
            what = f"{profile.label} on {names}"
        else:
            what = ", ".join(f"{profile.label}[{index}]" for index in shown)
        more = f" and {len(slots) - len(shown)} more" if len(slots) > len(shown) else ""
        notes.append(
            f"{what}{more} may have run since the restored state was saved, and may not run "
            f"twice; to start it, run `{command}`"
        )
    for slot, run in sorted(job.orphan_runs.get(group, {}).items())[:NOTES_SHOWN]:
        name = f"{profile.label}[{0 if by_node else slot}]"
        if run.succeeded:
            notes.append(f"{name} has succeeded on {run.node} since the restored state was saved")
        else:
            notes.append(
                f"{name} has started on {run.node} since the restored state was saved, and is not "
                f"started again; to start it anyway, run `{command}`"
            )
    return notes
