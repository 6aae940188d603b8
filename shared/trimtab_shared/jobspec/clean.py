"""Cleans a job document from any client: fixes keys' case, checks types, drops unset values."""

import math
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from trimtab_shared.durations import parse_duration
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.schema.keys import BlockSchema, SchemaKey, ValueKind

_MAX_FREE_DEPTH = 32
# Keys that forbid or limit something. A misspelling of one is refused, since ignoring it would lift
# the restriction.
_RESTRICTIONS = """
    constraints datacenters namespace nodepool prohibitoverlap readonly user maxparallel disconnect
"""


def clean(document: Any, shape: BlockSchema, report: JobReport) -> dict[str, Any]:
    """Return a cleaned copy of a document, without defaults. Invalid values go to `report`."""
    if not isinstance(document, dict | Mapping):
        report.refuse(f"expected an object, but found {_kind_of(document)}")
        return {}
    cleaned = {}
    for name, value in document.items():
        if value is None or value == "":
            continue
        key = shape.by_wire.get(str(name).lower())
        if key is None:
            if value:
                hint = report.hint(str(name), (known.wire for known in shape.by_wire.values()))
                if hint and _is_misspelt_restriction(str(name), shape):
                    report.refuse(f'unknown key "{name}"{hint}', str(name))
                else:
                    report.warn(f'the unknown key "{name}" has no effect{hint}', str(name))
        elif key.shape is not None:
            cleaned[key.wire] = _clean_blocks(value, key, key.shape, report)
        else:
            try:
                value = _VALUES[key.kind](value)
            except TypeError:
                message = f"{key.wire} must be {key.kind.value}, not {_kind_of(value)}"
                report.refuse(message, key.wire)
            except ValueError as error:
                report.refuse(f"{key.wire}: {error}", key.wire)
            else:
                if value not in ([], {}):
                    cleaned[key.wire] = value
    return cleaned


def _is_misspelt_restriction(name: str, shape: BlockSchema) -> bool:
    return bool(
        get_close_matches(
            name[:60].lower(), shape.by_wire.keys() & _RESTRICTIONS.split(), cutoff=0.85
        )
    )


def _clean_blocks(value: Any, key: SchemaKey, shape: BlockSchema, report: JobReport) -> Any:
    if key.kind is ValueKind.BLOCK:
        return clean(value, shape, report.at(key.wire))
    if key.kind is ValueKind.BLOCKS and isinstance(value, list | tuple):
        return [clean(item, shape, part) for item, part in report.each(key.wire, value)]
    if key.kind is ValueKind.BLOCK_MAP and isinstance(value, Mapping):
        return {
            label: clean({**item, shape.label: label}, shape, report.at(key.wire, str(label)))
            if isinstance(item, Mapping)
            else clean(item, shape, report.at(key.wire, str(label)))
            for label, item in value.items()
        }
    report.refuse(f"{key.wire} must be {key.kind.value}, not {_kind_of(value)}", key.wire)
    return None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("the text is not valid Unicode") from None
    return value


def _number(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise TypeError
    if abs(value) >= 2**63:
        raise ValueError("the number is out of range")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _list_of(item: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert(value: Any) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise TypeError
        return [item(each) for each in value]

    return convert


def _map_of(item: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def convert(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict | Mapping):
            raise TypeError
        return {_text(name): item(each) for name, each in value.items()}

    return convert


def _free(value: Any, depth: int = 1) -> Any:
    """Copy anything that JSON can hold."""
    if depth > _MAX_FREE_DEPTH:
        raise ValueError(f"nested deeper than the limit of {_MAX_FREE_DEPTH}")
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, list | tuple):
        return [_free(item, depth + 1) for item in value]
    if isinstance(value, dict | Mapping):
        return {_text(name): _free(item, depth + 1) for name, item in value.items()}
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        return value
    return _number(value)


def _kind_of(value: Any) -> str:
    if isinstance(value, list | tuple | Mapping):
        return "this object" if isinstance(value, Mapping) else "this list"
    kinds = {str: "a string", bool: "a bool", int: "a number", float: "a fraction"}
    return kinds.get(type(value), "null" if value is None else type(value).__name__)


_VALUES: dict[ValueKind, Callable[[Any], Any]] = {
    ValueKind.TEXT: _text,
    ValueKind.NUMBER: _number,
    ValueKind.FLAG: _flag,
    ValueKind.DURATION: lambda v: parse_duration(_text(v)) if isinstance(v, str) else _number(v),
    ValueKind.TEXTS: _list_of(_text),
    ValueKind.NUMBERS: _list_of(_number),
    ValueKind.TEXT_MAP: _map_of(lambda value: "" if value is None else _text(value)),
    ValueKind.TEXTS_MAP: _map_of(_list_of(_text)),
    ValueKind.FREE: _map_of(_free),
}
