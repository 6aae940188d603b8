"""The entries of a container's log, as the engine sends them with their timestamps."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from trimtab_agent.drivers.docker.frames import STDERR, STDOUT

STREAMS = {STDOUT: "stdout", STDERR: "stderr"}
_PART_BYTES = 16 << 10  # the engine splits longer lines
# Some log drivers give the time in the host's zone.
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d{9})(Z|[+-]\d\d:\d\d) ")


class LogMark(NamedTuple):
    """Identifies an entry. The parts of a long line have the same stamp."""

    stamp: bytes  # in UTC, so that stamps sort as text
    part: int
    stream: int


LogEntry = tuple[LogMark, bytes]


def entries(pieces: Iterable[tuple[int, bytes]]) -> Iterator[LogEntry]:
    """Split the timestamp off each piece of stdout and stderr, and yield its mark and its text."""
    last = {stream: LogMark(b"", 0, stream) for stream in STREAMS}
    for stream, piece in pieces:
        if (previous := last.get(stream)) is None:
            continue
        stamp, text = previous.stamp, piece
        if found := _STAMP.match(piece):
            stamp, text = _in_utc(found[1], found[3]) + found[2] + b"Z", piece[found.end() :]
        part = previous.part + 1 if stamp == previous.stamp else 1
        mark = last[stream] = LogMark(stamp, part, stream)
        yield mark, text


def with_line_ends(reply: Iterable[LogEntry]) -> Iterator[LogEntry]:
    """Put back the newline that the `local` log driver of Docker 20.10 drops from a long line."""
    for mark, text in reply:
        is_last_part = mark.part > 1 and len(text) < _PART_BYTES
        yield mark, text + b"\n" if is_last_part and not text.endswith(b"\n") else text


@lru_cache(maxsize=64)
def _in_utc(second: bytes, zone: bytes) -> bytes:
    time = datetime.fromisoformat((second + zone).decode()).astimezone(UTC)
    return time.replace(tzinfo=None).isoformat().encode()
