"""Taking the names out of a `docker save` archive, since loading it would move the host's tags."""

import posixpath
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from trimtab_agent.drivers.docker.image_access import full_name

_MANIFEST = "manifest.json"
# Every file in which one of the engine's image stores looks for names.
_INDEXES = (_MANIFEST, "repositories", "index.json", "oci-layout")
_PIECE_BYTES = 1 << 20


class _ArchivedImage(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def without_names(file: BinaryIO, image: str) -> Iterator[bytes]:
    """Yield a tar stream that loads only `image`, without any tag.

    Raises `ValueError`, or what `tarfile` and its decompressors raise.
    """
    manifest = b""
    with tarfile.open(fileobj=file, mode="r|*", bufsize=_PIECE_BYTES) as archive:
        for member in archive:
            name = posixpath.normpath(member.name).lstrip("/")
            content = archive.extractfile(member) if member.isreg() else None
            if name == _MANIFEST and content:
                manifest = content.read(_PIECE_BYTES)
            if name in _INDEXES:
                continue
            # Write a new header, so that the engine cannot parse the entry differently from us.
            header = tarfile.TarInfo(name or ".")
            if content:
                header.size = member.size
                yield header.tobuf()
                while piece := content.read(_PIECE_BYTES):
                    yield piece
                yield from _padding(member.size)
            elif member.isdir() or member.issym() or member.islnk():
                header.type, header.linkname, header.mode = member.type, member.linkname, 0o755
                yield header.tobuf()
    # The manifest comes last, so that it replaces whatever a link may have put in its place.
    chosen = msgspec.json.encode([msgspec.structs.replace(_find(manifest, image), repo_tags=None)])
    header = tarfile.TarInfo(_MANIFEST)
    header.size = len(chosen)
    yield header.tobuf() + chosen
    yield from _padding(len(chosen))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _padding(size: int) -> Iterator[bytes]:
    if missing := -size % tarfile.BLOCKSIZE:
        yield bytes(missing)


def _find(manifest: bytes, image: str) -> _ArchivedImage:
    if not manifest:
        raise ValueError(f"it has no {_MANIFEST}; make it with `docker save`")
    entries = msgspec.json.decode(manifest, type=list[_ArchivedImage])
    for entry in entries:
        id = posixpath.basename(entry.config).removesuffix(".json")
        named = full_name(image) in map(full_name, entry.repo_tags or ())
        if named or image.removeprefix("sha256:") in (id, id[:12]):
            return entry
    held = ", ".join(tag for entry in entries for tag in entry.repo_tags or ()) or "no named image"
    raise ValueError(f"it holds {held}, and not {image}")
