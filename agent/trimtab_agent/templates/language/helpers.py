"""Helpers for text, numbers and collections. The piped value is each one's last argument."""

import operator
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import re2

from trimtab_agent.templates.language.sprig import format_time
from trimtab_shared.gotemplate.values import Functions, Map

_REFERENCE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))", re.ASCII)
_QUIET = re2.Options()
_QUIET.log_errors = False


def _split(separator: str, text: str) -> list[str]:
    text = text.strip()
    return text.split(separator) if text and separator else list(text)


def _split_to_map(separator: str, equals: str, text: str) -> Map:
    pairs = (pair.partition(equals) for pair in _split(separator, text))
    return Map({key: value for key, _, value in pairs}, "")


def _join(separator: str, items: Sequence[str]) -> str:
    return separator.join(items)


def _replace_all(old: str, new: str, text: str) -> str:
    return text.replace(old, new)


def _indent(width: int, text: str) -> str:
    if width < 0:
        raise ValueError("the width cannot be negative")
    return "\n".join(line and " " * width + line for line in text.split("\n"))


def _to_upper(text: str) -> str:
    # Go maps one character to one, so that ß stays as it is.
    return "".join(upper if len(upper := c.upper()) == 1 else c for c in text)


def _to_title(text: str) -> str:
    return re.sub(r"(?<!\w')\b\w", lambda first: _to_upper(first[0]), text)


def _regex(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _QUIET)
    except re2.error as error:
        raise ValueError(f"bad regular expression: {error.args[0].decode()}") from None


def _regex_match(pattern: str, text: str) -> bool:
    return _regex(pattern).search(text) is not None


def _regex_replace_all(pattern: str, replacement: str, text: str) -> str:
    regex = _regex(pattern)
    pieces: list[str] = []
    position = 0
    for found in regex.finditer(text):
        if pieces and found.end() == position:
            continue  # Go skips an empty match that touches the one before
        groups = {str(n): group for n, group in enumerate((found[0], *found.groups()))}
        pieces += [text[position : found.start()], _expand(replacement, groups | found.groupdict())]
        position = found.end()
    return "".join(pieces) + text[position:]


def _expand(replacement: str, groups: dict[str, str | None]) -> str:
    return _REFERENCE.sub(lambda to: to[1] or groups.get(to[2] or to[3]) or "", replacement)


def _timestamp(layout: str = "2006-01-02T15:04:05Z07:00") -> str:
    now = int(time.time())
    return str(now) if layout == "unix" else format_time(layout, now)


def _arithmetic(operation: Callable[[Any, Any], float]) -> Callable[[object, object], float]:
    def calculate(operand: object, piped: object) -> float:
        kinds = {type(operand), type(piped)}
        if not kinds <= {int, float}:
            raise TypeError("both arguments must be numbers (parseInt makes one from text)")
        result = operation(piped, operand)
        return float(result) if float in kinds else (result + 2**63) % 2**64 - 2**63

    return calculate


def _divide(dividend: float, divisor: float) -> float:
    if isinstance(dividend, float) or isinstance(divisor, float):
        return dividend / divisor
    quotient = abs(dividend) // abs(divisor)  # toward zero
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _modulo(dividend: float, divisor: float) -> float:
    if isinstance(dividend, float) or isinstance(divisor, float):
        raise TypeError("both arguments must be whole numbers")
    return dividend - divisor * _divide(dividend, divisor)


def _loop(first: int | str, second: int | str | None = None) -> range:
    return range(int(first)) if second is None else range(int(first), int(second))


def _in(collection: object, item: object) -> bool:
    if isinstance(collection, str):
        return isinstance(item, str) and item in collection
    items = collection if isinstance(collection, list | tuple) else ()
    return any(type(each) is type(item) and each == item for each in items)


def _found(items: Sequence[object], collection: object) -> list[bool]:
    return [_in(collection, item) for item in items]


def _explode_map(flat: Mapping[str, object]) -> dict[str, object]:
    root: dict[str, object] = {}
    for path, value in sorted(flat.items()):
        *parents, last = path.split("/")
        level = root
        for name in parents:
            below = level.setdefault(name, {})
            if not isinstance(below, dict):
                raise ValueError(f'"{name}" is both a value and a folder')
            level = below
        level[last] = value
    return root


def _merge(
    base: Mapping[str, object], other: Mapping[str, object], *, override: bool = False
) -> dict[str, object]:
    merged = dict(base)
    for key, theirs in other.items():
        ours = merged.get(key)
        if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
            merged[key] = _merge(ours, theirs, override=override)
        elif override or not ours:
            merged[key] = theirs
    return merged


@dataclass
class Scratch:
    """Storage that lasts for one render. Setters return "", so that they print nothing."""

    values: dict[str, Any] = field(default_factory=dict)

    def Key(self, key: str) -> bool:
        return key in self.values

    def Get(self, key: str) -> object:
        return self.values.get(key)

    def Set(self, key: str, value: object) -> str:
        self.values[key] = value
        return ""

    def SetX(self, key: str, value: object) -> str:
        self.values.setdefault(key, value)
        return ""

    def MapSet(self, key: str, inner: str, value: object) -> str:
        self.values.setdefault(key, {})[inner] = value
        return ""

    def MapSetX(self, key: str, inner: str, value: object) -> str:
        self.values.setdefault(key, {}).setdefault(inner, value)
        return ""

    def MapValues(self, key: str) -> list[object]:
        return [value for _, value in sorted(self.values.get(key, {}).items())]


HELPERS: Functions = {
    "add": _arithmetic(operator.add),
    "contains": lambda item, collection: _in(collection, item),
    "containsAll": lambda items, collection: all(_found(items, collection)),
    "containsAny": lambda items, collection: any(_found(items, collection)),
    "containsNone": lambda items, collection: not any(_found(items, collection)),
    "containsNotAll": lambda items, collection: not all(_found(items, collection)),
    "divide": _arithmetic(_divide),
    "explode": lambda pairs: _explode_map({pair.Key: pair.Value for pair in pairs}),
    "explodeMap": _explode_map,
    "in": _in,
    "indent": _indent,
    "join": _join,
    "loop": _loop,
    "maximum": _arithmetic(max),
    "mergeMap": _merge,
    "mergeMapWithOverride": lambda base, other: _merge(base, other, override=True),
    "minimum": _arithmetic(min),
    "modulo": _arithmetic(_modulo),
    "multiply": _arithmetic(operator.mul),
    "regexMatch": _regex_match,
    "regexReplaceAll": _regex_replace_all,
    "replaceAll": _replace_all,
    "split": _split,
    "splitToMap": _split_to_map,
    "subtract": _arithmetic(operator.sub),
    "timestamp": _timestamp,
    "toLower": lambda text: str.lower(text),
    "toTitle": _to_title,
    "toUpper": _to_upper,
    "trim": lambda characters, text: str.strip(text, characters),
    "trimPrefix": lambda prefix, text: str.removeprefix(text, prefix),
    "trimSpace": lambda text: str.strip(text),
    "trimSuffix": lambda suffix, text: str.removesuffix(text, suffix),
}
