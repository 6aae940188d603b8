"""The agent's side of its DNS process: it starts the process, and feeds it the catalogue."""

import asyncio
import logging
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.changes import cancel
from trimtab_agent.dns.messages import (
    CataloguePart,
    ContainerNetwork,
    DnsOrder,
    DnsSettings,
    ResolverUsers,
    framed,
)
from trimtab_agent.link import Link
from trimtab_shared.config import Config
from trimtab_shared.link.catalogue import CatalogueUpdate
from trimtab_shared.link.requests import WatchCatalogue
from trimtab_shared.link.streams import StreamError
from trimtab_shared.listening import ListenError
from trimtab_shared.model.drivers import describe_driver

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
USERS_SECONDS = 1
ANSWER_SECONDS = 20


class Resolver:
    def __init__(
        self, config: Config, link: Link, runners: Callable[[], Iterable[AllocRunner]]
    ) -> None:
        assert config.ports.dns
        self._settings = DnsSettings(
            hosts=tuple(config.addresses.dns.split()) or ("127.0.0.1",),
            port=config.ports.dns,
            recursors=config.client.dns_recursors,
            answers_consul=not config.consul.address,
        )
        self._directory = config.client_state_dir / "dns"
        self._link = link
        self._runners = runners
        self._asking = asyncio.Lock()
        self._networks: dict[str, ContainerNetwork] = {}  # that the process accepted, by address
        self._users: ResolverUsers | None = None
        self._problem = ""

    async def open(self) -> None:
        """Start the process. Raises `ListenError`."""
        async with self._asking:
            try:
                await self._start_process()
                problem = await self._ask(self._settings)
            except OSError as error:
                raise ListenError(f"Cannot start the DNS process: {error}") from None
        if problem:
            raise ListenError(
                f"Cannot listen for DNS on {problem}. Choose another address with addresses.dns, "
                "or another port with ports.dns."
            )
        log.info(
            "answering DNS on port %d of %s", self._settings.port, " ".join(self._settings.hosts)
        )

    async def run(self) -> None:
        """Feed the process until cancelled, and start another whenever it exits."""
        while True:
            feeding = asyncio.create_task(self._feed())
            try:
                while self._process.poll() is None:
                    self._note_users(self._current_users())
                    await asyncio.sleep(USERS_SECONDS)
            finally:
                await cancel(feeding)
            log.error(
                "the DNS process exited with %s: see %s", self._process.poll(), self._directory
            )
            self._writer.close()
            try:
                await self.open()
            except ListenError as error:
                log.error("%s", error)
                await asyncio.sleep(USERS_SECONDS)

    def close(self) -> None:
        """Leave the process to the containers that use it. With none, it exits."""
        if self._users is not None:  # else the agent may not have loaded its tasks yet
            self._note_users(self._current_users())
        self._writer.close()

    async def serve_containers(self, network: ContainerNetwork) -> bool:
        """Call this before a container starts. Returns whether it can use `network.address`."""
        async with self._asking:
            self._note_users(ResolverUsers())
            accepted = self._networks.get(network.address)
            try:
                problem = "" if network == accepted else await self._ask(network)
            except OSError as error:
                # The next process opens the port again, so a container can rely on it.
                if accepted:
                    return True
                problem = f"{network.address}: {error}"
        if problem and problem != self._problem:
            log.warning("containers cannot resolve services: cannot listen on %s", problem)
        self._problem = problem
        if problem:
            self._networks.pop(network.address, None)
        else:
            self._networks[network.address] = network
        return not problem

    async def _start_process(self) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        ours, theirs = socket.socketpair()
        with theirs, (self._directory / "stderr").open("ab") as stderr:
            # Not asyncio's subprocess, which kills its child when the agent exits.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trimtab_agent.dns.process", str(self._directory)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                cwd="/",
                start_new_session=True,
            )
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        self._networks, self._users = {}, None

    async def _ask(self, order: DnsOrder) -> str:
        """Send an order, and return the problem with it, if any. Raises `OSError`."""
        self._writer.write(framed(order))
        # If the caller is cancelled, the line is still read, and not taken for the next answer.
        reading = asyncio.create_task(self._reader.readline())
        try:
            await asyncio.wait([reading], timeout=ANSWER_SECONDS)
        except asyncio.CancelledError:
            await asyncio.wait([reading], timeout=ANSWER_SECONDS)
            raise
        if not (reading.done() and reading.result()):
            self._process.kill()
            raise ConnectionError(f"the process gave no answer; see {self._directory}/stderr")
        return reading.result().decode().strip()

    async def _feed(self) -> None:
        while True:
            await self._link.changes.until(lambda: self._link.up)
            with suppress(StreamError, OSError), self._link.open(WatchCatalogue()) as stream:
                first = True
                async for update in stream.values(CatalogueUpdate):
                    self._writer.write(framed(CataloguePart(update, first)))
                    await self._writer.drain()
                    first = False
            await asyncio.sleep(RETRY_SECONDS)

    def _current_users(self) -> ResolverUsers:
        processes = [
            task.record.process if task.serving else None
            for runner in self._runners()
            for task in runner.tasks.values()
            if describe_driver(task.task.driver).configures_network
            and not task.dead
            and (task.may_have_process or task.hook != "poststop")
        ]
        return ResolverUsers(None if None in processes else tuple(filter(None, processes)))

    def _note_users(self, users: ResolverUsers) -> None:
        if users != self._users and not self._writer.is_closing():
            self._users = users
            self._writer.write(framed(users))
