"""The agent role: the core, joined to this host on one side and to the server on the other."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from trimtab_agent import pruning
from trimtab_agent.answers import Answers
from trimtab_agent.core.runtime import Runtime, RuntimeSettings
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.drivers.base import DriverFingerprint, HostDriver
from trimtab_agent.drivers.docker import DockerDriver
from trimtab_agent.drivers.raw_exec import RawExecDriver
from trimtab_agent.fingerprint import (
    FingerprintError,
    config_warnings,
    fingerprint,
    measure_hardware,
)
from trimtab_agent.http_api import build_http_app
from trimtab_agent.identity import load_identity
from trimtab_agent.link import Link
from trimtab_agent.metrics import agent_metrics
from trimtab_agent.prober import NetworkProber
from trimtab_agent.store import FileStore
from trimtab_agent.termination.departure import Departure
from trimtab_agent.termination.watch import TerminationWatcher
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.config import Config, DrainOnShutdown
from trimtab_shared.link.messages import PROTOCOL_VERSION, Assign, Fingerprint, Hello, Welcome
from trimtab_shared.link.requests import ReadMetrics, Request
from trimtab_shared.link.streams import Stream
from trimtab_shared.listening import listening
from trimtab_shared.metrics import Metric
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.capacity import INSTANCE_KEY
from trimtab_shared.model.node import DriverInfo, NodeInfo
from trimtab_shared.open_files import allow_open_files

log = logging.getLogger(__name__)

FINGERPRINT_SECONDS = 5
FIRST_ANSWER_SECONDS = 3
# Each task takes about five. No more than this, since raw_exec tasks inherit the limit.
OPEN_FILES = 65_536


class Agent:
    """Make it on the running loop. Raises `OSError` or `FingerprintError`."""

    def __init__(self, config: Config) -> None:
        allow_open_files(OPEN_FILES)
        self.config = config
        self.ready = asyncio.Event()  # set once its port answers and its tasks are adopted
        state_dir, alloc_dir = config.client_state_dir, config.alloc_dir
        alloc_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        self._identity = load_identity([state_dir / "node.json", alloc_dir / ".node.json"])
        self.node_id = self._identity.id
        self._process = secrets.token_hex(16)
        self._steady = measure_hardware(alloc_dir)
        self._found: dict[str, DriverFingerprint] = {}
        self._silent: set[str] = set()  # the drivers that gave no answer at the start
        self._doubts: set[str] = set()
        self._cloud_meta: dict[str, str] = {}
        self._synced = False
        self._look_again = asyncio.Event()
        self.link = Link(self, lambda: self.config)
        self._directories = AllocDirectories(
            alloc_dir, config.client, self.link, self._inherited_by
        )
        node = self._fingerprint()
        self._raw_exec = RawExecDriver(config)
        docker = DockerDriver(
            config, self.node_id, lambda: self.node, lambda alloc: self.supervisor.knows(alloc)
        )
        self._drivers: dict[str, HostDriver] = {"docker": docker, "raw_exec": self._raw_exec}
        self.supervisor: Supervisor = Supervisor(
            Runtime(
                node=node,
                drivers=self._drivers,
                sandboxes=docker.sandboxes,
                store=FileStore(state_dir / "allocations"),
                workspace=self._directories,
                prober=NetworkProber(),
                ask_server=self.link.open,
                now=time.time_ns,
                settings=_settings(config),
            )
        )
        self._answers = Answers(self.supervisor, self._directories, self._collect_garbage)
        self._watches = [
            TerminationWatcher(provider, settings, self.link, self.supervisor, self._identified)
            for provider, settings in config.client.termination_watch.items()
        ]

    @property
    def node(self) -> NodeInfo:
        return self.supervisor.runtime.node

    async def run(self) -> None:
        """Until cancelled, which leaves every task running. Raises `ListenError`."""
        async with AsyncExitStack() as stack:
            if not self.config.server.enabled:
                port = build_http_app(self.node_id, self.link, lambda: self.config, self._metrics)
                await stack.enter_async_context(listening(port, lambda: self.config, "http"))
            stack.push_async_callback(self._directories.close)
            for driver in self._drivers.values():
                stack.push_async_callback(driver.close)
            stack.push_async_callback(self.supervisor.close)
            await self._raw_exec.open()
            await self._look_at_host()
            await self.supervisor.start(skip=self._silent)
            log.info("node %s has %d allocations", self.node_id, len(self.supervisor.running()))
            self.ready.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.link.run())
                tasks.create_task(self._watch_host())
                tasks.create_task(self._keep_pruning())
                for watch in self._watches:
                    tasks.create_task(watch.run())

    def reload(self, config: Config) -> None:
        self.config = config
        self.supervisor.runtime.settings = _settings(config)
        self._directories.settings = config.client
        for driver in self._drivers.values():
            driver.reload(config)
        self._look_again.set()

    async def stop_all_tasks(self) -> None:
        await self.supervisor.stop_all()

    async def depart(self, policy: DrainOnShutdown | None) -> None:
        """While `run` goes on: drain for a cloud's notice or else by the policy, and leave."""
        departure = Departure(self.link, self.supervisor)
        on_notice = any(
            [await watch.wait_for_notices(leaving=bool(policy)) for watch in self._watches]
        )
        if on_notice or (policy is not None and await departure.drain_for_shutdown(policy)):
            await departure.leave()

    async def _metrics(self) -> list[Metric]:
        root, telemetry = self._directories.root, self.config.telemetry
        return await agent_metrics(self.supervisor, root, telemetry, joined=self.link.up)

    # What the link calls.

    def hello(self) -> Hello:
        return Hello(
            protocol=PROTOCOL_VERSION,
            node=self.node,
            secret=self._identity.secret,
            process=self._process,
            region=self.config.region,
            join_token=self.config.client.join_token,
            running=self.supervisor.running(),
        )

    def connected(self, welcome: Welcome) -> None:
        self.supervisor.connected(welcome.cluster, self.link.send)
        self.link.send(Fingerprint(self.node))  # it may have changed since the greeting

    def assign(self, message: Assign) -> None:
        self.supervisor.assign(message)
        self._synced |= message.complete

    async def answer(self, request: Request, stream: Stream) -> None:
        if isinstance(request, ReadMetrics):
            await stream.write(await self._metrics())
        else:
            await self._answers.answer(request, stream)

    def disconnected(self, silent_for: int) -> None:
        self._synced = False
        self.supervisor.disconnected(silent_for)

    # The host.

    async def _watch_host(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(FINGERPRINT_SECONDS):
                    await self._look_again.wait()
            self._look_again.clear()
            await _despite_faults(self._look_at_host)

    async def _look_at_host(self) -> None:
        for name, driver in self._drivers.items():
            before, found = self._found.get(name), await self._ask(name, driver)
            if before is None or before.info.healthy != found.info.healthy:
                health = "healthy" if found.info.healthy else f"off: {found.info.description}"
                level = logging.WARNING if before and before.info.healthy else logging.INFO
                log.log(level, "the %s driver is %s", name, health)
                if before and found.info.healthy and await self.supervisor.find_unrecorded(driver):
                    self.link.reconnect()  # so that the server judges what was found
            self._found[name] = found
        try:
            node = self._fingerprint()
        except FingerprintError as error:
            self._doubt({f"{error} The node stays as it was."})
            return
        self._doubt(set(config_warnings(node, self.config.client)))
        if node != self.node:
            self.supervisor.runtime.node = node
            self.link.send(Fingerprint(node))

    async def _ask(self, name: str, driver: HostDriver) -> DriverFingerprint:
        """An engine that hangs must not keep a starting agent from its server, or the node would
        be taken for dead."""
        try:
            async with asyncio.timeout(None if self.ready.is_set() else FIRST_ANSWER_SECONDS):
                return await driver.fingerprint()
        except TimeoutError:
            self._silent.add(name)
            return DriverFingerprint(DriverInfo(healthy=False, description="no answer yet"), {})

    def _fingerprint(self) -> NodeInfo:
        node = fingerprint(self.node_id, self.config, self._steady, self._found)
        return replace(node, meta=self._cloud_meta | node.meta)

    def _identified(self, instance_id: str) -> None:
        self._cloud_meta[INSTANCE_KEY] = instance_id
        self._look_again.set()

    def _doubt(self, doubts: set[str]) -> None:
        for new in sorted(doubts - self._doubts):
            log.warning("%s", new)
        self._doubts = doubts

    # What ended allocations leave behind.

    def _inherited_by(self, alloc: str) -> str:
        runner = self.supervisor.runner(alloc)
        return runner.spec.assignment.inherits if runner and not runner.record.prepared else ""

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(self.config.client.gc_interval / SECOND)
            await _despite_faults(self._prune)

    async def _prune(self, *, everything: bool = False) -> None:
        supervisor, directories = self.supervisor, self._directories
        await pruning.prune(supervisor, directories, self.config.client, everything=everything)
        # An engine that is out of reach may be running containers that have no record.
        if self._synced and all(one.healthy for one in self.node.drivers.values() if one.detected):
            await pruning.prune_unknown(supervisor, directories)

    async def _collect_garbage(self) -> None:
        await self._prune(everything=True)
        for driver in self._drivers.values():
            await driver.collect_garbage()


def _settings(config: Config) -> RuntimeSettings:
    client = config.client
    return RuntimeSettings(config.region, client.max_kill_timeout, client.system_first_timeout)


async def _despite_faults(chore: Callable[[], Awaitable[None]]) -> None:
    """A chore that fails is tried again at its next turn. It must not end the agent."""
    try:
        await chore()
    except Exception:
        log.exception("%s hit a fault", chore.__name__.strip("_"))
