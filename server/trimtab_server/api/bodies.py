"""Request bodies, read as leniently as Nomad reads them: keys in any case, null for "unset"."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from trimtab_server.state.errors import Refused

T = TypeVar("T")

MAX_BODY_BYTES = 8 * 1024 * 1024
SMALL_BODY_BYTES = 16 * 1024  # decoding and checking a larger body could block the event loop
MAX_DEPTH = 64
INTEGERS = range(-(2**63), 2**63)

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def decode_body(body: bytes, kind: type[T]) -> T:
    """Decodes a JSON body as `kind`, or raises `Refused`.

    An empty body counts as an empty object. Keys that `kind` lacks are ignored.
    """
    try:
        document = msgspec.json.decode(body) if body.strip() else None
        _check_bounds([document], 0)
        return msgspec.convert(
            _respell({} if document is None else document, _type_info(kind)), kind
        )
    except msgspec.ValidationError as error:
        raise Refused(f"the request body is not as expected: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(f"the request body is not JSON: {error}") from None
    except RecursionError:
        raise _too_deep() from None


def _check_bounds(values: Any, depth: int) -> None:
    """Refuses nesting and numbers that could not be stored."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    for value in values:
        if type(value) is dict:
            _check_bounds(value.values(), depth + 1)
        elif type(value) is list:
            _check_bounds(value, depth + 1)
        elif type(value) is int and value not in INTEGERS:
            raise Refused("the request body holds a number that does not fit in 64 bits")


def _too_deep() -> Refused:
    return Refused(f"the request body is nested deeper than the limit of {MAX_DEPTH}")


def _respell(value: Any, kind: inspect.Type) -> Any:
    """Returns `value` with its keys spelt as `kind` spells them, and without nulls."""
    if isinstance(kind, inspect.UnionType):
        for member in kind.types:
            value = _respell(value, member)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        given = {key.lower(): item for key, item in value.items() if item is not None}
        return {
            field.encode_name: _respell(given[name], field.type)
            for field in kind.fields
            if (name := field.encode_name.lower()) in given
        }
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        return [_respell(item, kind.item_type) for item in value]
    return value
