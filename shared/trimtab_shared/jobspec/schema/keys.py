"""The types and helpers with which the schema is declared."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trimtab_shared.model.base import wire_name


class ValueKind(Enum):
    """What a key holds. Each value is the wording that error messages use."""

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


class SchemaKey(Struct, frozen=True):
    kind: ValueKind
    unset: Any = None  # what a document holds when the file leaves the key out
    wire: str = ""  # its name in JSON
    name: str = ""  # its name in HCL
    shape: BlockSchema | None = None  # the schema of the block, if the key holds blocks
    in_file: bool = True  # whether HCL may set it
    in_document: bool = True  # whether the JSON form has it

    def __call__(self, wire: str) -> SchemaKey:
        """The same key under a JSON name that does not follow from its HCL name."""
        return replace(self, wire=wire)

    def default(self, value: Any) -> SchemaKey:
        return replace(self, unset=value)

    @property
    def optional(self) -> SchemaKey:
        """The same key, but null when it is left out, so that an explicit zero or false is kept."""
        return replace(self, unset=None)

    @property
    def json_only(self) -> SchemaKey:
        return replace(self, in_file=False)

    @property
    def hcl_only(self) -> SchemaKey:
        """The same key, as a shorthand in HCL only. Its block's `finish` must rewrite it."""
        return replace(self, in_document=False)


class BlockSchema:
    """One type of block. `label` is the JSON key that takes the block's label."""

    def __init__(
        self,
        keys: dict[str, SchemaKey],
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


TEXT = SchemaKey(ValueKind.TEXT, "")
NUMBER = SchemaKey(ValueKind.NUMBER, 0)
FLAG = SchemaKey(ValueKind.FLAG, False)
DURATION = SchemaKey(ValueKind.DURATION, 0)
TEXTS = SchemaKey(ValueKind.TEXTS)
NUMBERS = SchemaKey(ValueKind.NUMBERS)
TEXT_MAP = SchemaKey(ValueKind.TEXT_MAP)
TEXTS_MAP = SchemaKey(ValueKind.TEXTS_MAP)
FREE = SchemaKey(ValueKind.FREE)


def block(shape: BlockSchema) -> SchemaKey:
    return SchemaKey(ValueKind.BLOCK, shape=shape)


def blocks(shape: BlockSchema) -> SchemaKey:
    return SchemaKey(ValueKind.BLOCKS, shape=shape)


def block_map(shape: BlockSchema) -> SchemaKey:
    return SchemaKey(ValueKind.BLOCK_MAP, shape=shape)
