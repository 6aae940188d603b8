"""The operators of `constraint` and `affinity` blocks."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from trimtab_shared.patterns import compile_pattern
from trimtab_shared.versions import in_range

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_FLOAT = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def _ordered(compare: Callable[[Any, Any], bool], left: str, right: str) -> bool:
    if _INTEGER.fullmatch(left) and _INTEGER.fullmatch(right):
        return compare(int(left), int(right))
    if _FLOAT.fullmatch(left) and _FLOAT.fullmatch(right):
        return compare(float(left), float(right))
    return compare(left, right)


def _members(text: str) -> set[str]:
    return {member.strip() for member in text.split(",")}


def _contains_all(left: str, right: str) -> bool:
    return _members(left) >= _members(right)


# The operators that need both sides to be present.
_BINARY: dict[str, Callable[[str, str], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "is": operator.eq,
    "<": partial(_ordered, operator.lt),
    "<=": partial(_ordered, operator.le),
    ">": partial(_ordered, operator.gt),
    ">=": partial(_ordered, operator.ge),
    "regexp": lambda left, right: compile_pattern(right).search(left) is not None,
    "version": partial(in_range, semver=False),
    "semver": partial(in_range, semver=True),
    "set_contains": _contains_all,
    "set_contains_all": _contains_all,
    "set_contains_any": lambda left, right: bool(_members(left) & _members(right)),
}

OPERANDS = frozenset({*_BINARY, "!=", "not", "is_set", "is_not_set"})


def holds(operand: str, left: str | None, right: str | None) -> bool:
    """Say whether `left operand right` is true. None stands for an attribute that a node lacks.

    A malformed version or pattern, or an operand outside OPERANDS, never holds.
    """
    if operand == "is_set":
        return left is not None
    if operand == "is_not_set":
        return left is None
    if operand in ("!=", "not"):
        return left != right
    if left is None or right is None or operand not in _BINARY:
        return False
    try:
        return _BINARY[operand](left, right)
    except ValueError:
        return False
