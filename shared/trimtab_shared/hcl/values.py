"""HCL's values as Python's, and the conversions between them.

A value is None, a bool, a str, a number (int, or Decimal when it has a fraction), a list, a `Set`
or a dict. A conversion that fails raises ValueError, to which the evaluator adds the place.
"""

import decimal
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

from trimtab_shared.hcl.spelling import did_you_mean

Value: TypeAlias = Any
Number: TypeAlias = int | Decimal

# HCL computes with 512 bits, and 156 decimal digits are enough to tell such numbers apart.
DECIMALS = decimal.Context(prec=156, Emax=300, Emin=-300)
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class Set(list[Value]):
    """Distinct values in sorted order. A loop over it sees each value as its own key."""

    def __init__(self, members: Iterable[Value] = ()) -> None:
        distinct = {identity(member): member for member in members}
        super().__init__(distinct[key] for key in sorted(distinct))


def identity(value: Value) -> tuple[str, Any]:
    """Return a hashable, sortable key. Two keys are equal exactly when their values are."""
    if isinstance(value, list):
        return kind_of(value), tuple(map(identity, value))
    if isinstance(value, dict):
        return "a map", tuple((key, identity(value[key])) for key in sorted(value))
    return kind_of(value), 0 if value is None else value


def kind_of(value: Value) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "a bool"
        case str():
            return "a string"
        case Set():
            return "a set"
        case list():
            return "a list"
        case dict():
            return "a map"
    return "a number"


def mismatch(wanted: str, value: Value) -> ValueError:
    found = f'"{value[:60]}"' if isinstance(value, str) else kind_of(value)
    return ValueError(f"expected {wanted}, but found {found}")


def to_number(value: Value) -> Number:
    if isinstance(value, float):
        value = repr(value)
    if kind_of(value) != "a number" and not (isinstance(value, str) and _NUMBER.fullmatch(value)):
        raise mismatch("a number", value)
    try:
        number = DECIMALS.create_decimal(value)
    except ArithmeticError:
        raise ValueError("the number is out of range") from None
    return int(number) if number == number.to_integral_value() else number


def to_int(value: Value) -> int:
    number = to_number(value)
    if not isinstance(number, int):
        raise ValueError(f"expected a whole number, but found {to_string(number)}")
    return number


def to_string(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Decimal):
        return format(value.normalize(DECIMALS), "f")
    raise mismatch("a string", value)


def to_bool(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if value in ("true", "false", "1", "0"):
        return value in ("true", "1")
    raise mismatch("true or false", value)


def to_list(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise mismatch("a list", value)
    return value


def to_map(value: Value) -> dict[str, Value]:
    if not isinstance(value, dict):
        raise mismatch("a map", value)
    return value


def to_plain(value: Value) -> Any:
    """Return only what JSON can hold: floats for fractions, lists for sets."""
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return float(value) if isinstance(value, Decimal) else value


def element_of(collection: Value, key: Value) -> Value:
    if isinstance(collection, dict):
        name = to_string(key)
        if name not in collection:
            hint = did_you_mean(name, collection)
            raise ValueError(f'there is no "{name}" here{hint}')
        return collection[name]
    if kind_of(collection) != "a list":
        raise ValueError(f"{kind_of(collection)} has no keys to look up")
    index = to_int(key)
    if not 0 <= index < len(collection):
        raise ValueError(f"a list of {len(collection)} has no index {index}")
    return collection[index]


def entries(collection: Value) -> list[tuple[Value, Value]]:
    """The keys and values that a loop sees, in its order."""
    if isinstance(collection, Set):
        return [(member, member) for member in collection]
    if isinstance(collection, list):
        return list(enumerate(collection))
    if isinstance(collection, dict):
        return [(key, collection[key]) for key in sorted(collection)]
    raise mismatch("a list, a set or a map", collection)


def unify(values: list[Value]) -> list[Value]:
    """Bring values to one type, as the elements of a list or the arms of `?:` must have."""
    present = [value for value in values if value is not None]
    kinds = {kind_of(value) for value in present}
    if kinds <= {"a list", "a set"} or kinds == {"a map"}:
        return _unify_collections(values, present)
    if len(kinds) == 1:
        return values
    if "a string" in kinds and kinds <= {"a string", "a number", "a bool"}:
        return [None if value is None else to_string(value) for value in values]
    raise ValueError(f"expected values of one type, but found {' and '.join(sorted(kinds))}")


def _unify_collections(values: list[Value], present: list[Value]) -> list[Value]:
    """Unify the elements of several collections.

    If they all have the same keys or length, that is done key by key. Otherwise all the elements of
    all of them are brought to one type.
    """
    if len(present) < 2:
        return values
    copies = [None if value is None else type(value)(value) for value in values]
    filled = [copy for copy in copies if copy is not None]
    shapes = [sorted(copy) if isinstance(copy, dict) else range(len(copy)) for copy in filled]
    groups: list[list[tuple[Value, Value]]]
    if all(shape == shapes[0] for shape in shapes):
        groups = [[(copy, key) for copy in filled] for key in shapes[0]]
    else:
        groups = [[(copy, key) for copy, keys in zip(filled, shapes, strict=True) for key in keys]]
    for cells in groups:
        unified = unify([copy[key] for copy, key in cells])
        for (copy, key), item in zip(cells, unified, strict=True):
            copy[key] = item
    return copies
