"""Ending an allocation after an unexpected exception in the agent's own code.

The allocation must still end, since drains and replacements wait for it.
"""

import asyncio
import logging
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from trimtab_agent.core.changes import Changes
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.task import TaskContext

log = logging.getLogger(__name__)


class ErrorWatch:
    """Runs coroutines in the background, and notifies `changes` when one raises."""

    def __init__(self, changes: Changes) -> None:
        self.first: BaseException | None = None
        self._changes = changes

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._check)
        return task

    def _check(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.first = self.first or error
            self._changes.notify()


async def kill_after_error(
    alloc: AllocContext, tasks: Iterable[TaskContext], error: BaseException
) -> None:
    """Fail the allocation, and remove its runs, network and secrets.

    A step that raises is logged, and the remaining steps still run.
    """
    log.error("internal error in allocation %s", alloc.spec.id, exc_info=error)
    message = f"Internal error in the agent: {error!r}"
    with _logging_errors(alloc):
        alloc.update(stopping=True, failure=message)
    for task in tasks:
        with _logging_errors(alloc):
            await task.driver.remove(task.key)
        if not task.dead:
            with _logging_errors(alloc):
                task.mark_dead()
                task.event("Setup Failure", message)
    if alloc.spec.network.mode == "bridge":
        with _logging_errors(alloc):
            await alloc.sandboxes.remove(alloc.spec.id)
    with _logging_errors(alloc):
        await alloc.runtime.workspace.remove_secrets(alloc.spec)


@contextmanager
def _logging_errors(alloc: AllocContext) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("cannot clean up after allocation %s", alloc.spec.id)
