"""Polling the election from a thread, so that a stall of the event loop costs no lease."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

from trimtab_server.store import StoreUnavailable
from trimtab_server.store.election import POLL_SECONDS, Election, ElectionStatus

log = logging.getLogger(__name__)

# An event loop that has been blocked for this long is hung, and another server should lead.
HUNG_SECONDS = 60.0

# Takes the result of a poll, and when the poll began by `time.monotonic`.
PollCallback = Callable[[ElectionStatus | StoreUnavailable, float], None]


class ElectionPoller:
    """Polls the election on a thread.

    Create it on the event loop, which is also where `callback` is called.
    """

    def __init__(self, election: Election, callback: PollCallback) -> None:
        self._election = election
        self._callback = callback
        self._loop = asyncio.get_running_loop()
        self._stopped = threading.Event()
        # When the oldest result that the event loop has not yet taken was queued.
        self._undelivered_since: float | None = None

    async def run(self, threads: Executor) -> None:
        """Polls until cancelled, on one of `threads`. Raises StoreError."""
        try:
            await self._loop.run_in_executor(threads, self._keep_polling)
        finally:
            self._stopped.set()

    def _keep_polling(self) -> None:
        was_hung = False
        while True:
            began, undelivered_since = time.monotonic(), self._undelivered_since
            hung = undelivered_since is not None and began - undelivered_since > HUNG_SECONDS
            if not hung:
                self._poll(began)
            elif not was_hung:
                log.error("the server has hung for %.0f s: it renews no lease", HUNG_SECONDS)
            was_hung = hung
            if self._stopped.wait(began + POLL_SECONDS - time.monotonic()):
                return

    def _poll(self, began: float) -> None:
        outcome: ElectionStatus | StoreUnavailable
        try:
            outcome = self._election.poll()
        except StoreUnavailable as error:
            outcome = error
        if self._undelivered_since is None:
            self._undelivered_since = time.monotonic()
        self._loop.call_soon_threadsafe(self._deliver, outcome, began)

    def _deliver(self, outcome: ElectionStatus | StoreUnavailable, began: float) -> None:
        self._undelivered_since = None
        if not self._stopped.is_set():
            self._callback(outcome, began)
