"""How the engine sends two streams over one connection."""

import struct
from collections.abc import Iterable, Iterator

STDOUT, STDERR = 1, 2
_HEADER = struct.Struct(">BxxxL")  # the stream, and the length of what follows


def frames(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    waiting = bytearray()
    for chunk in chunks:
        waiting += chunk
        while len(waiting) >= _HEADER.size:
            stream, length = _HEADER.unpack_from(waiting)
            if len(waiting) < (end := _HEADER.size + length):
                break
            yield stream, bytes(waiting[_HEADER.size : end])
            del waiting[:end]
