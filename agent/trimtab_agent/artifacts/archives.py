"""Unpacking of archives, within the configured limits on size and number of files."""

import bz2
import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.source import ArtifactSource
from trimtab_agent.confine import Confined
from trimtab_agent.files.entries import Entry, put, tar_entries
from trimtab_agent.files.threads import Checkpoint
from trimtab_shared.config.client import ArtifactConfig

_ZIP_INDEX_BYTES = 32 << 20
_DAMAGED_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    ValueError,
)


class _Format(NamedTuple):
    open: Callable[[Path], io.BufferedIOBase]
    is_tar: bool


# By file extension, longest first. Zip is handled separately: it cannot be read in one pass.
_FORMATS = {
    "tar.bz2": _Format(bz2.BZ2File, True),
    "tar.gz": _Format(gzip.GzipFile, True),
    "tar.xz": _Format(lzma.LZMAFile, True),
    "tbz2": _Format(bz2.BZ2File, True),
    "tgz": _Format(gzip.GzipFile, True),
    "txz": _Format(lzma.LZMAFile, True),
    "tar": _Format(lambda path: path.open("rb"), True),
    "bz2": _Format(bz2.BZ2File, False),
    "gz": _Format(gzip.GzipFile, False),
    "xz": _Format(lzma.LZMAFile, False),
}
_EXTENSIONS = (*_FORMATS, "zip")


def archive_format(source: ArtifactSource) -> str:
    """The format in which to unpack a download, or "" to leave it as it is."""
    chosen = source.options.get("archive", "").lower()
    if chosen in ("false", "f", "0"):
        return ""
    if chosen in ("", "true", "t", "1"):
        extensions = (*_EXTENSIONS, "zst", "tzst")
        chosen = next((e for e in extensions if source.file_name.endswith(f".{e}")), "")
    if chosen and chosen not in _EXTENSIONS:
        raise ArtifactError(
            f"{chosen} archives cannot be unpacked: use one of {', '.join(_EXTENSIONS)}, "
            "or set the option archive = false"
        )
    return chosen


def unpack(
    archive: Path,
    extension: str,
    name: str,
    files: Confined,
    limits: ArtifactConfig,
    checkpoint: Checkpoint,
) -> None:
    """Unpack `archive` into `files`. Raises `ArtifactError`, or `OSError` if the disk fails.

    `name` is the output's name for formats such as gz, which hold one file without a name.
    """
    max_bytes, max_files = limits.decompression_size_limit, limits.decompression_file_count_limit
    size = 0

    def on_data(more: int) -> None:
        nonlocal size
        checkpoint()
        size += more
        if 0 < max_bytes < size:
            raise ArtifactError(
                f"it unpacks to more than {max_bytes} bytes (decompression_size_limit)"
            )

    try:
        for count, entry in enumerate(_entries(archive, extension, name), start=1):
            checkpoint()
            if 0 < max_files < count:
                raise ArtifactError(
                    f"it holds more than {max_files} files (decompression_file_count_limit)"
                )
            # Neither the archive's owners nor its set-user-ID bits mean anything on this host.
            put(replace(entry, owner=None, mode=entry.mode & 0o777), files, on_data)
    except (*_DAMAGED_ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # a disk error: gzip and bz2 report a damaged archive without an errno
        raise ArtifactError(f"it is not a valid {extension} archive: {error}") from error


def _entries(archive: Path, extension: str, name: str) -> Iterator[Entry]:
    if extension == "zip":
        yield from _zip_entries(archive)
        return
    with _FORMATS[extension].open(archive) as content:
        if _FORMATS[extension].is_tar:
            yield from tar_entries(content.read)
            content.read(1 << 20)  # the compression's own checksum comes after the padding
        else:
            yield Entry(name, "file", read=content.read)


class _ZipSource(io.FileIO):
    """Limits the size of one read, since zipfile reads the whole index at once, however large."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > _ZIP_INDEX_BYTES:
            raise ArtifactError(f"the zip archive's index is over {_ZIP_INDEX_BYTES} bytes")
        return super().read(size)


def _zip_entries(path: Path) -> Iterator[Entry]:
    with _ZipSource(path) as source, zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            mode = member.external_attr >> 16  # 0 when it was made on Windows
            if member.filename.endswith("/"):
                yield Entry(member.filename, "directory", stat.S_IMODE(mode) or 0o755)
                continue
            # Only these two methods are accepted, as zipfile's memory is unbounded with the others.
            plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not plain or member.flag_bits & 1:
                raise ArtifactError(f"{member.filename} is encrypted, or packed without deflate")
            with archive.open(member) as content:
                if stat.S_ISLNK(mode):
                    yield Entry(member.filename, "link", target=content.read(4096).decode())
                else:
                    permissions = stat.S_IMODE(mode) or 0o644
                    yield Entry(member.filename, "file", permissions, read=content.read)
