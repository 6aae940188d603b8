"""Clocks, randomness and threads: all that a simulation replaces, besides the event loop."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# A pass of the event loop that is shorter than this had nothing to do. A request takes several
# passes, some of them short, so the loop is idle only after a few in a row.
_IDLE_PASS_SECONDS = 0.000_05
_IDLE_PASSES = 3


class World:
    """The real clocks, randomness and threads.

    Code that measures intervals uses the event loop's clock, which is monotonic.
    """

    def __init__(self) -> None:
        self._store_thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._trial_threads: dict[str, ThreadPoolExecutor] = {}

    def now(self) -> int:
        return time.time_ns()

    def monotonic(self) -> int:
        """Returns monotonic nanoseconds.

        Unlike the event loop's clock, they advance while a callback runs.
        """
        return time.monotonic_ns()

    def seed(self) -> int:
        return secrets.randbits(128)

    async def store(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._store_thread, call)

    async def compute(self, call: Callable[[], T]) -> T:
        return await asyncio.to_thread(call)

    async def trial(self, thread: str, call: Callable[[], T]) -> T:
        """Like `compute`, but on the thread of this name, so that trials reuse its memory."""
        if thread not in self._trial_threads:
            self._trial_threads[thread] = ThreadPoolExecutor(1, thread_name_prefix=thread)
        return await asyncio.get_running_loop().run_in_executor(self._trial_threads[thread], call)

    async def until_idle(self, most_seconds: float) -> None:
        """Lets the event loop finish the work that is ready. It always gets one pass."""
        now, idle_passes = time.monotonic(), 0
        deadline = now + most_seconds
        while idle_passes < _IDLE_PASSES and now <= deadline:
            await asyncio.sleep(0)
            before, now = now, time.monotonic()
            idle_passes = idle_passes + 1 if now - before < _IDLE_PASS_SECONDS else 0

    def block_until_idle(self, loop: asyncio.AbstractEventLoop, most_seconds: float) -> None:
        """`until_idle`, for a trial's thread."""
        idle = threading.Event()

        def start_waiting() -> None:
            loop.create_task(self.until_idle(most_seconds)).add_done_callback(lambda _: idle.set())

        loop.call_soon_threadsafe(start_waiting)
        idle.wait(timeout=1)  # a loop that has stopped never answers

    async def aclose(self) -> None:
        """Waits for a commit that is under way, so that the store can be closed afterwards.

        A cancellation is raised only after that wait.
        """
        idle = asyncio.wrap_future(self._store_thread.submit(lambda: None))
        self._store_thread.shutdown(wait=False)
        for thread in self._trial_threads.values():
            thread.shutdown(wait=False)
        cancelled = None
        while not idle.done():
            try:
                await asyncio.shield(idle)
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled is not None:
            raise cancelled
