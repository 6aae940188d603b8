"""Calls a Python function from a template, checking the arguments as Go would."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from gotpl import FunctionResult

_Types = tuple[type, ...]  # the types that a parameter takes; empty for any

# Sprig's annotations are strings. Only those that name one of these types are checked.
_NAMED_TYPES = {kind.__name__: kind for kind in (bool, bytes, complex, float, int, str)}


class _Parameters(NamedTuple):
    required: int
    positional: tuple[_Types, ...]
    variadic: _Types | None


def call_function(
    name: str, function: Callable[..., object], arguments: Sequence[object]
) -> object:
    """Call a function, or raise TypeError if the arguments do not match its signature."""
    required, positional, variadic = _parameters(function)
    given, most = len(arguments), len(positional)
    if given < required or (variadic is None and given > most):
        wanted = f"{required} to {most}" if required < most else str(required)
        wanted = wanted if variadic is None else f"at least {required}"
        raise TypeError(f"wrong number of args for {name}: want {wanted} got {given}")
    for index, argument in enumerate(arguments):
        types = positional[index] if index < most else variadic
        if types and not _is_instance(argument, types):
            expected = " | ".join(kind.__name__ for kind in types)
            found = type(argument).__name__
            raise TypeError(f"argument {index + 1} to {name}: expected {expected}, got {found}")
    result = function(*arguments)
    if not isinstance(result, FunctionResult):
        return result
    if result.error is not None:  # Sprig returns its errors, as Go functions do
        raise result.error
    return result.value


def _is_instance(value: object, types: _Types) -> bool:
    """Like `isinstance`, except that a bool does not count as an int, as in Go."""
    return bool in types if isinstance(value, bool) else isinstance(value, types)


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., object]) -> _Parameters:
    every = inspect.signature(function).parameters.values()
    positional = [p for p in every if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return _Parameters(
        required=sum(p.default is p.empty for p in positional),
        positional=tuple(_types(p.annotation) for p in positional),
        variadic=next((_types(p.annotation) for p in every if p.kind is p.VAR_POSITIONAL), None),
    )


def _types(annotation: object) -> _Types:
    if isinstance(annotation, str):
        annotation = _NAMED_TYPES.get(annotation, object)
    is_union = get_origin(annotation) in (UnionType, Union)
    types = []
    for member in get_args(annotation) if is_union else (annotation,):
        kind = get_origin(member) or member
        if kind in (object, Any, inspect.Parameter.empty) or not isinstance(kind, type):
            return ()
        types.append(kind)
    return tuple(types)
