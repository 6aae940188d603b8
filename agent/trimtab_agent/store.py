"""The agent's records: a file for each allocation, so that damage affects only one.

A file is replaced whole, which survives a crash of the agent. It is synced only before batch work
starts, since that must not be repeated even if a power cut comes before the server hears of it.
"""

import asyncio
import logging
import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.confine import describe
from trimtab_agent.core.records import AllocRecord, UnreadableAlloc

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_SET_ASIDE = ".unreadable"  # the suffix of an unreadable record once a new one takes its place


class _Envelope(msgspec.Struct, frozen=True):
    version: int
    checksum: int
    record: bytes


class FileStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._failing = False
        self._unreadable: set[str] = set()

    def load(self) -> list[AllocRecord | UnreadableAlloc]:
        """Read every record, and return an `UnreadableAlloc` for each that cannot be read.

        Its file is kept: the error may be temporary, or a newer release may be able to read it.
        """
        records: list[AllocRecord | UnreadableAlloc] = []
        for path in sorted(self._directory.glob("*.record")):
            try:
                records.append(_decode(path.read_bytes()))
            except (OSError, ValueError) as error:
                log.warning("cannot read %s; it and its files are kept: %s", path, error)
                records.append(UnreadableAlloc(path.stem))
                self._unreadable.add(path.stem)
        return records

    def save(self, record: AllocRecord) -> None:
        encoded = msgspec.msgpack.encode(record)
        content = msgspec.msgpack.encode(_Envelope(FORMAT_VERSION, zlib.crc32(encoded), encoded))
        temporary = self._directory / "draft"
        try:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            with open(
                temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.write(content)
            path = self._path(record.spec.id)
            if record.spec.id in self._unreadable:
                with suppress(FileNotFoundError):
                    path.replace(path.with_suffix(_SET_ASIDE))
                self._unreadable.remove(record.spec.id)
            temporary.replace(path)
        except OSError as error:
            if not self._failing:
                log.error("cannot save the agent's state; tasks run on: %s", describe(error))
            self._failing = True
        else:
            self._failing = False

    async def sync(self, alloc: str) -> None:
        try:
            # The parent too, since `save` may have just made the directory.
            paths = (self._path(alloc), self._directory, self._directory.parent)
            await asyncio.to_thread(_fsync, *paths)
        except OSError as error:
            log.error("cannot sync the record of allocation %s: %s", alloc, describe(error))

    def delete(self, alloc: str) -> None:
        for path in (self._path(alloc), self._path(alloc).with_suffix(_SET_ASIDE)):
            with suppress(OSError):
                path.unlink()

    def _path(self, alloc: str) -> Path:
        return self._directory / f"{alloc}.record"


def _fsync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _decode(content: bytes) -> AllocRecord:
    envelope = msgspec.msgpack.decode(content, type=_Envelope)
    if envelope.version > FORMAT_VERSION:
        raise ValueError(f"its format, {envelope.version}, is from a newer release")
    if zlib.crc32(envelope.record) != envelope.checksum:
        raise ValueError("its checksum is wrong")
    record = msgspec.msgpack.decode(envelope.record, type=AllocRecord)
    _ = record.spec.reservation  # raises if the job cannot be decoded
    return record
