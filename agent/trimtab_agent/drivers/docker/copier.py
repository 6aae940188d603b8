"""What the copiers of containers' output share, whichever engine's log they read."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trimtab_agent.core.changes import cancel
from trimtab_agent.drivers.docker.containers import Container
from trimtab_agent.drivers.docker.log_writer import LogWriter


class Copier(ABC):
    """Copies a container's output to the allocation's log files, from its creation on."""

    def __init__(self, container: Container, on_drop: Callable[[str], None]) -> None:
        """`on_drop` is called on the event loop, with a message, when output is lost."""
        loop, label = asyncio.get_running_loop(), container.label

        def report(message: str) -> None:
            loop.call_soon_threadsafe(on_drop, message)

        self._report = report
        self._writer = LogWriter(Path(label.task_dir), container.id, label.logs, report)
        self._writing = threading.Lock()  # the thread of a cancelled copy runs on for a moment
        self._ending = asyncio.Event()
        self._copying = asyncio.create_task(self._keep_copying())

    async def finish(self) -> None:
        """Copy the rest, now that the container has exited."""
        self._ending.set()
        await asyncio.wait([self._copying])

    async def forget(self) -> None:
        await self.close()
        with suppress(OSError):
            self._writer.bookmark.unlink()

    async def close(self) -> None:
        await cancel(self._copying)

    @abstractmethod
    async def _keep_copying(self) -> None:
        """Returns after a last copy, once `_ending` is set."""
