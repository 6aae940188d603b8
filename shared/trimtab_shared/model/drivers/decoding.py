"""Decoding a task's `config` block into its driver's record, with HCL's type conversions."""

from difflib import get_close_matches
from functools import cache
from typing import Any

from msgspec import inspect

from trimtab_shared.model.drivers.description import DriverConfig


class DriverConfigError(ValueError):
    """An invalid `config` block. `key` is the dotted path of the bad key, or empty if none is."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def decode(record: type[DriverConfig], config: dict[str, Any], interpolated: bool) -> DriverConfig:
    decoded: DriverConfig = _Decoder(interpolated).value(config, _type_info(record), "")
    return decoded


@cache
def _type_info(record: type) -> inspect.Type:
    return inspect.type_info(record)


class _Decoder:
    def __init__(self, interpolated: bool) -> None:
        self._interpolated = interpolated

    def value(self, value: Any, expected: inspect.Type, key: str) -> Any:
        match expected:
            case inspect.UnionType(
                types=(inspect.StrType() as one, inspect.VarTupleType() as many)
            ):
                return self.value(value, many if isinstance(value, list | tuple) else one, key)
            case inspect.UnionType(types=types):
                block = next(one for one in types if not isinstance(one, inspect.NoneType))
                return None if value == [] else self.value(value, block, key)
            case inspect.StructType():
                return self._block(value, expected, key)
            case inspect.DictType(value_type=item):
                entries = _entries(value, key).items()
                return {
                    name: self.value(entry, item, f"{key}.{name}")
                    for name, entry in entries
                    if not self._is_absent(entry, item)
                }
            case inspect.VarTupleType(item_type=item):
                if isinstance(value, dict) and isinstance(item, inspect.StructType):
                    value = [value]
                if not isinstance(value, list | tuple):
                    raise _mismatch(key, "a list", value)
                return tuple(self.value(entry, item, key) for entry in value)
        return _scalar(value, expected, key)

    def _block(self, value: Any, expected: inspect.StructType, key: str) -> Any:
        if isinstance(value, list | tuple) and len(value) > 1:
            raise DriverConfigError(key, f'only one "{key}" block is allowed')
        prefix = f"{key}." if key else ""
        fields = {field.encode_name: field for field in expected.fields}
        values = {}
        for name, entry in _entries(value, key).items():
            if name not in fields:
                nearest = get_close_matches(str(name), fields, n=1, cutoff=0.5)
                hint = f'; did you mean "{nearest[0]}"?' if nearest else ""
                raise DriverConfigError(f"{prefix}{name}", f'unknown key "{prefix}{name}"{hint}')
            if not self._is_absent(entry, fields[name].type):
                values[name] = self.value(entry, fields[name].type, prefix + name)
        for name, field in fields.items():
            if field.required and not values.get(name):
                raise DriverConfigError(key, f'"{prefix}{name}" is required')
        return expected.cls(**{fields[name].name: value for name, value in values.items()})

    def _is_absent(self, value: Any, expected: inspect.Type) -> bool:
        if isinstance(expected, inspect.LiteralType) and value == "":
            return True
        return value is None or (
            not self._interpolated
            and isinstance(expected, inspect.IntType | inspect.BoolType | inspect.LiteralType)
            and isinstance(value, str)
            and "${" in value
        )


def _entries(value: Any, key: str) -> dict[str, Any]:
    """The entries of a map, or the merged entries of repeated blocks."""
    parts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, dict) for part in parts):
        raise _mismatch(key, "a block or a map", value)
    return {name: entry for part in parts for name, entry in part.items()}


def _scalar(value: Any, expected: inspect.Type, key: str) -> str | int | bool:
    text = _text(value)
    match expected:
        case inspect.BoolType():
            if text not in ("true", "false"):
                raise _mismatch(key, "true or false", value)
            return text == "true"
        case inspect.IntType():
            digits = (text or "").removeprefix("-")
            if text is None or not (digits.isdecimal() and len(digits) < 19):
                raise _mismatch(key, "a whole number", value)
            return int(text)
        case inspect.LiteralType(values=choices) if text not in choices:
            raise _mismatch(key, "one of " + ", ".join(map(str, choices)), value)
    if text is None:
        raise _mismatch(key, "a string", value)
    return text


def _text(value: Any) -> str | None:
    """A scalar as HCL would turn it into a string."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str | int | float) else None


def _mismatch(key: str, wanted: str, value: Any) -> DriverConfigError:
    kinds = {list: "a list", tuple: "a list", dict: "a map", type(None): "null"}
    found = kinds.get(type(value)) or f'"{_text(value)}"'
    return DriverConfigError(key, f'"{key or "config"}" must be {wanted}, not {found}')
