"""Fetching one artifact: download, verify and unpack it in a staging directory, then install it."""

import asyncio
import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from trimtab_agent.artifacts.archives import archive_format, unpack
from trimtab_agent.artifacts.checksums import Checksum, find_checksum, parse_checksum
from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.git import clone
from trimtab_agent.artifacts.http import Download
from trimtab_agent.artifacts.install import ArtifactDestination, install
from trimtab_agent.artifacts.s3 import Bucket, find_keys
from trimtab_agent.artifacts.source import ArtifactSource, parse_source
from trimtab_agent.confine import Confined, Owner, describe, task_files, task_path
from trimtab_agent.files.threads import in_thread
from trimtab_agent.host_mounts import mount_tmpfs, unmount_below
from trimtab_agent.memory_dirs import STAGING, links_to_memory, memory_dir
from trimtab_shared.config.client import ArtifactConfig, CloudConfig
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import Artifact

_CHECKSUM_FILE_BYTES = 1 << 20
_STAGING_EXTRA_MB = 64  # for a repository's history, or the unused part of an archive
_TRANSIENT_ERRNOS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
)


async def fetch(
    artifact: Artifact,
    task_dir: Path,
    alloc_dir: Path,
    interpolate: Callable[[str], str],
    limits: ArtifactConfig,
    owner: Owner | None = None,
    aws: CloudConfig | None = None,
) -> None:
    """Put an artifact in its destination, or raise `ArtifactError`.

    `owner` is the task's user, who gets the files if the artifact asks for `chown`. Nothing reaches
    the destination before all of it has arrived and passed its checks. With `aws`, S3 may be
    read with the instance's role.
    """
    options = {name: interpolate(value) for name, value in artifact.options.items()}
    headers = {name: interpolate(value) for name, value in artifact.headers.items()}
    source = parse_source(interpolate(artifact.source), options)
    destination = ArtifactDestination(
        task_files(task_dir),
        task_path(artifact.destination or "local/", task_dir, interpolate),
        is_file=artifact.mode == "file",
        owner=owner if artifact.chown else None,
    )
    if source.getter == "git" and destination.is_file and not source.subdirectory:
        repository, _, name = source.url.rpartition("/")
        source = replace(source, url=repository, subdirectory=name)
    try:
        files, memory_mb = _staging_place(alloc_dir, destination.path, task_dir / "secrets")
        async with _staging(files, task_dir.name, memory_mb) as tree:
            if source.getter == "git":
                async with _time_limit(limits.git_timeout, "git_timeout"):
                    size = limits.decompression_size_limit
                    await clone(source, headers, artifact.insecure, tree, size)
            elif source.getter == "s3":
                size = limits.http_max_size
                download = Download(source, headers, artifact.insecure, size, "http_max_size")
                async with _time_limit(limits.s3_timeout, "s3_timeout"):
                    bucket = Bucket(download, await find_keys(source, aws))
                    await _get_from_bucket(bucket, artifact.mode, tree, limits)
            else:
                size = limits.http_max_size
                download = Download(source, headers, artifact.insecure, size, "http_max_size")
                async with _time_limit(limits.http_read_timeout, "http_read_timeout"):
                    await _get(download, artifact.mode, tree, limits)
            await in_thread(lambda check: install(tree, source.subdirectory, destination, check))
    except ArtifactError as error:
        raise ArtifactError(f"{source.url}: {error}", retryable=error.retryable) from None
    except OSError as error:
        message = f"{source.url}: {describe(error)}".encode(errors="replace").decode()
        raise ArtifactError(message, retryable=error.errno in _TRANSIENT_ERRNOS) from None


def _staging_place(alloc_dir: Path, destination: str, secrets_dir: Path) -> tuple[Confined, int]:
    """Return where to stage an artifact, and the size in MB of a tmpfs to mount there, or 0.

    An artifact whose destination is in `secrets` must never be written to disk.
    """
    real = Path(os.path.realpath(alloc_dir / destination))
    inside = real.is_relative_to(os.path.realpath(secrets_dir))
    if inside and links_to_memory(secrets_dir):
        return Confined(memory_dir(secrets_dir).with_name(STAGING)), 0
    if not (inside and secrets_dir.is_mount()):
        return Confined(alloc_dir), 0
    # Twice the size, to hold both the archive and its unpacked files.
    return Confined(alloc_dir), 2 * (shutil.disk_usage(secrets_dir).total >> 20) + _STAGING_EXTRA_MB


