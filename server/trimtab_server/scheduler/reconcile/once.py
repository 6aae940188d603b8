"""When batch and sysbatch work may run again.

The record of an allocation that has ended, was interrupted or is lost is all that keeps its slot
from being filled. It does so until its `reschedule` block or an operator says otherwise.
"""

from trimtab_server.scheduler.placement.reschedule import next_attempt
from trimtab_server.state.changes import update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.command_lines import command_line
from trimtab_shared.model.allocation import TaskState, decode_tasks
from trimtab_shared.model.base import SECOND


def outcome_stands(state: State, alloc: Allocation, new: Profile) -> bool:
    """Whether the allocation's outcome also holds for the version `new` of its group.

    Work that succeeded runs again if its tasks change. Other work runs again after any change
    except to a count, since the change may be the fix. All work runs again after a stop of the job.
    """
    if alloc.version == new.version:
        return True
    if alloc.version < state.jobs[alloc.job].first_version:
        return False
    old = state.profile(alloc)
    if has_succeeded(state, alloc):
        return old.runs_same_tasks(new)
    return old.spec.without_counts() == new.spec.without_counts()


def blocks_slot(state: State, alloc: Allocation) -> bool:
    """Whether the allocation was interrupted, and its slot must not be treated as empty."""
    if not alloc.interrupted or alloc.next or _never_started(alloc):
        return False
    version = state.current(state.jobs[alloc.job])
    profile = None if version.stopped else version.profiles.get(alloc.group)
    return profile is not None and outcome_stands(state, alloc, profile)


def prevents_rerun(state: State, alloc: Allocation) -> bool:
    """Whether the work would run again, whatever its policy, if this record were deleted."""
    if alloc.desired != "run":
        return blocks_slot(state, alloc)
    return alloc.gone and not alloc.next and state.profile(alloc).spec.runs_to_completion


def settle_interrupted(txn: Transaction, alloc: Allocation) -> int | None:
    """Returns when to replace an interrupted allocation that is gone, or None for never.

    If it is unfinished and will never be replaced, this also marks it as failed.
    """
    if has_succeeded(txn.state, alloc):
        return None
    time = next_attempt(txn.state, alloc, alloc.ended_at)
    if time is None and alloc.status == "complete":
        description = f"Interrupted, with no reschedule attempt left: {alloc.reason}"
        update_allocation(txn, alloc, status="failed", description=description)
    # The reschedule delay applies only to work that may itself be at fault.
    return txn.now if time is not None and not uses_attempt(txn.state, alloc) else time


def rerun_command(job: JobRecord) -> str:
    return command_line("job eval -force-reschedule", job.id, job.namespace)


def why_not_rerun(txn: Transaction, alloc: Allocation) -> str:
    """What the slot of interrupted or lost batch work waits for; empty for other allocations."""
    state = txn.state
    is_cut_off = alloc.interrupted or alloc.status == "lost"
    if not is_cut_off or not prevents_rerun(state, alloc) or has_succeeded(state, alloc):
        return ""
    node = state.nodes[alloc.node]
    what = f"{state.name_of(alloc)} on {node.name} was interrupted"
    what += f" ({alloc.reason or alloc.description})"
    if not alloc.gone:
        return f"{what}, and has not exited yet"
    time = next_attempt(state, alloc, alloc.ended_at if alloc.interrupted else node.status_since)
    if time is None:
        command = rerun_command(state.jobs[alloc.job])
        return f"{what}, and has no attempt left; `{command}` runs it again"
    wait = -(-(time - txn.now) // SECOND)
    return (
        f"{what}, and is rescheduled in {wait} s" if wait > 0 and uses_attempt(state, alloc) else ""
    )


def uses_attempt(state: State, alloc: Allocation) -> bool:
    """Whether replacing this batch allocation counts against its `reschedule` block.

    An eviction is the scheduler's own choice. It needs an attempt to be left, but uses none.
    """
    if alloc.desired == "run":
        return True
    return blocks_slot(state, alloc) and (alloc.desired != "evict" or alloc.status == "failed")


def must_not_start_again(state: State, alloc: Allocation) -> bool:
    """Whether an agent that has no record of this batch allocation would run it a second time."""
    batch = state.profile(alloc).spec.runs_to_completion
    return batch and not alloc.ended and (alloc.restored or alloc.has_started)


def has_succeeded(state: State, alloc: Allocation) -> bool:
    return alloc.status == "complete" and (not alloc.interrupted or _ended_by_itself(state, alloc))


def _never_started(alloc: Allocation) -> bool:
    """Whether the agent's last report shows that the allocation never started."""
    return alloc.status == "complete" and bool(alloc.tasks) and not alloc.has_started


def _ended_by_itself(state: State, alloc: Allocation) -> bool:
    """Whether its work had finished before the request to stop reached it.

    That is the work of its leader, or of all the tasks that its agent would have waited for.
    """
    tasks, reported = state.profile(alloc).group.tasks, decode_tasks(alloc.tasks)
    finished = {name for name, task in reported.items() if _has_finished(task)}
    work = (
        task.name
        for task in tasks
        if not task.lifecycle or (task.lifecycle.hook == "poststart" and not task.lifecycle.sidecar)
    )
    return finished.issuperset(work) or any(task.leader and task.name in finished for task in tasks)


def _has_finished(task: TaskState) -> bool:
    """Whether its last run exited unasked, and no other run was to follow."""
    of_runs = ("Started", "Terminated", "Killed", "Restarting", "Restart Signaled")
    return [event.type for event in task.events if event.type in of_runs][-1:] == ["Terminated"]
