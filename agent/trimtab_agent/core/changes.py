"""Waiting for a condition on state that other coroutines change."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from trimtab_shared.model.base import SECOND

T = TypeVar("T")
Condition = Callable[[], bool]


class Interrupted(Exception):
    """The condition of `Changes.unless` came true first."""


class Changes:
    """Lets coroutines wait for conditions. Whoever changes the state must call `notify`.

    Durations are in nanoseconds.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[Any], Condition] = {}

    def notify(self) -> None:
        # Conditions are tested here, not on waking, so one that holds only briefly is not missed.
        for future, condition in self._waiting.items():
            if not future.done() and condition():
                future.set_result(None)

    async def until(self, condition: Condition, timeout: int | None = None) -> bool:
        """Wait until the condition holds. Return False if `timeout` passes first."""
        if condition():
            return True
        with self._watch(condition) as met:
            await asyncio.wait([met], timeout=None if timeout is None else timeout / SECOND)
            return met.done()

    async def steady(self, condition: Condition, duration: int) -> None:
        """Wait until the condition has held for `duration` without a break."""
        while True:
            await self.until(condition)
            if not await self.until(lambda: not condition(), duration):
                return

    async def unless(self, condition: Condition, work: Coroutine[Any, Any, T]) -> T:
        """Do `work`, but cancel it and raise `Interrupted` as soon as the condition holds."""
        if condition():
            work.close()
            raise Interrupted
        task = asyncio.create_task(work)
        try:
            with self._watch(condition) as met:
                await asyncio.wait([met, task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel(task)
        if task.cancelled():
            raise Interrupted
        return task.result()

    @contextmanager
    def _watch(self, condition: Condition) -> Iterator[asyncio.Future[Any]]:
        met = asyncio.get_running_loop().create_future()
        self._waiting[met] = condition
        try:
            yield met
        finally:
            del self._waiting[met]


async def cancel(*tasks: asyncio.Task[Any] | None) -> None:
    """Cancel the tasks, and wait until they have cleaned up."""
    if unfinished := [task for task in tasks if task is not None and task.cancel()]:
        await asyncio.wait(unfinished)
