"""Polling the election from a thread, so that a stall of the event loop costs no lease."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

from trimtab_server.store import StoreAway
from trimtab_server.store.election import POLL_SECONDS, Election, Standing

log = logging.getLogger(__name__)

# An event loop that has not turned for so long is hung, and another server should lead.
HUNG_SECONDS = 60.0

# Takes what a poll gave, and when it began by `time.monotonic`.
Listener = Callable[[Standing | StoreAway, float], None]


class Campaign:
    """Made on the event loop, which is also where `listener` is called."""

    def __init__(self, election: Election, listener: Listener) -> None:
        self._election = election
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._stopped = threading.Event()
        self._unread_since: float | None = None  # when the loop was handed what it has not taken

    async def run(self, threads: Executor) -> None:
        """Until cancelled; it keeps one thread for that long. Raises StoreError."""
        try:
            await self._loop.run_in_executor(threads, self._keep_polling)
        finally:
            self._stopped.set()

    def _keep_polling(self) -> None:
        was_hung = False
        while True:
            began, unread_since = time.monotonic(), self._unread_since
            hung = unread_since is not None and began - unread_since > HUNG_SECONDS
            if not hung:
                self._poll(began)
            elif not was_hung:
                log.error("the server has hung for %.0f s: it renews no lease", HUNG_SECONDS)
            was_hung = hung
            if self._stopped.wait(began + POLL_SECONDS - time.monotonic()):
                return

    def _poll(self, began: float) -> None:
        outcome: Standing | StoreAway
        try:
            outcome = self._election.poll()
        except StoreAway as error:
            outcome = error
        if self._unread_since is None:
            self._unread_since = time.monotonic()
        self._loop.call_soon_threadsafe(self._deliver, outcome, began)

    def _deliver(self, outcome: Standing | StoreAway, began: float) -> None:
        self._unread_since = None
        if not self._stopped.is_set():
            self._listener(outcome, began)
