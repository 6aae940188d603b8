"""Getting images, and removing those that we pulled once nothing uses them."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from docker.errors import InvalidRepository, NotFound
from docker.utils import parse_repository_tag

from trimtab_agent.confine import describe, task_files
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.credentials import credentials_for
from trimtab_agent.drivers.docker.engine import Client, Engine, EngineError, EngineUnreachable, Json
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.directories import write_private
from trimtab_shared.durations import format_duration
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.drivers.docker import RegistryAuth

log = logging.getLogger(__name__)

# The engine passes a registry's 401 and 403 on as a 500, so only its message shows them.
_AUTH_FAILURES = ("unauthorized", "Unauthorized", "access denied", "denied:", "basic auth")


@dataclass(frozen=True, slots=True)
class ImageRequest:
    name: str
    timeout: int
    force_pull: bool = False
    auth: RegistryAuth | None = None
    auth_soft_fail: bool = False


@dataclass(slots=True)
class _SharedPull:
    """One look-up and pull, for all the tasks that make the same request meanwhile."""

    work: asyncio.Task[None] = field(init=False)
    listeners: list[Callable[[str], None]] = field(default_factory=list)
    progress: list[str] = field(default_factory=list)

    def report(self, text: str) -> None:
        self.progress.append(text)
        for listener in self.listeners:
            listener(text)


class Images:
    def __init__(self, engine: Engine, settings: DockerPluginConfig, pulled_file: Path) -> None:
        self._engine = engine
        self.settings = settings
        self._pulled_file = pulled_file
        self._pulled = self._read_pulled()  # for each image's ID, the names that we gave it
        self._last_used = dict.fromkeys(self._pulled, time.monotonic_ns())
        self._pulls: dict[ImageRequest, _SharedPull] = {}

    async def ensure(self, request: ImageRequest, progress: Callable[[str], None]) -> None:
        """Pull the image, unless the one on the host can be used. Raises `TaskError`.

        Equal requests share a pull, so no task's credentials, right or wrong, decide for another.
        The pull is cancelled when the last of its callers is.
        """
        pull = self._pulls.get(request)
        if pull is None or pull.work.done():
            pull = self._pulls[request] = _SharedPull()
            pull.work = asyncio.create_task(self._ensure(request, pull.report))
        pull.listeners.append(progress)
        try:
            for text in pull.progress:
                progress(text)
            await asyncio.shield(pull.work)
        finally:
            pull.listeners.remove(progress)
            if not pull.listeners:
                pull.work.cancel()
                if self._pulls.get(request) is pull:
                    del self._pulls[request]

    async def _ensure(self, request: ImageRequest, progress: Callable[[str], None]) -> None:
        name = _with_tag(request.name)
        before = await self._engine.call(lambda client: _inspect(client, name))
        if before:
            self.used(before["Id"])
            # "latest" is pulled again, unless it was built here and no registry has it.
            if not (request.force_pull or (name.endswith(":latest") and before["RepoDigests"])):
                return
        progress(f"Downloading image {name}")
        try:
            async with asyncio.timeout(request.timeout / SECOND):
                id = await self._engine.call(lambda client: self._pull(client, name, request))
        except TimeoutError:
            cause = f"it took longer than {format_duration(request.timeout)} (image_pull_timeout)"
        except EngineUnreachable as error:
            limit = format_duration(self.settings.pull_activity_timeout)
            stalled = f"it made no progress for {limit} (pull_activity_timeout)"
            cause = stalled if error.timed_out else str(error)
        except EngineError as error:
            if error.status == 404 and not request.force_pull and self._may_be_built_here(before):
                progress(f"No registry has {name}: using the image on this host")
                return
            cause = error.reason
        except TaskError as error:
            cause = str(error)
        else:
            if not before or before["Id"] != id:
                self._pulled.setdefault(id, set()).add(name)
                self.used(id)
                self._write_pulled()
            return
        if any(words in cause for words in _AUTH_FAILURES):
            cause += "; check the credentials in the task's auth block, or else the agent's"
        raise TaskError(f"Cannot pull {name}: {cause}", retryable=True)

    async def load(self, task_dir: Path, archive: str) -> None:
        """Load an archive from a task's `local` directory. Raises `TaskError`."""

        def load(client: Client) -> None:
            try:
                file = task_files(task_dir).open(f"{task_dir.name}/local/{archive}")
            except OSError as error:
                raise TaskError(f"Cannot load an image from {describe(error)}") from error
            with file:
                for line in client.load_image(file):
                    if failure := _error_of(line):
                        raise TaskError(f"Cannot load an image from {archive}: {failure}")

        await self._engine.call(load)

    def used(self, id: str) -> None:
        if id in self._pulled:
            self._last_used[id] = time.monotonic_ns()

    async def collect(self, delay: int) -> None:
        """Remove our images that no container, ours or not, has used for `delay`."""
        if not self._pulled:
            return
        now = time.monotonic_ns()
        for container in await self._engine.call(lambda client: client.containers(all=True)):
            self.used(container["ImageID"])
        for id in list(self._pulled):
            if id in self._pulled and self._last_used[id] + delay < now:
                await self._remove(id, self._pulled[id].copy())

    def _may_be_built_here(self, image: Json | None) -> bool:
        """containerd's image store, which adds "Descriptor", gives every image a repo digest."""
        return image is not None and "Descriptor" in image and image["Id"] not in self._pulled

    async def _remove(self, id: str, names: set[str]) -> None:
        def remove(client: Client) -> None:
            for name in names:
                if (image := _inspect(client, name)) and image["Id"] == id:
                    client.remove_image(name)
            # Its name may have moved to a newer image. A name that is left is someone else's.
            if (image := _inspect(client, id)) and not image["RepoTags"]:
                client.remove_image(id)

        try:
            await self._engine.call(remove)
        except EngineError as error:
            log.debug("keeping image %s: %s", min(names), error.reason)
        else:
            log.info("removed the unused image %s", ", ".join(sorted(names)))
            self._pulled.pop(id, None)
            self._last_used.pop(id, None)
            self._write_pulled()

    def _pull(self, client: Client, name: str, request: ImageRequest) -> str:
        try:
            credentials = credentials_for(name, request.auth, self.settings.auth)
        except TaskError:
            if not request.auth_soft_fail:
                raise
            credentials = {}
        client.stream_timeout = self.settings.pull_activity_timeout / SECOND
        try:
            lines = client.pull(name, stream=True, decode=True, auth_config=credentials)
        except InvalidRepository as error:
            raise TaskError(str(error)) from error
        for line in lines:  # a pull that fails midway has already answered 200
            if failure := _error_of(line):
                raise TaskError(failure)
        return str(client.inspect_image(name)["Id"])

    def _read_pulled(self) -> dict[str, set[str]]:
        try:
            return msgspec.json.decode(self._pulled_file.read_bytes(), type=dict[str, set[str]])
        except FileNotFoundError:
            return {}
        except (OSError, msgspec.DecodeError) as error:
            log.warning("images pulled earlier will be kept: %s: %s", self._pulled_file, error)
            return {}

    def _write_pulled(self) -> None:
        with suppress(OSError):  # the next change writes it all again
            self._pulled_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._pulled_file, msgspec.json.encode(self._pulled))


def _with_tag(name: str) -> str:
    return name if parse_repository_tag(name)[1] else f"{name}:latest"


def _inspect(client: Client, name: str) -> Json | None:
    try:
        image: Json = client.inspect_image(name)
    except NotFound:
        return None
    return image


def _error_of(line: Json) -> str:
    return str(line.get("errorDetail", {}).get("message") or line.get("error") or "")
