"""Tasks whose process has gone while their driver, which does not answer, cannot say how."""

from collections.abc import Callable

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.phases import TaskPhase
from trimtab_agent.core.records import HostProcess
from trimtab_shared.model.base import SECOND

# A restart of the engine takes less. After that, its tasks are restarted where they are.
REPLACE_AFTER = 30 * SECOND


def notice_exits(
    runner: AllocRunner, driver: str, away_for: int, has_exited: Callable[[HostProcess], bool]
) -> None:
    """Call it every few seconds while `driver` does not answer, with how long that has lasted.

    A service with nothing left running fails in the end, so that it is rescheduled. Batch work
    waits for its exit code, since it may have succeeded.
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
