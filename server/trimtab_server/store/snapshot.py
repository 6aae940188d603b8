"""A snapshot: every row of a store, in a file that any store can take.

It is a tar.gz of `meta.json`, `state.bin` and `SHA256SUMS`. That is the envelope that Nomad's
command line checks when it saves one; what is inside is our own.
"""

import gzip
import io
import struct
import tarfile
import zlib
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec

from trimtab_server.store.base import Row, StoreError
from trimtab_server.store.migrations import check_version, migrate

MAX_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 1 << 30

_META, _STATE, _SUMS = "meta.json", "state.bin", "SHA256SUMS"
_PIECE_BYTES = 1 << 20
_ARRAY_HEADER, _ARRAY_32 = struct.Struct("!BI"), 0xDD


class Meta(msgspec.Struct, frozen=True, kw_only=True, rename="pascal"):
    """A stored format."""

    format: int  # the version of the rows, and of everything else but this key
    release: str  # of the trimtab that wrote it
    cluster: str
    index: int
    create_time: int
    records: dict[str, int]  # how many of each kind


class _Versioned(msgspec.Struct, rename="pascal"):
    format: int = 0


class Snapshot(NamedTuple):
    meta: Meta
    rows: list[Row]


def pack(meta: Meta, rows: Iterable[Row]) -> bytes:
    files = {_META: msgspec.json.encode(meta), _STATE: _encode_rows(rows)}
    files[_SUMS] = _sums(files)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def unpack(packed: bytes, source: str = "The snapshot") -> Snapshot:
    """Returns the snapshot, in the newest format. Raises StoreError, which names `source`."""
    try:
        files = _files(_inflate(packed, source))
        if files.keys() != {_META, _STATE, _SUMS}:
            raise ValueError(f"it should hold just {_META}, {_STATE} and {_SUMS}")
        if sorted(files.pop(_SUMS).splitlines()) != sorted(_sums(files).splitlines()):
            raise ValueError("it does not match its checksums")
        version = msgspec.json.decode(files[_META], type=_Versioned).format
        if version < 1:
            raise StoreError(f"{source} is not trimtab's. One of Nomad's cannot be restored.")
        check_version(version, source)
        meta = msgspec.json.decode(files[_META], type=Meta)
        rows = msgspec.msgpack.decode(files[_STATE], type=list[Row])
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError) as error:
        raise StoreError(f"{source} is damaged, or is no snapshot: {error}.") from error
    return Snapshot(meta, migrate(rows, version))


def _encode_rows(rows: Iterable[Row]) -> bytes:
    """Encodes a MessagePack array row by row: one call for all would block every other thread."""
    encoded, count = io.BytesIO(), 0
    encoded.seek(_ARRAY_HEADER.size)
    for row in rows:
        encoded.write(msgspec.msgpack.encode(row))
        count += 1
    encoded.seek(0)
    encoded.write(_ARRAY_HEADER.pack(_ARRAY_32, count))
    return encoded.getvalue()


def _inflate(packed: bytes, source: str) -> io.BytesIO:
    plain = io.BytesIO()
    with gzip.open(io.BytesIO(packed)) as file:
        while piece := file.read(_PIECE_BYTES):
            if plain.tell() + len(piece) > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES >> 20
                raise StoreError(f"{source} unpacks to more than the limit of {limit} MiB.")
            plain.write(piece)
    plain.seek(0)
    return plain


def _files(plain: io.BytesIO) -> dict[str, bytes]:
    with tarfile.open(fileobj=plain, mode="r:") as archive:
        entries = [entry for _ in range(4) if (entry := archive.next())]  # one more than is right
        return {
            entry.name: file.read()
            for entry in entries
            if entry.type == tarfile.REGTYPE
            and not entry.issparse()
            and (file := archive.extractfile(entry))
        }


def _sums(files: dict[str, bytes]) -> bytes:
    lines = (f"{sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    return "".join(lines).encode()
