"""A server's place in its cluster: it stands for election, and leads for as long as it wins."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from trimtab_server.control import snapshots
from trimtab_server.control.plane import ControlPlane
from trimtab_server.leadership.campaign import Campaign
from trimtab_server.leadership.term import Term
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Unavailable
from trimtab_server.store import Store, StoreAway, StoreError
from trimtab_server.store.election import Election, Peer, Standing
from trimtab_shared.config import Config
from trimtab_shared.link.messages import KnownServers

T = TypeVar("T")
log = logging.getLogger(__name__)


class _Restore(NamedTuple):
    state: State
    outcome: asyncio.Future[str]  # why it failed; empty if it did not


class Seat:
    """`load` and the election block, and run on `threads`: two, that nothing else can occupy."""

    def __init__(
        self,
        election: Election,
        load: Callable[[Store, Config], ControlPlane],
        threads: Executor,
        config: Config,
        node_id: Callable[[], str],
    ) -> None:
        self.config = config
        self.standing = Standing()
        self.trouble = ""  # why the database cannot be asked; empty when it can
        self.term: Term | None = None  # in trouble, the last one stays for its reads
        self._election = election
        self._load = load
        self._threads = threads
        self._node_id = node_id
        self._asked_at = 0.0
        self._restore: _Restore | None = None
        self._changed = asyncio.Event()

    @property
    def leads(self) -> bool:
        """After a freeze, not until the database has said so again."""
        in_lease = time.monotonic() - self._asked_at < self._election.lease_seconds
        return bool(self.term and self.term.active and self.standing.store and in_lease)

    @property
    def settled(self) -> bool:
        """Whether it knows what to do with a request."""
        return self.leads or bool(self.standing.leader or self.trouble)

    async def changed(self) -> None:
        await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    async def run(self) -> None:
        """Until cancelled. Raises StoreError, in an exception group."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Campaign(self._election, self._on_poll).run(self._threads))
            tasks.create_task(self._lead())

    async def reload(self, config: Config) -> None:
        self.config = config
        if self.term:
            self.term.api.config = config
            if self.term.active:
                await self.term.api.plane.reload(config.control_settings())

    def _on_poll(self, outcome: Standing | StoreAway, asked_at: float) -> None:
        before = self.standing
        if isinstance(outcome, StoreAway):
            if str(outcome) != self.trouble:
                log.error("%s Tasks keep running, and writes are refused.", outcome)
            # The leader may well be in touch with the database.
            self.standing, self.trouble = before._replace(store=None), str(outcome)
        else:
            self.standing, self.trouble = outcome, ""
        self._asked_at = asked_at
        self._announce()
        if (leader := self.standing.leader) and leader != before.leader:
            log.info("following %s at %s", leader.name, leader.http)
        self._check_addresses(set(self.standing.peers) - set(before.peers))
        if self.term and self.standing.peers != before.peers:
            api = self.term.api
            api.plane.sessions.broadcast(KnownServers(api.link_addresses()))

    def _check_addresses(self, peers: Iterable[Peer]) -> None:
        """A config that was copied whole works, until the day that this server has to take over."""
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
                await self.until(lambda: not self.trouble)
                if self.term:
                    await self._forget_term()
                    gc.collect()  # so that the next state takes the last one's memory
                await self.until(lambda: self.standing.store)
                assert self.standing.store is not None
                await self._serve_term(self.standing.store)
        finally:
            await self._forget_term()

    async def _serve_term(self, store: Store) -> None:
        try:
            plane = await self._in_thread(lambda: self._load(store, self.config))
        except StoreAway:
            await self.until(lambda: self.standing.store is not store)
            return
        plane.settings = self.config.control_settings()  # a reload may have come meanwhile
        term = self.term = Term(plane, self.config, self._node_id)
        term.api.peers = lambda: self.standing.peers
        term.api.restore = lambda state: self._ask_for_restore(term, state)
        async with term.running():
            ready = asyncio.create_task(plane.ready.wait())
            ready.add_done_callback(lambda _: self._announce())
            log.info("leading, from index %d", plane.state.index)
            try:
                await self.until(lambda: self.standing.store is not store or self._restore)
            finally:
                ready.cancel()
        if self._restore:
            self._restore.outcome.set_result(await self._replace(store, self._restore.state, plane))
            self._restore = None
        else:
            log.warning("no longer leading")

    async def _forget_term(self) -> None:
        term, self.term = self.term, None
        if term:
            await term.close()

    async def _ask_for_restore(self, term: Term, state: State) -> None:
        if self._restore:
            raise Conflict("another snapshot is being restored")
        if not term.active:
            raise Unavailable("the snapshot was not restored: the leader has changed")
        self._restore = _Restore(state, asyncio.get_running_loop().create_future())
        self._announce()
        if failure := await asyncio.shield(self._restore.outcome):
            raise Unavailable(failure)

    async def _replace(self, store: Store, state: State, ended: ControlPlane) -> str:
        index = ended.state.index + 1  # its last commit may be stored, and not applied
        try:
            await self._in_thread(lambda: store.replace(snapshots.rows_after(state, index)))
        except StoreError as error:
            fate = "may or may not have been" if isinstance(error, StoreAway) else "was not"
            return f"the snapshot {fate} restored: {error}"
        log.warning("restored a snapshot: the cluster gets a new ID")
        return ""

    async def _in_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def _announce(self) -> None:
        self._changed.set()
        self._changed.clear()
