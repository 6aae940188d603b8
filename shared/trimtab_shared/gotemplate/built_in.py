"""Go's built-in template functions, except `and` and `or`, which the evaluator short-circuits."""

import operator
from collections.abc import Callable, Mapping, Sized
from functools import partial
from typing import Any

from trimtab_shared.gotemplate.calls import call_function
from trimtab_shared.gotemplate.formatting import format_with, printf
from trimtab_shared.gotemplate.values import Functions, Map, from_bytes, to_bytes

_BASIC_TYPES = (bool, int, float, complex, str)  # bool comes first, since it is an int to Python


def index(value: object, *keys: object) -> object:
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key, value.zero if isinstance(value, Map) else None)
            continue
        items = _sequence("index", value)
        if type(key) is not int:
            raise TypeError("sequence index must be an integer")
        if not 0 <= key < len(items):
            raise IndexError("index out of range")
        value = items[key]
    return value


def _slice(value: object, *bounds: Any) -> object:
    items = _sequence("slice", value)
    if len(bounds) > 3 or any(type(bound) is not int for bound in bounds):
        raise TypeError("slice requires zero to three integer indexes")
    start, stop, capacity = list(bounds) + [0, len(items), len(items)][len(bounds) :]
    if not 0 <= start <= stop <= capacity <= len(items):
        raise IndexError("slice index out of bounds")
    part = items[start:stop]
    return from_bytes(part) if isinstance(part, bytes) else part


def _sequence(verb: str, value: object) -> list[object] | tuple[object, ...] | bytes:
    """Return a value as a sequence, or raise TypeError. A string gives its bytes, as in Go."""
    if isinstance(value, str):
        return to_bytes(value)
    if not isinstance(value, list | tuple | bytes):
        raise TypeError(f"cannot {verb} value of type {type(value).__name__}")
    return value


def _length(value: object) -> int:
    if not isinstance(value, Sized):
        raise TypeError(f"value of type {type(value).__name__} has no length")
    return len(to_bytes(value) if isinstance(value, str) else value)


def _common_type(left: object, right: object) -> type:
    """Return the basic type that both values have, or `object`. Raises TypeError if they differ."""
    first, second = (
        next((kind for kind in _BASIC_TYPES if isinstance(value, kind)), object)
        for value in (left, right)
    )
    if first is not second:
        raise TypeError("incompatible types for comparison")
    return first


def _equal(value: object, other: object, *others: object) -> bool:
    return any(_equal_pair(value, each) for each in (other, *others))


def _equal_pair(left: object, right: object) -> bool:
    if left is None or right is None:
        return left is right
    if _common_type(left, right) is object and any(
        isinstance(value, Mapping | list | tuple | bytes) for value in (left, right)
    ):
        raise TypeError("non-comparable type")
    return left == right


def _ordered(compare: Callable[[Any, Any], bool], left: object, right: object) -> bool:
    if _common_type(left, right) not in (int, float, str):
        raise TypeError("invalid type for comparison")
    return compare(left, right)


def _call(function: object, *arguments: object) -> object:
    if not callable(function):
        raise TypeError(f"value of type {type(function).__name__} is not callable")
    return call_function("call target", function, arguments)


BUILT_IN: Functions = {
    "call": _call,
    "eq": _equal,
    "ne": lambda left, right: not _equal_pair(left, right),
    "lt": partial(_ordered, operator.lt),
    "le": partial(_ordered, operator.le),
    "gt": partial(_ordered, operator.gt),
    "ge": partial(_ordered, operator.ge),
    "not": lambda value: not value,
    "index": index,
    "len": _length,
    "slice": _slice,
    "printf": printf,
    **{name: partial(format_with, name) for name in ("print", "println", "html", "js", "urlquery")},
}
