"""Takes part in the election, and runs a term for as long as this server is the leader."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeVar

from trimtab_server.control import snapshots
from trimtab_server.control.acl_restore import keep_acl_changes
from trimtab_server.control.plane import ControlPlane
from trimtab_server.leadership.poller import ElectionPoller
from trimtab_server.leadership.term import Term
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Unavailable
from trimtab_server.store import Store, StoreError, StoreUnavailable
from trimtab_server.store.election import Election, ElectionStatus, PeerServer
from trimtab_shared.config import Config
from trimtab_shared.link.messages import KnownServers

T = TypeVar("T")
log = logging.getLogger(__name__)


class _Restore(NamedTuple):
    state: State
    restorer: bytes  # the hash of the secret of the token that asked for it
    outcome: asyncio.Future[str]  # why it failed; empty if it did not


class ElectionRunner:
    """Tracks who leads, and starts and ends this server's terms.

    `load` and the election's calls block, so they run on `threads`, which must have two threads
    that nothing else uses.
    """

    def __init__(
        self,
        election: Election,
        load: Callable[[Store, Config], ControlPlane],
        threads: Executor,
        config: Config,
        node_id: Callable[[], str],
    ) -> None:
        self.config = config
        self.status = ElectionStatus()
        self.database_error = ""  # why the database is unavailable; empty when it works
        self.term: Term | None = None  # kept during a database error, for `in_lease` reads
        self._election = election
        self._load = load
        self._threads = threads
        self._node_id = node_id
        self._renewed_at = -math.inf
        self._restore: _Restore | None = None
        self._changed = asyncio.Event()

    @property
    def leads(self) -> bool:
        """Whether this server leads. After a long pause, false until the lease is renewed."""
        return bool(self.term and self.term.active and self.status.store and self.in_lease)

    @property
    def in_lease(self) -> bool:
        """Whether no other server can have changed the state since this one last led."""
        return time.monotonic() - self._renewed_at < self._election.lease_seconds

    @property
    def can_route(self) -> bool:
        """Whether a request can be served, forwarded or refused without waiting."""
        return self.leads or bool(self.status.leader or self.database_error)

    async def changed(self) -> None:
        await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    async def run(self) -> None:
        """Runs until cancelled. Raises StoreError, in an exception group."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(ElectionPoller(self._election, self._on_poll).run(self._threads))
            tasks.create_task(self._lead())

    async def reload(self, config: Config) -> None:
        self.config = config
        if self.term:
            await self.term.reload(config)

    def _on_poll(self, outcome: ElectionStatus | StoreUnavailable, polled_at: float) -> None:
        before = self.status
        if isinstance(outcome, StoreUnavailable):
            if str(outcome) != self.database_error:
                log.error("%s Tasks keep running, and writes are refused.", outcome)
            # Another server may still reach the database and lead, so keep the known leader.
            self.status, self.database_error = before._replace(store=None), str(outcome)
        else:
            self.status, self.database_error = outcome, ""
            self._renewed_at = polled_at if outcome.store else -math.inf
        self._notify()
        if (leader := self.status.leader) and leader != before.leader:
            log.info("following %s at %s", leader.name, leader.http)
        self._check_addresses(set(self.status.peers) - set(before.peers))
        if self.term and self.status.peers != before.peers:
            api = self.term.api
            api.plane.sessions.broadcast(KnownServers(api.link_addresses()))

    def _check_addresses(self, peers: Iterable[PeerServer]) -> None:
        """Logs servers that advertise this server's address, which would break a takeover."""
        for member, alive in peers:
            if alive and member.rpc == self.config.advertised("rpc"):
                log.error(
                    "the server %s advertises %s too, so agents can find only one of the two: "
                    "give each its own `advertise` block",
                    member.name,
                    member.rpc,
                )

    async def _lead(self) -> None:
        try:
            while True:
                await self.until(lambda: not (self.database_error and self.in_lease))
                if self.term:
                    await self.term.end_waits()
                await self.until(lambda: not self.database_error)
                if self.term:
                    await self._close_term()
                    gc.collect()  # so that the next state reuses the last one's memory
                await self.until(lambda: self.status.store)
                assert self.status.store is not None
                await self._serve_term(self.status.store)
        finally:
            await self._close_term()

    async def _serve_term(self, store: Store) -> None:
        try:
            plane = await self._in_thread(lambda: self._load(store, self.config))
        except StoreUnavailable:
            await self.until(lambda: self.status.store is not store)
            return
        plane.settings = self.config.control_settings()  # a reload may have come meanwhile
        term = self.term = Term(plane, self.config, self._node_id)
        term.api.peers = lambda: self.status.peers
        term.api.restore = partial(self._ask_for_restore, term)
        async with term.running():
            ready = asyncio.create_task(plane.ready.wait())
            ready.add_done_callback(lambda _: self._notify())
            log.info("leading, from index %d", plane.state.index)
            try:
                await self.until(lambda: self.status.store is not store or self._restore)
            finally:
                ready.cancel()
        if self._restore:
            self._restore.outcome.set_result(await self._replace(store, self._restore, plane))
            self._restore = None
        else:
            log.warning("no longer leading")

    async def _close_term(self) -> None:
        term, self.term = self.term, None
        if term:
            await term.close()

    async def _ask_for_restore(self, term: Term, state: State, restorer: bytes) -> None:
        if self._restore:
            raise Conflict("another snapshot is being restored")
        if not term.active:
            raise Unavailable("the snapshot was not restored: the leader has changed")
        self._restore = _Restore(state, restorer, asyncio.get_running_loop().create_future())
        self._notify()
        if failure := await asyncio.shield(self._restore.outcome):
            raise Unavailable(failure)

    async def _replace(self, store: Store, restore: _Restore, ended: ControlPlane) -> str:
        """Replaces the store's contents with the restored state.

        Returns why that failed, or "" if it did not.
        """
        index = ended.state.index + 1  # its last commit may be stored, and not applied

        def replace_rows() -> None:
            # The term is over, so no change can be missed.
            keep_acl_changes(restore.state, ended.state, restore.restorer)
            store.replace(snapshots.rows_after(restore.state, index))

        try:
            await self._in_thread(replace_rows)
        except StoreError as error:
            outcome = (
                "may or may not have been" if isinstance(error, StoreUnavailable) else "was not"
            )
            return f"the snapshot {outcome} restored: {error}"
        log.warning("restored a snapshot: the cluster gets a new ID")
        return ""

    async def _in_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
