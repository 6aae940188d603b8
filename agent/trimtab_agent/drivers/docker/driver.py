"""The docker driver's implementation of `HostDriver`."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from msgspec import structs

from trimtab_agent.cgroups import Cgroup, cgroup_of, read_usage
from trimtab_agent.core.changes import cancel
from trimtab_agent.core.driver import (
    Exit,
    Launch,
    Run,
    TaskError,
    TaskKey,
    TaskSession,
    Usage,
    unknown_exit,
)
from trimtab_agent.core.records import HostProcess
from trimtab_agent.drivers.base import DriverFingerprint, ImageVolume
from trimtab_agent.drivers.docker.allow_list import allow_list_of, check_allowed
from trimtab_agent.drivers.docker.containers import (
    PAUSE_TASK,
    Container,
    Containers,
    container_name,
)
from trimtab_agent.drivers.docker.copier import Copier
from trimtab_agent.drivers.docker.create_request import container_body, image_name
from trimtab_agent.drivers.docker.engine import Client, Engine, EngineUnreachable, Json
from trimtab_agent.drivers.docker.exec_sessions import session_in
from trimtab_agent.drivers.docker.images import ImageRequest, Images, reference_to
from trimtab_agent.drivers.docker.log_copier import LogCopier
from trimtab_agent.drivers.docker.name_servers import NameServers, bridge_ip
from trimtab_agent.drivers.docker.networks import (
    PauseContainers,
    network_mode_of,
    pause_container_of,
)
from trimtab_agent.drivers.docker.shared_cores import SharedCores
from trimtab_agent.host_processes import has_exited
from trimtab_shared.config import Config
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.durations import parse_duration
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.drivers.permissions import AllowList
from trimtab_shared.model.node import DriverInfo, NodeInfo

T = TypeVar("T")
log = logging.getLogger(__name__)

_QUERY_TIMEOUT = 10  # seconds, for the calls that an agent's start waits on
_STARTS_AT_ONCE = 8  # more only make the engine slow enough for calls to time out


class DockerDriver:
    name = "docker"
    engine_type = Engine
    containers_type = Containers
    images_type = Images
    name_servers_type = NameServers

    def __init__(
        self,
        config: Config,
        node_id: str,
        node: Callable[[], NodeInfo],
        knows: Callable[[str], bool],
        on_dropped_logs: Callable[[TaskKey, str], None],
    ) -> None:
        """`knows` says whether the agent has a record of an allocation."""
        self._settings = settings = self._load(config)
        self._knows = knows
        self._on_dropped_logs = on_dropped_logs
        self._node = node
        self._engine = self.engine_type(settings)
        self._containers = self.containers_type(self._engine, node_id)
        self._shared_cores = SharedCores(self._containers, self._set_cpuset)
        pulled_file = config.client_state_dir / self.name / "images.json"
        self._images = self.images_type(self._engine, settings, pulled_file)
        self.name_servers = self.name_servers_type(self._engine)
        self.sandboxes = PauseContainers(
            self._engine, self._containers, self._images, self.name_servers, settings
        )
        self._log_copiers: dict[TaskKey, Copier] = {}
        self._prepared: dict[TaskKey, str] = {}  # the ID of the image that each task may run
        self._cgroups: dict[TaskKey, Cgroup] = {}
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._attributes: dict[str, str] = {}  # as of the engine's last answer
        self._collecting = asyncio.create_task(self._keep_collecting(config.client.gc_interval))

    async def open(self) -> None:
        """There is nothing to load: the engine keeps the record of every run."""

    def reload(self, config: Config) -> None:
        """Apply new settings to later starts. The engine stays, since it has our containers."""
        self._settings = self._load(config)
        self._images.settings = self.sandboxes.settings = self._settings

    async def share_cores(self, cores: tuple[int, ...]) -> None:
        self._shared_cores.cores = cores
        await self._query(self._shared_cores.apply_to_all)

    def inherited_environment(self) -> Mapping[str, str]:
        return {}

    async def fingerprint(self) -> DriverFingerprint:
        try:
            found = await self._query(self._engine_attributes)
        except TaskError as error:
            # The attributes stay, or jobs with a constraint on one would be moved or stopped.
            down = DriverInfo(bool(self._attributes), False, str(error), self._allow_list())
            return DriverFingerprint(down, self._attributes)
        if self._settings.allow_privileged:
            found["privileged.enabled"] = "true"
        if self._settings.volumes.enabled:
            found["volumes.enabled"] = "true"
        prefix = f"driver.{self.name}"
        self._attributes = {prefix: "1"} | {f"{prefix}.{key}": text for key, text in found.items()}
        return DriverFingerprint(
            DriverInfo(description="Healthy", allow_list=self._allow_list()), self._attributes
        )

    def _allow_list(self) -> AllowList:
        """Return the allow-list, without the runtimes that the engine lacks.

        A name with a dot is always kept: it is a containerd shim, which the engine never lists.
        """
        installed = self._attributes.get(f"driver.{self.name}.runtimes", "").split(",")
        usable = tuple(
            each for each in self._settings.allow_runtimes if each in installed or "." in each
        )
        return allow_list_of(structs.replace(self._settings, allow_runtimes=usable))

    async def runs(self) -> list[Run]:
        def inspect_all(client: Client) -> list[Run]:
            listed = self._containers.listed(client)
            ids = [summary["Id"] for key, summary in listed.items() if key.task != PAUSE_TASK]
            found = [self._containers.inspect(client, id) for id in ids]
            return [container.run() for container in found if container and container.started]

        return await self._query(inspect_all)

    async def find(self, key: TaskKey) -> Run | None:
        container = await self._containers.find(container_name(key))
        if container is None or not container.started:
            return None
        self._images.adopted(container.details["Image"], key.alloc)
        return self._track(container.run())

    async def prepare(self, launch: Launch, progress: Callable[[str], None]) -> None:
        config = self._config(launch)
        check_allowed(launch, config, self._settings)  # before the pull, which would be wasted
        name = image_name(config)
        if config.load:
            self._prepared[launch.key] = await self._images.load(launch.task_dir, config.load, name)
            return
        timeout = self._settings.image_pull_timeout
        if config.image_pull_timeout:
            try:
                timeout = parse_duration(config.image_pull_timeout)
            except ValueError as error:
                raise TaskError(f"image_pull_timeout: {error}") from error
        request = ImageRequest(name, timeout, config.force_pull, config.auth, config.auth_soft_fail)
        job = launch.spec.job
        user = f"{job.namespace}/{job.parent_id or job.id}"
        self._prepared[launch.key] = await self._images.ensure(
            request, progress, user, launch.key.alloc
        )

    async def start(self, launch: Launch) -> Run:
        node, config = self._node(), self._config(launch)
        if not pause_container_of(launch, config):
            mode = network_mode_of(launch, config)
            launch = replace(launch, dns=await self.name_servers.for_container(launch.dns, mode))

        def start(client: Client) -> Container:
            earlier = self._containers.inspect(client, container_name(launch.key))
            if earlier and earlier.started and earlier.label.number == launch.number:
                return earlier
            body = self._body(launch, config, node)
            if id := self._prepared.get(launch.key):
                body["Image"] = reference_to(client, id, body["Image"])
            container = self._containers.launch(client, launch.key, body)
            self._shared_cores.apply(client, container)
            return container

        async with self._starting:
            return self._track((await self._engine.call(start)).run())

    async def wait(self, key: TaskKey) -> Exit:
        ended = None
        lost_network = False
        if container := await self._containers.find(container_name(key)):
            copier = self._log_copier(key, container)
            lost_network = container.running and await self._loses_network(container)
            ended = await self._containers.exited(container.id)
            if copier:
                await copier.finish()
        if ended is None:
            return Exit(
                -1, time.time_ns(), message=f"Its container was removed from {self._engine.name}"
            )
        if lost_network:
            return replace(
                ended.exit(), message="Killed: the pause container of its network had exited"
            )
        if not ended.has_exit_code:  # Podman would give 0, so that batch work had succeeded
            return unknown_exit(time.time_ns())
        return await self._exit_of(ended)

    async def signal(self, key: TaskKey, name: str) -> None:
        await self._engine.call(lambda client: client.kill(container_name(key), name.upper()))

    async def stop(self, key: TaskKey, signal: str, timeout: int) -> None:
        container = await self._containers.find(container_name(key))
        if container is None or not container.running:
            return
        default_signal = container.details["Config"].get("StopSignal") or "SIGTERM"
        await self._containers.signal(container.id, signal.upper() or default_signal)
        try:
            await asyncio.wait_for(self._containers.exited(container.id), timeout / SECOND)
        except TimeoutError:
            await self._containers.kill(container.id)

    async def remove(self, key: TaskKey) -> None:
        self._prepared.pop(key, None)
        self._cgroups.pop(key, None)
        if container := await self._containers.find(container_name(key)):
            self._images.used(container.details["Image"])
            await self._containers.discard(container, keep=not self._settings.gc.container)
        if copier := self._log_copiers.pop(key, None):
            await copier.forget()

    def exec(
        self, launch: Launch, command: tuple[str, ...], tty: bool
    ) -> AbstractAsyncContextManager[TaskSession]:
        return session_in(self._engine, container_name(launch.key), command, tty)

    async def usage(self, key: TaskKey) -> Usage:
        """Read the container's cgroup, which is far cheaper than asking the engine."""
        if (cgroup := self._cgroups.get(key)) is None:
            raise TaskError("the agent cannot see the container's cgroup")
        try:
            used = read_usage(cgroup)
        except OSError as error:
            raise TaskError(f"cannot read the container's cgroup: {error}") from error
        return Usage(used.cpu_seconds, used.memory_bytes, used.throttled_seconds, used.oom_kills)

    def _track(self, run: Run) -> Run:
        """Note the run's cgroup, for `usage`."""
        if cgroup := run.process and cgroup_of(run.process.pid):
            self._cgroups[run.key] = cgroup
        else:
            self._cgroups.pop(run.key, None)
        return run

    def has_exited(self, process: HostProcess) -> bool:
        return has_exited(process)

    async def image_volumes(self, allocs: Collection[str]) -> list[ImageVolume]:
        """The volumes that Docker has made for the running tasks of these allocations."""

        def find(client: Client) -> list[ImageVolume]:
            found = []
            for key, summary in self._containers.listed(client).items():
                if key.alloc in allocs and any(map(_is_anonymous, summary["Mounts"] or ())):
                    container = self._containers.inspect(client, summary["Id"])
                    if container and container.running:
                        mounts = filter(_is_anonymous, container.details["Mounts"])
                        filled = container.volumes_filled_by
                        found += [ImageVolume(key.alloc, m["Source"], filled) for m in mounts]
            return found

        return await self._query(find)

    async def collect_garbage(self) -> None:
        await self._collect(image_delay=0)

    async def close(self) -> None:
        await cancel(self._collecting)
        while self._log_copiers:
            await self._log_copiers.popitem()[1].close()
        self._engine.close()

    async def _keep_collecting(self, interval: int) -> None:
        while True:
            await asyncio.sleep(interval / SECOND)
            await self._collect(self._settings.gc.image_delay)

    async def _collect(self, image_delay: int) -> None:
        """Remove unused images that we pulled, and leftover containers of unknown allocations."""
        try:
            listed = await self._engine.call(self._containers.listed)
            # A task that has run is left to the supervisor, and so is its pause container.
            ran = {
                key.alloc
                for key, summary in listed.items()
                if key.task != PAUSE_TASK and summary["State"] != "created"
            }
            for key in listed:
                if key.alloc not in ran and not self._knows(key.alloc):
                    await self.remove(key)
            if self._settings.gc.container:
                await self._engine.call(self._containers.remove_ended)
            if self._settings.gc.image:
                await self._images.collect(image_delay)
        except TaskError as error:
            log.debug("garbage collection failed, and will be tried again: %s", error)

    async def _query(self, work: Callable[[Client], T]) -> T:
        try:
            return await asyncio.wait_for(self._engine.call(work), _QUERY_TIMEOUT)
        except TimeoutError:
            raise EngineUnreachable(TimeoutError("timed out"), self._engine.name) from None

    async def _loses_network(self, container: Container) -> bool:
        """Wait for the task or its pause container to exit. True if the task had to be killed.

        A task that outlives its pause container would never have a network again.
        """
        if not (pause := container.label.pause_container):
            return False
        exits = [asyncio.create_task(self._containers.exited(id)) for id in (container.id, pause)]
        try:
            await asyncio.wait(exits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel(*exits)
        found = await self._containers.find(container.id)
        if still_running := bool(found and found.running):
            await self._containers.kill(container.id)
        return still_running

    def _log_copier(self, key: TaskKey, container: Container) -> Copier | None:
        if key not in self._log_copiers and not container.label.logs.disabled:
            on_drop = partial(self._on_dropped_logs, key)
            if copier := self._new_copier(container, on_drop):
                self._log_copiers[key] = copier
        return self._log_copiers.get(key)

    # The podman driver overrides the rest.

    def _load(self, config: Config) -> DockerPluginConfig:
        return config.plugin.docker.config

    def _engine_attributes(self, client: Client) -> dict[str, str]:
        info = client.info()
        return {
            "version": info["ServerVersion"],
            "bridge_ip": bridge_ip(client),
            "os_type": info["OSType"],
            "runtimes": ",".join(sorted(info.get("Runtimes") or ())),
        }

    def _config(self, launch: Launch) -> DockerTaskConfig:
        assert isinstance(launch.config, DockerTaskConfig)
        return launch.config

    def _body(self, launch: Launch, config: DockerTaskConfig, node: NodeInfo) -> Json:
        return container_body(launch, config, self._settings, node)

    def _set_cpuset(self, client: Client, id: str, cpus: str) -> None:
        client.update_container(id, cpuset_cpus=cpus)

    async def _exit_of(self, container: Container) -> Exit:
        return container.exit()

    def _new_copier(self, container: Container, on_drop: Callable[[str], None]) -> Copier | None:
        return LogCopier(self._engine, container, on_drop)


def _is_anonymous(mount: Json) -> bool:
    return mount["Type"] == "volume" and bool(re.fullmatch("[0-9a-f]{64}", mount.get("Name", "")))
