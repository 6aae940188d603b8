"""Type constraints such as `list(object({ port = number }))`, and conversion to them."""

from __future__ import annotations

from msgspec import Struct

from trimtab_shared.hcl import syntax, values
from trimtab_shared.hcl.source import HclError
from trimtab_shared.hcl.values import Value

_SCALARS = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}


class Type(Struct, frozen=True):
    name: str
    elements: tuple[Type, ...] = ()  # one for a list, set or map; one each for a tuple or object
    keys: tuple[str, ...] = ()  # an object's


ANY = Type("any")


def read_type(expression: syntax.Expression) -> Type:
    match expression:
        case syntax.Reference(name="string" | "number" | "bool" | "any" as name, keys=()):
            return Type(name)
        case syntax.FunctionCall(name="list" | "set" | "map" as name, arguments=(element,)):
            return Type(name, (read_type(element),))
        case syntax.FunctionCall(name="tuple", arguments=(syntax.Tuple(items=elements),)):
            return Type("tuple", tuple(map(read_type, elements)))
        case syntax.FunctionCall(name="object", arguments=(syntax.Object(items=items),)):
            keys = tuple(str(key.value) for key, _ in items if isinstance(key, syntax.Literal))
            if len(keys) == len(items):
                return Type("object", tuple(read_type(element) for _, element in items), keys)
    raise HclError(
        "a type is written without quotes, and is string, number, bool, any, list(TYPE), "
        "set(TYPE), map(TYPE), tuple([TYPE, ...]) or object({ NAME = TYPE, ... })",
        expression.position,
    )


def convert(value: Value, to: Type) -> Value:
    """Return `value` as that type, or raise ValueError. Null has every type."""
    if value is None or to.name == "any":
        return value
    if to.name in _SCALARS:
        return _SCALARS[to.name](value)
    if to.name == "object":
        members = values.to_map(value)
        if missing := [key for key in to.keys if key not in members]:
            raise ValueError(f'the object needs the key "{missing[0]}"')
        return {k: convert(members[k], t) for k, t in zip(to.keys, to.elements, strict=True)}
    if to.name == "tuple":
        if len(values.to_list(value)) != len(to.elements):
            raise ValueError(f"expected {len(to.elements)} elements, but found {len(value)}")
        return list(map(convert, value, to.elements))
    items = values.to_map(value).values() if to.name == "map" else values.to_list(value)
    converted = [convert(item, to.elements[0]) for item in items]
    if to.elements[0] == ANY:
        converted = values.unify(converted)
    if to.name == "map":
        return dict(zip(value, converted, strict=True))
    return values.Set(converted) if to.name == "set" else converted
