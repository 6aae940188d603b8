"""Decodes the log and file streams of a task, and writes them to standard output."""

import base64
import codecs
import json
import queue
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from trimtab_cli.output import styled

# The only control sequences that a log may send to a terminal: colours and line endings.
_ALLOWED_SEQUENCE = re.compile(r"(\x1b\[[0-9;]{0,64}m|\r\n)")
_INCOMPLETE_SEQUENCE = re.compile(r"(\x1b(\[[0-9;]{0,64})?|\r)\Z")
_GUESSED_LINE_BYTES = 256
_OVERLAP_BYTES = 256 << 10


class LogPosition(NamedTuple):
    """A position in a log, which is stored as a series of numbered files."""

    file: int
    offset: int


class Frame(NamedTuple):
    file: str
    offset: int  # just past the data
    data: bytes

    @property
    def start(self) -> LogPosition:
        return LogPosition(self.end.file, self.offset - len(self.data))

    @property
    def end(self) -> LogPosition:
        return LogPosition(int(self.file.rpartition(".")[2]), self.offset)


_Stream = tuple[Iterable[bytes], BinaryIO]


def write_streams(*streams: _Stream, later: Iterable[_Stream] = ()) -> None:
    """Write each stream's chunks as they arrive: unchanged to a pipe, escaped to a terminal.

    `later` gives more streams, and may wait between them.

    Only the calling thread writes. If another thread held an output's lock at Ctrl-C, the process
    could not exit cleanly.
    """
    arrivals: queue.Queue[tuple[bytes, BinaryIO] | Exception | None] = queue.Queue(maxsize=16)

    def read(chunks: Iterable[bytes], out: BinaryIO) -> None:
        try:
            for chunk in escape_for_terminal(chunks) if out.isatty() else chunks:
                arrivals.put((chunk, out))
        except Exception as error:
            arrivals.put(error)

    def read_all() -> None:
        readers = []
        try:
            for stream in chain(streams, later):
                readers.append(threading.Thread(target=read, args=stream, daemon=True))
                readers[-1].start()
        except Exception as error:
            arrivals.put(error)
        for reader in readers:
            reader.join()
        arrivals.put(None)

    threading.Thread(target=read_all, daemon=True).start()
    while (arrival := arrivals.get()) is not None:
        if isinstance(arrival, Exception):
            raise arrival
        chunk, out = arrival
        out.write(chunk)
        out.flush()


def escape_for_terminal(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Keep colour sequences, and turn every other control sequence into visible text."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    held = ""
    coloured = False
    for chunk in chunks:
        text = held + decoder.decode(chunk)
        cut = unfinished.start() if (unfinished := _INCOMPLETE_SEQUENCE.search(text)) else len(text)
        pieces, held = _ALLOWED_SEQUENCE.split(text[:cut]), text[cut:]
        coloured = coloured or any(piece != "\r\n" for piece in pieces[1::2])
        pieces[::2] = [styled(piece).text for piece in pieces[::2]]
        yield "".join(pieces).encode()
    yield (styled(held + decoder.decode(b"", True)).text + "\x1b[0m" * coloured).encode()


def frames(chunks: Iterable[bytes]) -> Iterator[Frame]:
    """Parse a stream of concatenated JSON frames, and yield those that carry data."""
    decoder = json.JSONDecoder()
    text = ""
    for piece in codecs.iterdecode(chunks, "utf-8"):
        text += piece
        while text := text.lstrip():
            try:
                frame, end = decoder.raw_decode(text)
            except json.JSONDecodeError:
                break
            text = text[end:]
            if frame.get("Data"):
                yield Frame(frame["File"], frame["Offset"], base64.b64decode(frame["Data"]))


def log_after(
    position: LogPosition, follow: Callable[[str, int], Iterable[Frame]]
) -> Iterator[bytes]:
    """Yield the log's bytes after `position`. `follow` takes an origin and an offset.

    The API takes offsets from the log's start or its end, and both move as the log grows and
    rotates. So this starts reading before `position`, and skips the overlap.
    """
    stream = iter(follow("end", _OVERLAP_BYTES))
    first = list(islice(stream, 1))
    if first and first[0].start > position:
        first, stream = [], iter(follow("start", 0))
    for frame in chain(first, stream):
        if frame.start >= position:
            yield frame.data
        elif frame.end > position:
            yield frame.data[position.offset - frame.start.offset :]


def last_lines(read_end: Callable[[int], bytes], lines: int) -> bytes:
    """The last `lines` lines of a text whose last N bytes `read_end(N)` gives."""
    if lines == 0:
        return b""
    wanted = lines * _GUESSED_LINE_BYTES
    while True:
        data = read_end(wanted)
        start = len(data) - data.endswith(b"\n")
        for _ in range(lines):
            start = data.rfind(b"\n", 0, start)
            if start < 0:
                break
        if start >= 0 or len(data) < wanted:
            return data[start + 1 :]
        wanted *= 4
