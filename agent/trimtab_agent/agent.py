"""The agent role: the core, connected to this host's drivers and files, and to the server."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from trimtab_agent import disk_space, orphan_disks, pruning
from trimtab_agent.cloud.attributes import zone_of
from trimtab_agent.cloud.platform import Platform
from trimtab_agent.core.driver import TaskKey
from trimtab_agent.core.runtime import Runtime, RuntimeSettings
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.core.task import TaskContext
from trimtab_agent.core.vanished import notice_exits
from trimtab_agent.credential_source import CredentialSource
from trimtab_agent.drivers.base import DriverFingerprint, HostDriver
from trimtab_agent.drivers.docker import DockerDriver
from trimtab_agent.drivers.exec import ExecDriver, JavaDriver
from trimtab_agent.drivers.podman import PodmanDriver
from trimtab_agent.drivers.raw_exec import RawExecDriver
from trimtab_agent.fingerprint import (
    FingerprintError,
    config_warnings,
    fingerprint,
    measure_hardware,
)
from trimtab_agent.host_processes import boot_id
from trimtab_agent.host_volumes import DynamicVolumes
from trimtab_agent.http_api import build_http_app
from trimtab_agent.identity import load_identity
from trimtab_agent.link import Link
from trimtab_agent.metrics import agent_metrics
from trimtab_agent.prober import NetworkProber
from trimtab_agent.request_handler import RequestHandler
from trimtab_agent.restrictions import check_launch
from trimtab_agent.shared_cores import keep_sharing_cores
from trimtab_agent.store import FileStore
from trimtab_agent.termination.departure import Departure
from trimtab_agent.termination.watch import TerminationWatcher
from trimtab_agent.usage import Sampler
from trimtab_agent.workspace import AllocDirectories
from trimtab_agent.written_data import note_written_data
from trimtab_shared.config import Config, DrainOnShutdown
from trimtab_shared.link.messages import (
    PROTOCOL_VERSION,
    Assign,
    Fingerprint,
    Heartbeat,
    Hello,
    Welcome,
)
from trimtab_shared.link.requests import DeleteVolume, PutVolume, ReadMetrics, Request
from trimtab_shared.link.streams import Stream
from trimtab_shared.listening import listening
from trimtab_shared.metrics import Metric
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.capacity import INSTANCE_KEY
from trimtab_shared.model.node import DriverInfo, NodeInfo
from trimtab_shared.model.settings import ControlSettings
from trimtab_shared.open_files import allow_open_files

log = logging.getLogger(__name__)

FINGERPRINT_SECONDS = 5
WRITTEN_DATA_SECONDS = 5
FIRST_ANSWER_SECONDS = 3
# Each task needs about five open files. The limit is no higher, since raw_exec tasks inherit it.
OPEN_FILES = 65_536

_Loop = Callable[[], Coroutine[None, None, None]]


class Agent:
    """The agent of one node. Create it on the running loop.

    The constructor raises `OSError` or `FingerprintError`.
    """

    def __init__(self, config: Config) -> None:
        allow_open_files(OPEN_FILES)
        self.config = config
        self.ready = asyncio.Event()  # set once its HTTP API answers and its tasks are adopted
        state_dir, alloc_dir = config.client_state_dir, config.alloc_dir
        alloc_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        self._identity = load_identity([state_dir / "node.json", alloc_dir / ".node.json"])
        self.node_id = self._identity.id
        self._process = secrets.token_hex(16)
        self._hardware = measure_hardware(alloc_dir, state_dir)
        self._platform = Platform(config.client, state_dir / "cloud.json")
        self._driver_fingerprints: dict[str, DriverFingerprint] = {}
        self._unresponsive: set[str] = set()  # the drivers that gave no answer at the start
        self._unhealthy_since: dict[str, int] = {}  # by driver, on the monotonic clock
        self._warnings: set[str] = set()
        self._cloud_meta: dict[str, str] = {}
        self._consul_attributes: dict[str, str] = {}
        self._disk_low = ""
        self._synced = False
        self._fingerprint_now = asyncio.Event()
        self.link = Link(self, lambda: self.config)
        self._directories = AllocDirectories(
            alloc_dir, config.client, self.link, lambda: self.supervisor
        )
        self._volumes = DynamicVolumes(
            Path(config.client.host_volumes_dir or Path(config.data_dir, "host_volumes")),
            lambda: self.supervisor,
            self._fingerprint_now.set,
        )
        self._credentials = CredentialSource(
            self.node_id, self.link, self._directories, lambda: self.config
        )
        node = self._fingerprint()
        engines = {
            engine.name: engine(
                config,
                self.node_id,
                lambda: self.node,
                lambda alloc: self.supervisor.knows(alloc),
                self._on_dropped_logs,
            )
            for engine in (DockerDriver, PodmanDriver)
        }
        self._name_servers = [engine.name_servers for engine in engines.values()]
        self._drivers: dict[str, HostDriver] = {**engines}
        for driver in (RawExecDriver, ExecDriver, JavaDriver):
            self._drivers[driver.name] = driver(config, self._on_dropped_logs)
        self.supervisor: Supervisor = Supervisor(
            Runtime(
                node=node,
                drivers=self._drivers,
                sandboxes={name: engine.sandboxes for name, engine in engines.items()},
                store=FileStore(state_dir / "allocations"),
                workspace=self._directories,
                prober=NetworkProber(),
                ask_server=self.link.open,
                now=time.time_ns,
                credentials=self._credentials.for_task,
                boot=boot_id(),
                settings=_settings(config),
            )
        )
        self._sampler = Sampler(
            self._tasks,
            lambda: self.node,
            alloc_dir,
            lambda: (self.link.welcome or ControlSettings()).heartbeat_interval,
        )
        self._requests = RequestHandler(
            self.supervisor, self._directories, self._sampler, self._collect_garbage
        )
        self._watches = [
            TerminationWatcher(
                provider, settings, self.link, self.supervisor, self._set_instance_id
            )
            for provider, settings in config.client.termination_watch.items()
        ]

    @property
    def node(self) -> NodeInfo:
        return self.supervisor.runtime.node

    async def run(self) -> None:
        """Runs until cancelled, which leaves every task running. Raises `ListenError`."""
        async with AsyncExitStack() as stack:
            if not self.config.server.enabled:
                app = build_http_app(self.node_id, self.link, lambda: self.config, self._metrics)
                await stack.enter_async_context(listening(app, lambda: self.config, "http"))
            stack.push_async_callback(self._directories.close)
            stack.push_async_callback(self._credentials.close)
            for driver in self._drivers.values():
                stack.push_async_callback(driver.close)
            # Closed after the tasks that use them, which would report that as an outage.
            clients = await stack.enter_async_context(AsyncExitStack())
            stack.push_async_callback(self.supervisor.close)
            integrations = await self._open_integrations(stack, clients)
            for driver in self._drivers.values():
                await driver.open()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._platform.read(), FIRST_ANSWER_SECONDS)
            await self._refresh_fingerprint()
            await self.supervisor.start(skip=self._unresponsive)
            log.info("node %s has %d allocations", self.node_id, len(self.supervisor.running()))
            self.ready.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.link.run())
                tasks.create_task(self._sampler.run())
                tasks.create_task(self._watch_host())
                tasks.create_task(self._keep_pruning())
                tasks.create_task(keep_sharing_cores(self.supervisor.runtime, self._drivers))
                tasks.create_task(self._watch_for_data())
                tasks.create_task(self._platform.keep_trying(self._fingerprint_now.set))
                tasks.create_task(self._credentials.watch_vault(self._fingerprint_now.set))
                for watch in self._watches:
                    tasks.create_task(watch.run())
                for run in integrations:
                    tasks.create_task(run())

    async def _open_integrations(
        self, stack: AsyncExitStack, clients: AsyncExitStack
    ) -> list[_Loop]:
        """Open what is off until configured, and return its loops. Only then is it imported."""
        loops: list[_Loop] = []
        if self.config.ports.dns:
            from trimtab_agent.dns.resolver import Resolver

            resolver = Resolver(self.config, self.link, self.supervisor.runners)
            await resolver.open()
            stack.callback(resolver.close)
            for name_servers in self._name_servers:
                name_servers.serve = resolver.serve_containers
            loops.append(resolver.run)
        if self.config.consul.address:
            from trimtab_agent.consul.integration import open_consul

            consul = await open_consul(lambda: self.config, self.supervisor, clients)
            self._consul_attributes = consul.attributes.values
            self._directories.renderer.consul = consul.inputs
            loops += consul.registry.run, consul.attributes.run
        return loops

    def reload(self, config: Config) -> None:
        self.config = config
        self.supervisor.runtime.settings = _settings(config)
        self._directories.settings = config.client
        for driver in self._drivers.values():
            driver.reload(config)
        self._fingerprint_now.set()

    async def stop_all_tasks(self) -> None:
        await self.supervisor.stop_all()

    async def depart(self, policy: DrainOnShutdown | None) -> None:
        """Drain the node for a cloud's termination notice, or else by `policy`, and leave.

        Call it while `run` is still running.
        """
        departure = Departure(self.link, self.supervisor)
        on_notice = any(
            [await watch.wait_for_notices(leaving=bool(policy)) for watch in self._watches]
        )
        if on_notice or (policy is not None and await departure.drain_for_shutdown(policy)):
            await departure.leave()

    def _tasks(self) -> list[TaskContext]:
        return [task for runner in self.supervisor.runners() for task in runner.tasks.values()]

    async def _metrics(self) -> list[Metric]:
        sample, telemetry = await self._sampler.including(self._tasks()), self.config.telemetry
        return agent_metrics(self.supervisor, sample, telemetry, joined=self.link.up)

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
            stamps=self.supervisor.stamps(),
            batch_runs=self.supervisor.batch_runs(),
        )

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(self._sampler.latest)

    def connected(self, welcome: Welcome) -> None:
        self.supervisor.connected(welcome.cluster, self.link.send)
        self.link.send(Fingerprint(self.node))  # it may have changed since the `Hello`
        self._sampler.wake()  # this server may have a shorter heartbeat interval than the last

    def assign(self, message: Assign) -> None:
        self.supervisor.assign(message)
        if message.complete and not self._synced:
            self._synced = True
            self._fingerprint_now.set()

    async def answer(self, request: Request, stream: Stream) -> None:
        if isinstance(request, ReadMetrics):
            await stream.write(await self._metrics())
        elif isinstance(request, PutVolume | DeleteVolume):
            await self._volumes.answer(request, self.config.client.host_volume)
        else:
            await self._requests.answer(request, stream)

    def disconnected(self, since_last_heard: int) -> None:
        self._synced = False
        self.supervisor.disconnected(since_last_heard)

    # The host.

    async def _watch_host(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(FINGERPRINT_SECONDS):
                    await self._fingerprint_now.wait()
            self._fingerprint_now.clear()
            await _log_exceptions(self._refresh_fingerprint)

    async def _watch_for_data(self) -> None:
        while True:
            await asyncio.sleep(WRITTEN_DATA_SECONDS)
            await _log_exceptions(self._note_written_data)

    async def _note_written_data(self) -> None:
        await note_written_data(self.supervisor, self._directories.root, self._drivers)

    async def _refresh_fingerprint(self) -> None:
        for name, driver in self._drivers.items():
            before, found = (
                self._driver_fingerprints.get(name),
                await self._fingerprint_driver(name, driver),
            )
            if before is None or before.info.healthy != found.info.healthy:
                said = found.info.description
                health = said[:1].lower() + said[1:] if found.info.healthy else f"off: {said}"
                level = logging.WARNING if before and before.info.healthy else logging.INFO
                log.log(level, "the %s driver is %s", name, health)
                if before and found.info.healthy and await self.supervisor.find_unrecorded(driver):
                    self.link.reconnect()  # the next `Hello` tells the server what was found
            self._driver_fingerprints[name] = found
            self._watch_processes(name, found.info)
        try:
            node = self._fingerprint()
        except FingerprintError as error:
            self._log_new_warnings({f"{error} The node stays as it was."})
            return
        self._log_new_warnings(set(config_warnings(node, self.config.client)))
        kept = self.node.has_orphan_disks
        if self._synced:  # only the server's list tells which allocations are orphans
            kept = orphan_disks.any_kept(self.supervisor, self._directories.ledger)
        node = replace(node, has_orphan_disks=kept)
        if node != self.node:
            self.supervisor.runtime.node = node
            self.supervisor.runtime.cores.changes.notify()
            self.link.send(Fingerprint(node))

    def _watch_processes(self, driver: str, info: DriverInfo) -> None:
        """Check the host for tasks that have exited, which an unhealthy driver cannot report."""
        if info.healthy:
            self._unhealthy_since.pop(driver, None)
            return
        now = time.monotonic_ns()
        away_for = now - self._unhealthy_since.setdefault(driver, now)
        for runner in self.supervisor.runners():
            notice_exits(runner, driver, away_for, self._drivers[driver].has_exited)

    async def _fingerprint_driver(self, name: str, driver: HostDriver) -> DriverFingerprint:
        """Fingerprint a driver, with a time limit while the agent starts.

        A driver that hangs must not delay the connection to the server, or the node would be marked
        down.
        """
        if not self.config.client.options.allows_driver(name):
            return DriverFingerprint(DriverInfo(False, False, "denied by client.options"), {})
        try:
            async with asyncio.timeout(None if self.ready.is_set() else FIRST_ANSWER_SECONDS):
                return await driver.fingerprint()
        except TimeoutError:
            self._unresponsive.add(name)
            return DriverFingerprint(DriverInfo(healthy=False, description="no answer yet"), {})

    def _on_dropped_logs(self, key: TaskKey, message: str) -> None:
        if (runner := self.supervisor.runner(key.alloc)) and key.task in runner.tasks:
            runner.tasks[key.task].event("Logs Dropped", message)

    def _fingerprint(self) -> NodeInfo:
        node = fingerprint(self.node_id, self.config, self._hardware, self._driver_fingerprints)
        node = self._volumes.added_to(node)
        low = disk_space.why_disk_is_low(self._directories.root, was_low=bool(self._disk_low))
        if low and low != self._disk_low:
            log.warning("this node gets no new work: %s", low)
        self._disk_low = low
        node = replace(node, attributes=node.attributes | self._credentials.attributes)
        node = replace(node, attributes=node.attributes | self._consul_attributes)
        cloud = self._platform.attributes
        node = replace(node, attributes=cloud | node.attributes, zone=zone_of(cloud))
        return replace(node, disk_low=low, meta=self._cloud_meta | node.meta)

    def _set_instance_id(self, instance_id: str) -> None:
        self._cloud_meta[INSTANCE_KEY] = instance_id
        self._fingerprint_now.set()

    def _log_new_warnings(self, warnings: set[str]) -> None:
        for new in sorted(warnings - self._warnings):
            log.warning("%s", new)
        self._warnings = warnings

    # Garbage collection of the files of ended allocations.

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(self.config.client.gc_interval / SECOND)
            await _log_exceptions(self._prune)
            await _log_exceptions(self._check_disk_sizes)

    async def _check_disk_sizes(self) -> None:
        await disk_space.check_disk_sizes(self.supervisor, self._directories.root)

    async def _prune(self, *, everything: bool = False) -> None:
        supervisor, directories = self.supervisor, self._directories
        await pruning.prune(supervisor, directories, self.config.client, everything=everything)
        # A driver that is out of reach may be running tasks that have no record.
        if self._synced and all(one.healthy for one in self.node.drivers.values() if one.detected):
            await pruning.prune_unknown(supervisor, directories)

    async def _collect_garbage(self) -> None:
        await self._prune(everything=True)
        for driver in self._drivers.values():
            await driver.collect_garbage()


def _settings(config: Config) -> RuntimeSettings:
    client = config.client
    return RuntimeSettings(
        config.region,
        client.max_kill_timeout,
        client.system_first_timeout,
        partial(check_launch, config),
    )


async def _log_exceptions(work: Callable[[], Awaitable[None]]) -> None:
    """Run periodic work and log any exception, so that the agent lives to try it again."""
    try:
        await work()
    except Exception:
        log.exception("internal error in %s", work.__name__.strip("_"))
