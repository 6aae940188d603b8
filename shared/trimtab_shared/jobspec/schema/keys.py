"""The words in which the schema is written."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trimtab_shared.model.base import wire_name


class Kind(Enum):
    """What a key holds, worded for an error message."""

    TEXT = "a string"
    NUMBER = "a whole number"
    FLAG = "true or false"
    DURATION = "a duration in nanoseconds"
    TEXTS = "a list of strings"
    NUMBERS = "a list of whole numbers"
    TEXT_MAP = "a map of strings"
    TEXTS_MAP = "a map of lists of strings"
    FREE = "a map"  # of anything, such as a driver's config
    BLOCK = "an object"
    BLOCKS = "a list of objects"
    BLOCK_MAP = "a map of objects"  # by label


class Key(Struct, frozen=True):
    kind: Kind
    unset: Any = None  # what a document holds when the file leaves the key out
    wire: str = ""
    name: str = ""
    shape: Shape | None = None
    in_file: bool = True
    in_document: bool = True

    def __call__(self, wire: str) -> Key:
        """The same key under a JSON name that does not follow from its HCL name."""
        return replace(self, wire=wire)

    def default(self, value: Any) -> Key:
        return replace(self, unset=value)

    @property
    def optional(self) -> Key:
        """Null when left out, so that zero and false mean themselves."""
        return replace(self, unset=None)

    @property
    def json_only(self) -> Key:
        return replace(self, in_file=False)

    @property
    def hcl_only(self) -> Key:
        """A shorthand, which its block's `finish` rewrites."""
        return replace(self, in_document=False)


class Shape:
    """One type of block. `label` is the JSON key that takes the block's label."""

    def __init__(
        self,
        keys: dict[str, Key],
        *,
        label: str = "",
        finish: Callable[[Any], None] | None = None,
    ) -> None:
        self.label = label
        self.finish = finish
        self.keys = [replace(k, name=n, wire=k.wire or wire_name(n)) for n, k in keys.items()]
        self.by_name = {key.name: key for key in self.keys if key.in_file}
        self.by_wire = {key.wire.lower(): key for key in self.keys if key.in_document}

    def blank(self) -> dict[str, Any]:
        return {key.wire: key.unset for key in self.by_wire.values()}


TEXT = Key(Kind.TEXT, "")
NUMBER = Key(Kind.NUMBER, 0)
FLAG = Key(Kind.FLAG, False)
DURATION = Key(Kind.DURATION, 0)
TEXTS = Key(Kind.TEXTS)
NUMBERS = Key(Kind.NUMBERS)
TEXT_MAP = Key(Kind.TEXT_MAP)
TEXTS_MAP = Key(Kind.TEXTS_MAP)
FREE = Key(Kind.FREE)


def block(shape: Shape) -> Key:
    return Key(Kind.BLOCK, shape=shape)


def blocks(shape: Shape) -> Key:
    return Key(Kind.BLOCKS, shape=shape)


def block_map(shape: Shape) -> Key:
    return Key(Kind.BLOCK_MAP, shape=shape)
