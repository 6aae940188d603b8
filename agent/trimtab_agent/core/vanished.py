"""Noticing that a task's process has exited while its driver does not answer."""

from collections.abc import Callable

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.phases import TaskPhase
from trimtab_agent.core.records import HostProcess
from trimtab_shared.model.base import SECOND

# How long a driver may be unreachable before a service whose tasks have exited is failed. A restart
# of the driver's runtime takes less, and its tasks are then restarted on this node.
REPLACE_AFTER = 30 * SECOND


def notice_exits(
    runner: AllocRunner, driver: str, away_for: int, has_exited: Callable[[HostProcess], bool]
) -> None:
    """Mark the allocation's tasks that use `driver` as vanished, if their process has exited.

    Call this every few seconds while the driver does not answer. `away_for` is how long that has
    lasted.

    A service with nothing left running fails after `REPLACE_AFTER`, so that it is rescheduled.
    Batch work waits for its exit code, since it may have succeeded.
    """
    tasks = runner.tasks.values()
    for task in tasks:
        process = task.record.process
        if task.task.driver == driver and task.may_have_process and process and has_exited(process):
            task.enter(TaskPhase.VANISHED)
            task.event("Driver Failure", f"It has exited, and the {driver} driver does not answer")
    is_service = not runner.spec.job.runs_to_completion
    if is_service and runner.has_vanished and away_for >= REPLACE_AFTER:
        runner.stop(f"Its tasks have exited, and the {driver} driver does not answer")
