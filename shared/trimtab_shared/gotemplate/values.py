"""Go's values in Python.

Nil is None. A Go string may hold any bytes, so bytes that are not UTF-8 are kept as lone
surrogates.
"""

from collections.abc import Callable, Mapping

Functions = dict[str, Callable[..., object]]


class Map(dict[str, object]):
    """A map with typed elements. Looking up a missing key gives `zero`."""

    def __init__(self, items: Mapping[str, object], zero: object) -> None:
        super().__init__(items)
        self.zero = zero


class Stringer:
    """A struct that is printed, and encoded, as its `str`."""

    def String(self) -> str:
        return str(self)


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
