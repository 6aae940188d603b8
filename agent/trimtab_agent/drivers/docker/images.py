"""Getting images, and removing those that we pulled once nothing uses them."""

import asyncio
import logging
import lzma
import tarfile
import time
import zlib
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
from trimtab_agent.drivers.docker.image_access import (
    ANYONE,
    ImageAccess,
    UnfinishedPull,
    full_name,
    has_login,
)
from trimtab_agent.drivers.docker.image_archive import without_names
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.directories import write_private
from trimtab_shared.durations import format_duration
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.drivers.docker import RegistryAuth

log = logging.getLogger(__name__)

# The engine passes a registry's 401 and 403 on as a 500, so only its message shows them.
_AUTH_FAILURES = ("unauthorized", "Unauthorized", "access denied", "denied:", "basic auth")
_BAD_ARCHIVE = (ValueError, EOFError, tarfile.TarError, zlib.error, lzma.LZMAError)
_LOADED = "Loaded image ID: "


@dataclass(frozen=True, slots=True)
class ImageRequest:
    name: str
    timeout: int
    force_pull: bool = False
    auth: RegistryAuth | None = None
    auth_soft_fail: bool = False
    from_operator: bool = False  # named in the agent's config, and so not subject to a job's rights


@dataclass(slots=True)
class _SharedPull:
    """One look-up and pull, for all the tasks that make the same request meanwhile."""

    work: asyncio.Task[str] = field(init=False)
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
        self._access = ImageAccess(pulled_file.with_name("image-access.json"), self._pulled)
        self._pulls: dict[ImageRequest, _SharedPull] = {}

    async def ensure(
        self, request: ImageRequest, progress: Callable[[str], None], job: str = "", alloc: str = ""
    ) -> str:
        """Return the image's ID, or raise `TaskError`.

        The image is pulled unless the host has a current one that `job` may use.

        A job keeps its right to an image, so a restart with a new password needs no registry.
        """
        name = _with_tag(request.name)
        if has_login(request.auth) or (alloc and self._access.has_grants(alloc)):
            image = await self._engine.call(lambda client: _inspect(client, name))
            users = (job, alloc)
            if (
                image
                and self._access.allows(image, name, users)
                and self.is_current(image, request)
            ):
                self.used(image["Id"])
                return str(image["Id"])
        id = await self._share(request, progress)
        if job and has_login(request.auth) and self._access.grant(id, job):
            self._write_pulled()
        return id

    async def _share(self, request: ImageRequest, progress: Callable[[str], None]) -> str:
        """Join or start the pull for a request, and return the image's ID.

        Only equal requests share a pull, so one task's credentials never decide whether another's
        pull succeeds.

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
            return await asyncio.shield(pull.work)
        finally:
            pull.listeners.remove(progress)
            if not pull.listeners:
                pull.work.cancel()
                if self._pulls.get(request) is pull:
                    del self._pulls[request]

    async def _ensure(self, request: ImageRequest, progress: Callable[[str], None]) -> str:
        name = _with_tag(request.name)
        user = await asyncio.to_thread(self._access.user_of, request.auth)
        before = await self._engine.call(lambda client: _inspect(client, name))
        allowed = before and (request.from_operator or self._access.allows(before, name, [user]))
        usable = before if allowed else None
        if usable:
            self.used(usable["Id"])
            if self.is_current(usable, request):
                return str(usable["Id"])
        progress(f"Downloading image {name}")
        pull = UnfinishedPull(full_name(name), user, usable["Id"] if usable else "")
        public = await self._begin_private(pull) if user != ANYONE else None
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
            self._end_private(pull)
            missing = error.status == 404 and not request.force_pull
            if missing and usable and self._may_be_built_here(usable):
                progress(f"No registry has {name}: using the image on this host")
                return str(usable["Id"])
            cause = error.reason
        except TaskError as error:
            self._end_private(pull)
            cause = str(error)
        else:
            if public is not None and id not in public:
                self._access.restrict(id, [name])
            self._access.grant(id, user)
            self._access.end(pull)
            if not before or before["Id"] != id:
                self._pulled.setdefault(id, set()).add(name)
            self.used(id)
            self._write_pulled()
            return id
        if any(words in cause for words in _AUTH_FAILURES):
            cause += "; check the credentials in the task's auth block, or else the agent's"
        raise TaskError(f"Cannot pull {name}: {cause}", retryable=True)

    async def _begin_private(self, pull: UnfinishedPull) -> set[str]:
        """Record a pull with a task's credentials. Return the image IDs that any job may run."""
        public = await self._public_images()
        self._access.begin(pull)
        try:
            self._access.save()
        except OSError as error:
            self._access.end(pull)
            message = f"Cannot record the pull of {pull.name}: {describe(error)}"
            raise TaskError(message, retryable=True) from error
        return public

    def _end_private(self, pull: UnfinishedPull) -> None:
        if pull.user != ANYONE:
            self._access.end(pull)
            self._write_pulled()

    async def _public_images(self) -> set[str]:
        held = await self._engine.call(lambda client: client.images())
        return {image["Id"] for image in held if self._access.allows(image, image["Id"])}

    async def load(self, task_dir: Path, archive: str, name: str) -> str:
        """Load an archive from a task's `local`, and return the image's ID. Raises `TaskError`.

        The image is not tagged, since its name may belong to another job's image on this host.
        """

        def load(client: Client) -> str:
            try:
                file = task_files(task_dir).open(f"{task_dir.name}/local/{archive}")
            except OSError as error:
                raise TaskError(f"Cannot load an image from {describe(error)}") from error
            with file:
                try:
                    lines = list(client.load_image(without_names(file, name)))
                except _BAD_ARCHIVE as error:
                    client.abort()
                    raise TaskError(f"Cannot load an image from {archive}: {error}") from error
            for line in lines:
                if failure := _error_of(line):
                    raise TaskError(f"Cannot load an image from {archive}: {failure}")
                if (text := line.get("stream", "")).startswith(_LOADED):
                    return str(text.removeprefix(_LOADED).strip())
            raise TaskError(f"Cannot load an image from {archive}: Docker found none in it")

        public = await self._public_images()
        id = await self._engine.call(load)
        if id not in public:
            self._access.restrict(id)
            self._pulled.setdefault(id, set())
            self._write_pulled()
        self.used(id)
        return id

    def adopted(self, id: str, alloc: str) -> None:
        """Let an allocation run the image of its existing container, so that it can restart."""
        if self._access.grant(id, alloc):
            self._write_pulled()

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

    def is_current(self, image: Json, request: ImageRequest) -> bool:
        """Whether the image on the host can be used without a pull.

        The tag "latest" is pulled again, unless it was built here and no registry has it.
        """
        moves = _with_tag(request.name).endswith(":latest") and image["RepoDigests"]
        return not (request.force_pull or moves)

    def try_credentials(self, client: Client, name: str, credentials: Json) -> None:
        """Ask the registry, if the engine would answer a pull from its cache."""
        if _has_manifest(client, name):
            client.inspect_distribution(name, credentials)

    def _may_be_built_here(self, image: Json) -> bool:
        """Whether an image may have been built on this host, although it has a repo digest.

        containerd's image store gives every image a repo digest. Its images have a "Descriptor".
        """
        return "Descriptor" in image and image["Id"] not in self._pulled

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
            log.debug("keeping image %s: %s", min(names, default=id), error.reason)
        else:
            log.info("removed the unused image %s", ", ".join(sorted(names)) or id)
            self._pulled.pop(id, None)
            self._last_used.pop(id, None)
            self._access.forget(id)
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
            self.try_credentials(client, name, credentials)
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
            self._access.save()
            write_private(self._pulled_file, msgspec.json.encode(self._pulled))


def reference_to(client: Client, id: str, name: str) -> str:
    """Return `name` if it still refers to the image `id`, and otherwise the ID.

    The name is preferred because `docker ps` then shows it.
    """
    image = _inspect(client, name)
    return name if image and image["Id"] == id else id


def _has_manifest(client: Client, name: str) -> bool:
    """Whether `name` has the digest of an image on the host, from whichever repository."""
    digest = name.partition("@")[2]
    images = client.images() if digest else ()
    return any(each.endswith(digest) for image in images for each in image["RepoDigests"] or ())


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
