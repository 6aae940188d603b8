"""The podman driver: the docker driver, but for what Podman's version of the API does otherwise."""

import asyncio
from collections.abc import Callable, Collection

from msgspec.structs import replace

from trimtab_agent.core.driver import Exit, Launch, Run, TaskError
from trimtab_agent.drivers.base import DriverFingerprint, ImageVolume
from trimtab_agent.drivers.docker.containers import Container
from trimtab_agent.drivers.docker.copier import Copier
from trimtab_agent.drivers.docker.driver import DockerDriver
from trimtab_agent.drivers.docker.engine import Client, Engine, Json
from trimtab_agent.drivers.docker.image_access import full_name
from trimtab_agent.drivers.docker.images import ImageRequest, Images
from trimtab_agent.drivers.podman.containers import PodmanContainers
from trimtab_agent.drivers.podman.create_request import podman_body
from trimtab_agent.drivers.podman.kernel_log import was_oom_killed
from trimtab_agent.drivers.podman.log_file import LogFileCopier
from trimtab_agent.drivers.podman.name_servers import PodmanNameServers
from trimtab_shared.config import Config
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers import DriverConfigError
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.drivers.podman import PodmanContainerConfig, PodmanTaskConfig
from trimtab_shared.model.node import DriverInfo, NodeInfo

_KILLED = 137
_OFF = 'the agent\'s config has no plugin "podman" block'


class _PodmanEngine(Engine):
    name = "Podman"
    idle_clients = 0  # systemd's podman.service exits when it is idle, and closes their connections


class _PodmanImages(Images):
    def is_current(self, image: Json, request: ImageRequest) -> bool:
        """Podman gives every image a digest, and puts those built on the host under localhost/."""
        built_here = request.name.startswith("localhost/")
        return (built_here and not request.force_pull) or super().is_current(image, request)

    def try_credentials(self, client: Client, name: str, credentials: Json) -> None:
        """Podman's pull always asks the registry."""


class PodmanDriver(DockerDriver):
    """While it is not enabled, it uses the socket only for tasks that it has already started."""

    name = "podman"
    engine_type = _PodmanEngine
    containers_type = PodmanContainers
    images_type = _PodmanImages
    name_servers_type = PodmanNameServers

    def _load(self, config: Config) -> DockerPluginConfig:
        own = config.plugin.podman.config
        self._enabled = own.enabled
        return DockerPluginConfig(
            # Nomad's manual writes an absolute path after "unix:/".
            endpoint="unix:///" + own.socket_path.removeprefix("unix:").lstrip("/"),
            auth=own.auth,
            gc=own.gc,
            volumes=own.volumes,
            allow_privileged=own.allow_privileged,
            allow_caps=own.allow_caps,
            allow_runtimes=(),
            allow_security_opts=own.allow_security_opts,
            extra_labels=own.extra_labels,
            infra_image=own.infra_image,
            pids_limit=own.pids_limit,
        )

    async def fingerprint(self) -> DriverFingerprint:
        if not self._enabled:
            return DriverFingerprint(DriverInfo(False, False, _OFF), {})
        return await super().fingerprint()

    def _engine_attributes(self, client: Client) -> dict[str, str]:
        """A ping is enough. For `info` and `version`, Podman runs the host's package manager."""
        with client.open_stream("HEAD", "/_ping") as reply:
            if version := reply.headers.get("Libpod-Api-Version"):
                return {"version": version}
        raise TaskError(f"{self._settings.endpoint} is not a socket of Podman")

    async def runs(self) -> list[Run]:
        return await super().runs() if self._enabled else []

    async def share_cores(self, cores: tuple[int, ...]) -> None:
        self._shared_cores.cores = cores
        if self._enabled:
            await super().share_cores(cores)

    async def image_volumes(self, allocs: Collection[str]) -> list[ImageVolume]:
        return await super().image_volumes(allocs) if self._enabled else []

    async def _collect(self, image_delay: int) -> None:
        if self._enabled:
            await super()._collect(image_delay)

    def _config(self, launch: Launch) -> DockerTaskConfig:
        assert isinstance(launch.config, PodmanTaskConfig)
        try:
            config = launch.config.container(launch.key.alloc)
        except DriverConfigError as error:
            raise TaskError(str(error)) from error
        # Podman would take any image of the host whose name ends alike, from whichever registry.
        return replace(config, image=full_name(config.image))

    def _body(self, launch: Launch, config: DockerTaskConfig, node: NodeInfo) -> Json:
        assert isinstance(config, PodmanContainerConfig)
        return podman_body(launch, config, self._settings, node)

    def _set_cpuset(self, client: Client, id: str, cpus: str) -> None:
        """Podman 4 has this route only in its own API."""
        path = f"/libpod/containers/{id}/update"
        client.open_stream("POST", path, json={"cpu": {"cpus": cpus}}).close()

    async def _exit_of(self, container: Container) -> Exit:
        """Podman 4 does not report an OOM kill, and has removed the cgroup that counted it."""
        killed = container.details["State"]["ExitCode"] == _KILLED
        for_memory = killed and await asyncio.to_thread(was_oom_killed, container.id)
        return container.exit(oom_killed=for_memory)

    def _new_copier(self, container: Container, on_drop: Callable[[str], None]) -> Copier | None:
        to_journal = container.details["HostConfig"]["LogConfig"]["Type"] == "journald"
        return None if to_journal else LogFileCopier(container, on_drop)
