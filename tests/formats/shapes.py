"""Every field that the server stores, as a flat list. A fixture's data holds only some of them."""

from msgspec import inspect

from trimtab_server.state.cluster import State
from trimtab_server.store.election import Member
from trimtab_server.store.snapshot import Meta


def stored_shapes():
    """For each kind of record, the paths of its fields and the types that each may hold."""
    roots = {f"kind {record.KIND}": record for record in State().tables}
    roots |= {"snapshot": Meta, "server": Member}
    return {name: sorted(set(_places("", inspect.type_info(root)))) for name, root in roots.items()}


def _places(path, kind):
    match kind:
        case inspect.StructType():
            for position, field in enumerate(kind.fields):
                name = f"{position}:{field.name}" if kind.array_like else field.encode_name
                if field.required:
                    yield f"{path}.{name} required"
                yield from _places(f"{path}.{name}", field.type)
        case inspect.NamedTupleType():
            for position, field in enumerate(kind.fields):
                yield from _places(f"{path}.{position}:{field.name}", field.type)
        case inspect.UnionType():
            for member in kind.types:
                yield from _places(path, member)
        case inspect.CollectionType():
            yield from _places(f"{path}[]", kind.item_type)
        case inspect.DictType():
            yield from _places(f"{path}{{}}", kind.value_type)
        case inspect.LiteralType():
            yield from (f"{path} = {value}" for value in kind.values)
        case inspect.Metadata():
            yield from _places(path, kind.type)
        case _:
            yield f"{path} {type(kind).__name__.removesuffix('Type').lower()}"
