"""Notifications and queries to systemd. Outside systemd, they do nothing."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, MutableMapping
from contextlib import asynccontextmanager

log = logging.getLogger(__name__)

# While a daemon shuts down, it asks systemd for _EXTENSION more seconds at each interval.
_EXTENSION = 60
_EXTENSION_INTERVAL = 1
_QUERY_TIMEOUT = 20


class Systemd:
    def __init__(self, environ: MutableMapping[str, str]) -> None:
        """Removes systemd's variables from `environ`, so that no task can notify in our name."""
        address = environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        watchdog = environ.pop("WATCHDOG_USEC", "")
        is_ours = environ.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        self._watchdog = int(watchdog) / 1e6 if is_ours and watchdog.isdecimal() else 0
        stderr = os.fstat(sys.stderr.fileno())
        self.logs_to_journal = environ.pop("JOURNAL_STREAM", "") == (
            f"{stderr.st_dev}:{stderr.st_ino}"
        )

    def notify(self, *assignments: str) -> None:
        """Send `KEY=value` lines, as in sd_notify(3)."""
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(1)
                sender.sendto("\n".join(assignments).encode(), self._address)
        except OSError as error:
            log.warning("cannot tell systemd %s: %s", assignments[0], error)

    async def feed_watchdog(self) -> None:
        """Ping the watchdog from the event loop, so that systemd restarts a hung process."""
        if self._watchdog:
            await self._repeat("WATCHDOG=1", self._watchdog / 4)

    @asynccontextmanager
    async def extending_timeout(self) -> AsyncIterator[None]:
        """Keep systemd from killing a process that takes longer to stop than its unit allows."""
        request = f"EXTEND_TIMEOUT_USEC={_EXTENSION * 10**6}"
        asking = asyncio.create_task(self._repeat(request, _EXTENSION_INTERVAL))
        try:
            yield
        finally:
            asking.cancel()

    async def is_host_stopping(self) -> bool:
        """Whether the host is powering off or rebooting.

        This asks systemd, since the stop signal is the same as for a restart of the service.
        """
        if not self._address:
            return False
        try:
            query = await asyncio.create_subprocess_exec(
                "systemctl", "is-system-running", stdout=asyncio.subprocess.PIPE
            )
            state, _ = await asyncio.wait_for(query.communicate(), _QUERY_TIMEOUT)
        except OSError as error:
            log.warning("cannot ask systemd whether the host is shutting down: %r", error)
            return False
        return state.strip() == b"stopping"

    async def _repeat(self, assignment: str, interval: float) -> None:
        while True:
            self.notify(assignment)
            await asyncio.sleep(interval)
