"""Reads one file into nested dictionaries, by the fields of the config records."""

from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from trimtab_shared import hcl
from trimtab_shared.config.client import ClientOptions
from trimtab_shared.config.kinds import ConfigBlock, ParsedText
from trimtab_shared.config.plugins import IMPLIED_BY_BLOCK, ON_BY_DEFAULT, PLUGIN_ALIASES, Plugins
from trimtab_shared.config.root import Config
from trimtab_shared.config.unenforced import refuse_restrictions

# Holds only the keys that were given, so that merging can tell them from defaults.
Values = dict[str, Any]

_OTHER_PLUGIN = "exec2"  # a driver of its own, and no misspelling of "exec"
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


def merge(earlier: Values, later: Values) -> Values:
    """Return `earlier` overridden by `later`.

    Blocks and maps are merged key by key, `servers` lists are joined, and anything else is
    replaced.
    """
    merged = dict(earlier)
    for key, value in later.items():
        if isinstance(value, dict):
            value = merge(merged.get(key, {}), value)
        elif key == "servers" and isinstance(value, tuple):
            value = merged.get(key, ()) + value
        merged[key] = value
    return merged


def setting(key: str, value: object) -> Values:
    """Return the `Values` of a file that sets only the dotted `key`. Raises ValueError."""
    path = key.split(".")
    hint: Any = Config
    for name in path:
        hint = fields_of(hint)[name]
    values = _convert(value, hint)
    for name in reversed(path):
        values = {name: values}
    return dict(values)


@cache
def fields_of(record: type[ConfigBlock]) -> dict[str, Any]:
    """Each key of a block, with its type. An optional key has the type of its value."""
    hints = get_type_hints(record, include_extras=True)
    names = zip(record.__struct_encode_fields__, record.__struct_fields__, strict=True)
    return {key: _required(hints[name]) for key, name in names}


def _required(hint: Any) -> Any:
    if isinstance(hint, UnionType) or NoneType in get_args(hint):
        return next(member for member in get_args(hint) if member is not NoneType)
    return hint


def is_block(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, ConfigBlock)


class Decoder:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # by key, so that each is warned of once

    def decode(self, body: hcl.Body, record: type[ConfigBlock] = Config, path: str = "") -> Values:
        """Return the keys that `body` sets, checked against `record`. Raises HclError."""
        fields, no_effect = fields_of(record), record.NO_EFFECT.split()
        # Nomad takes any key here. A near miss is refused, since a typo would lift a limit.
        if record is ClientOptions:
            no_effect = [n for n, _ in body.names() if not get_close_matches(n, fields, cutoff=0.9)]
        body.check_names([*fields, *no_effect])
        values: Values = {}
        for name, position in dict(body.names()).items():
            if name not in fields:
                refuse_restrictions(body, name, path + name)
                self._warn(path + name, position)
            else:
                values |= self._key(body, name, fields[name], path + name)
        return values

    def _key(self, body: hcl.Body, name: str, hint: Any, key: str) -> Values:
        if not (is_block(hint) or get_origin(hint) is dict):
            return _attribute(body, name, hint, key)
        labelled = hint is Plugins or any(map(is_block, get_args(hint)))
        values: Values = {}
        for block in body.blocks_named(name, labels=int(labelled)):
            if labelled:
                given = self._labelled(block, hint, key)
            elif is_block(hint):
                given = self.decode(block.body, hint, f"{key}.")
            else:
                given = {}
                for entry, _ in block.body.names():
                    given |= _attribute(block.body, entry, str, f"{key}.{entry}")
            values = merge(values, {name: given})
        return values

    def _labelled(self, block: hcl.HclBlock, hint: Any, key: str) -> Values:
        (label,) = block.labels
        implied: Values = {}
        if hint is Plugins:
            label = PLUGIN_ALIASES.get(label, label)
            implied = IMPLIED_BY_BLOCK.get(label, {})
            if (record := fields_of(Plugins).get(label)) is None:
                advice = hcl.did_you_mean(label, fields_of(Plugins))
                # Such a plugin would still run, without the limits in the misspelt block.
                if (
                    label != _OTHER_PLUGIN
                    and hcl.nearest(label, fields_of(Plugins)) in ON_BY_DEFAULT
                ):
                    raise hcl.HclError(f'unknown plugin "{label}"{advice}', block.position)
                self._warn(f'{key} "{label}"', block.position, advice)
                return {}
        else:
            label_kind, record = get_args(hint)
            _checked(label, label_kind, f"the label of {key}", block.position)
        values = merge(implied, self.decode(block.body, record, f"{key}.{label}."))
        for field in msgspec.structs.fields(record):
            if field.required and field.name not in values:
                raise hcl.HclError(f'{key} "{label}" needs a {field.name}', block.position)
        return {label: values}

    def _warn(self, key: str, position: hcl.Position, advice: str = "") -> None:
        self.warnings.setdefault(key, f"{position}: {key} has no effect in trimtab{advice}")


def _attribute(body: hcl.Body, name: str, hint: Any, key: str) -> Values:
    for block in body.blocks:
        if block.type == name:
            raise hcl.HclError(f"{key} is not a block; write {name} = ...", block.position)
    attribute = body.attributes[name]
    if (value := attribute.value()) is None:
        return {}
    return {name: _checked(value, hint, key, attribute.expression.position)}


def _checked(value: object, hint: Any, key: str, position: hcl.Position) -> Any:
    try:
        return _convert(value, hint)
    except ValueError as error:
        raise hcl.HclError(f"{key}: {error}", position) from None


def _convert(value: object, hint: Any) -> Any:
    """Convert a value to the type `hint`, or raise ValueError.

    As in HCL, a number or a boolean may stand for its text, and the other way round.
    """
    kind, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    parsers = [mark.parse for mark in marks if isinstance(mark, ParsedText)]
    if get_origin(kind) is tuple and not parsers:
        if not isinstance(value, list | tuple):
            raise ValueError('expected a list, such as ["a", "b"]')
        return tuple(_convert(item, get_args(kind)[0]) for item in value)
    if (parsers or kind is str) and isinstance(value, int | float):
        value = str(value).lower()
    for parse in parsers:
        if not isinstance(value, str):
            raise ValueError("expected a string")
        value = parse(value)
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, hint, strict=False)
    raise ValueError(f"expected {_describe(kind, marks, bool(parsers))}")


def _describe(kind: Any, marks: list[Any], parsed: bool) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(f'"{choice}"' for choice in get_args(kind))
    words = "a value" if parsed else _KINDS[kind]
    for limits in (mark for mark in marks if isinstance(mark, msgspec.Meta)):
        if limits.le is not None:
            return f"{words} from {limits.ge} to {limits.le}"
        if limits.ge is not None:
            return f"{words} of at least {limits.ge}"
        return f"{words} that is not empty" if limits.min_length else f"{words} above {limits.gt}"
    return words
