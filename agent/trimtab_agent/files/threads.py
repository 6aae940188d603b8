"""Slow file operations in a worker thread, which stop when their caller is cancelled."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# The worker calls this regularly. It raises once the caller has been cancelled.
Checkpoint = Callable[[], None]


async def in_thread(work: Callable[[Checkpoint], T]) -> T:
    """Run `work` in a thread of its own, so that it cannot starve the loop's shared pool.

    The thread has ended by the time this returns or raises: the caller may then delete its files.
    """
    cancelled = threading.Event()

    def checkpoint() -> None:
        if cancelled.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(1, "files")
    result = asyncio.get_running_loop().run_in_executor(pool, work, checkpoint)
    pool.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(result, return_exceptions=True)
        raise