@asynccontextmanager
async def _staging(files: Confined, task: str, memory_mb: int) -> AsyncIterator[Path]:
    """Yield an empty directory that the task cannot reach, and delete it afterwards.

    Its parent is private too, and takes temporary files such as the downloaded archive.
    """
    name, private = f"artifact-{secrets.token_hex(4)}", files.root / task / "private"
    # A task with credentials has `private` in memory, where a large artifact would not fit. Its
    # artifacts are staged in a directory of a task's form, which is closed in the same way.
    stand_in = f".{name}" if private.is_mount() or links_to_memory(private) else ""
    staging = f"{stand_in or task}/private/{name}"
    files.make_directory(f"{stand_in or task}/private", 0o700)
    files.make_directory(staging, 0o700)
    try:
        files.make_directory(f"{staging}/work")
        if memory_mb:
            mount_tmpfs(files.root / staging / "work", memory_mb)
        files.make_directory(f"{staging}/work/tree")
        yield files.root / staging / "work/tree"
    finally:
        if memory_mb:
            unmount_below(files.root / staging)
        await in_thread(lambda _: files.remove(stand_in or staging))


@asynccontextmanager
async def _time_limit(duration: int, name: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(duration / SECOND or None):
            yield
    except TimeoutError:
        message = f"it took longer than {duration / SECOND:g}s ({name})"
        raise ArtifactError(message, retryable=True) from None


async def _get(download: Download, mode: str, tree: Path, limits: ArtifactConfig) -> None:
    extension = archive_format(download.source)
    name = download.source.options.get("filename") or download.source.file_name
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        if mode != "file" and not extension:
            raise ArtifactError('the URL names no file: set mode = "file", or the option filename')
        name = "artifact"
    if mode == "dir" and not extension:
        raise ArtifactError('mode "dir" needs an archive or a git repository')

    expected = await _expected_checksum(download)
    digest = hashlib.new(expected.algorithm, usedforsecurity=False) if expected else None
    path = tree.parent / "archive" if extension else tree / name
    with Confined(path.parent).create(path.name) as file:
        async with download.pieces() as pieces:
            async for piece in pieces:
                await asyncio.to_thread(file.write, piece)
                if digest:
                    digest.update(piece)
    if expected and digest and digest.hexdigest() != expected.digits:
        raise ArtifactError(
            f"its {expected.algorithm} checksum is {digest.hexdigest()}, not {expected.digits}",
            retryable=True,  # a mirror may still have the previous file
        )
    if extension:
        name = name.removesuffix(f".{extension}")
        await in_thread(lambda check: unpack(path, extension, name, Confined(tree), limits, check))


async def _get_from_bucket(bucket: Bucket, mode: str, tree: Path, limits: ArtifactConfig) -> None:
    """Get the object that the source names or, if there is none, the objects under that prefix."""
    source = bucket.download.source
    is_archive = bool(archive_format(source))
    if bucket.key[-1:] not in ("", "/") and (mode != "dir" or is_archive):
        try:
            await _get(bucket.object(bucket.key), mode, tree, limits)
            return
        except ArtifactError as error:
            if error.status != 404 or mode == "file" or is_archive:
                raise
    prefix, count, size = f"{bucket.key.rstrip('/')}/".lstrip("/"), 0, 0
    async for key in bucket.keys_under(prefix):
        if key.endswith("/"):  # a console's marker of a folder
            continue
        if source.options.keys() & {"checksum", "version"}:
            raise ArtifactError("the options checksum and version need one object, not a prefix")
        if 0 < limits.decompression_file_count_limit < (count := count + 1):
            raise ArtifactError("it has more objects than decompression_file_count_limit")
        with Confined(tree).create(key.removeprefix(prefix)) as file:
            async with bucket.object(key).pieces() as pieces:
                async for piece in pieces:
                    if 0 < limits.http_max_size < (size := size + len(piece)):
                        raise ArtifactError("its objects add up to more than http_max_size")
                    await asyncio.to_thread(file.write, piece)
    if not count:
        raise ArtifactError("there is no such object, and none under that prefix", retryable=True)


async def _expected_checksum(download: Download) -> Checksum | None:
    written = download.source.options.get("checksum", "")
    if not written.startswith("file:"):
        return parse_checksum(written) if written else None
    try:
        source = parse_source(written.removeprefix("file:"), {})
        if source.getter != "http":
            raise ArtifactError("it must come over http(s)")
        headers = {}
        if _origin(source) == _origin(download.source):  # no other host gets the credentials
            source = replace(source, login=source.login or download.source.login)
            headers = dict(download.headers)
        listing = Download(source, headers, download.insecure, _CHECKSUM_FILE_BYTES, "the limit")
        async with listing.pieces() as pieces:
            text = b"".join([piece async for piece in pieces]).decode(errors="replace")
    except ArtifactError as error:
        raise ArtifactError(f"its checksum file: {error}", retryable=error.retryable) from None
    return find_checksum(text, download.source.file_name)


def _origin(source: ArtifactSource) -> tuple[str, str]:
    return urlsplit(source.url)[:2]
