"""From HCL or JSON to a document that remembers where each part was written."""

from collections.abc import Callable, Iterator
from typing import Any

from trimtab_shared.durations import parse_duration
from trimtab_shared.hcl import Attribute, Body, HclBlock, HclError, Position, Scope, syntax, values
from trimtab_shared.hcl.dynamic import expand_blocks
from trimtab_shared.hcl.evaluator import evaluate, evaluate_as
from trimtab_shared.hcl.spelling import did_you_mean
from trimtab_shared.hcl.values import Value
from trimtab_shared.jobspec.schema.job import JOB
from trimtab_shared.jobspec.schema.keys import BlockSchema, SchemaKey, ValueKind
from trimtab_shared.jobspec.variables import VariableInputs, bind_variables

_MAX_BLOCKS = 1_000


class LocatedObject(dict[str, Any]):
    """An object of a document, with its own position and those of its keys."""

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[str, Position] = {}

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key] = value
        self.positions.setdefault(key, position)


def read_hcl(body: Body, inputs: VariableInputs, scope: Scope) -> LocatedObject:
    body.check_names(("job", "variable", "variables", "locals"))
    jobs = body.blocks_named("job", labels=1)
    if len(jobs) != 1:
        position = jobs[1].position if jobs else body.position
        raise HclError(f'a job file holds one job "NAME" block; this has {len(jobs)}', position)
    job = _read_block(jobs[0], JOB, bind_variables(body, inputs, scope))
    scope.budget.spend_on(job, job.position)
    return job


def read_json(expression: syntax.Expression) -> Any:
    if isinstance(expression, syntax.Tuple):
        return [read_json(item) for item in expression.items]
    if isinstance(expression, syntax.Object):
        located = LocatedObject(expression.position)
        for key, item in expression.items:
            name = read_json(key)
            if name in located:
                raise HclError(f'the key "{name}" appears twice', key.position)
            located.put(name, read_json(item), key.position)
        return located
    assert isinstance(expression, syntax.Literal)
    return expression.value


def _read_block(block: HclBlock, shape: BlockSchema, scope: Scope) -> LocatedObject:
    if len(block.labels) != bool(shape.label):
        form = f'{block.type} "NAME" {{' if shape.label else f"{block.type} {{"
        wanted = "one label" if shape.label else "no label"
        raise HclError(f"a {block.type} block takes {wanted}: {form}", block.position)
    located = LocatedObject(block.position)
    located.update(shape.blank())
    if shape.label:
        located[shape.label] = block.labels[0]
    for attribute in block.body.attributes.values():
        key = _schema_key(block, shape, attribute.name, attribute.position)
        if key.shape is None:
            _read_attribute(located, key, attribute, scope)
    for inner, inner_scope in _inner_blocks(block.body, shape, scope):
        _add_block(
            located, _schema_key(block, shape, inner.type, inner.position), inner, inner_scope
        )
    if shape.finish:
        shape.finish(located)
    return located


def _schema_key(block: HclBlock, shape: BlockSchema, name: str, position: Position) -> SchemaKey:
    if name not in shape.by_name:
        hint = did_you_mean(name, shape.by_name)
        raise HclError(f'a {block.type} block has no key "{name}"{hint}', position)
    return shape.by_name[name]


def _inner_blocks(body: Body, shape: BlockSchema, scope: Scope) -> Iterator[tuple[HclBlock, Scope]]:
    yield from expand_blocks(body, scope)
    for name, attribute in body.attributes.items():
        if (inner := shape.by_name[name].shape) is not None:
            alone = Body(body.position, {name: attribute}, [])
            written = Body(body.position, {}, alone.blocks_named(name, labels=bool(inner.label)))
            yield from expand_blocks(written, scope)


def _read_attribute(
    located: LocatedObject, key: SchemaKey, attribute: Attribute, scope: Scope
) -> None:
    value = evaluate(attribute.expression, scope)
    if value is not None:
        try:
            located.put(key.wire, _CONVERSIONS[key.kind](value), attribute.position)
        except ValueError as error:
            raise HclError(f"{key.name}: {error}", attribute.expression.position) from None


def _add_block(located: LocatedObject, key: SchemaKey, block: HclBlock, scope: Scope) -> None:
    repeats = key.kind in (ValueKind.BLOCKS, ValueKind.BLOCK_MAP, ValueKind.TEXTS_MAP)
    earlier = located.get(key.wire)
    if key.wire in located.positions and not repeats:
        line = located.positions[key.wire].line
        raise HclError(f"only one {key.name} is allowed here; see line {line}", block.position)
    value: Any
    if key.shape is not None:
        value = _read_block(block, key.shape, scope)
        if key.kind is ValueKind.BLOCKS:
            value, item = earlier or [], value
            value.append(item)
            if len(value) > _MAX_BLOCKS:
                message = f"more {key.name} blocks than the limit of {_MAX_BLOCKS:,}"
                raise HclError(message, block.position)
        elif key.kind is ValueKind.BLOCK_MAP:
            value, item = earlier or {}, value
            if value.setdefault(block.labels[0], item) is not item:
                raise HclError(f'{key.name} "{block.labels[0]}" appears twice', block.position)
    elif block.labels or key.kind not in (ValueKind.FREE, ValueKind.TEXT_MAP, ValueKind.TEXTS_MAP):
        wanted = "takes no label" if block.labels else f"is not a block; write {key.name} = ..."
        raise HclError(f'"{key.name}" {wanted}', block.position)
    elif key.kind is ValueKind.FREE:
        value = _read_free(block, scope)
        for name in [name for name, item in value.items() if item is None]:
            del value[name]
    else:
        value = _read_map(block, key, earlier or LocatedObject(block.position), scope)
    located.put(key.wire, value, block.position)


def _read_map(
    block: HclBlock, key: SchemaKey, located: LocatedObject, scope: Scope
) -> LocatedObject:
    if block.body.blocks:
        message = f"a {key.name} block holds only lines of NAME = VALUE"
        raise HclError(message, block.body.blocks[0].position)
    convert = _to_texts if key.kind is ValueKind.TEXTS_MAP else values.to_string
    for name, attribute in block.body.attributes.items():
        located.put(name, evaluate_as(convert, attribute.expression, scope), attribute.position)
    return located


def _read_free(block: HclBlock, scope: Scope) -> LocatedObject:
    """Read a block with no schema. Its blocks become lists of objects, and its labels keys."""
    located = LocatedObject(block.position)
    for name, attribute in block.body.attributes.items():
        item = evaluate(attribute.expression, scope)
        if isinstance(attribute.expression, syntax.Object):
            item = [item]  # `labels = { }` means `labels { }`
        located.put(name, list(item) if isinstance(item, list) else item, attribute.position)
    for inner, inner_scope in expand_blocks(block.body, scope):
        earlier = located.setdefault(inner.type, [])
        if not isinstance(earlier, list):
            message = f'"{inner.type}" is written both as a block and with "="; choose one'
            raise HclError(message, inner.position)
        value: dict[str, Any] = _read_free(inner, inner_scope)
        for label in reversed(inner.labels):
            value = {label: [value]}
        scope.budget.spend_on(value, inner.position)
        located.positions.setdefault(inner.type, inner.position)
        earlier.append(value)
    return located


def _to_texts(value: Value) -> list[str]:
    return [values.to_string(item) for item in values.to_list(value)]


def _to_duration(value: Value) -> int:
    """A bare number counts nanoseconds."""
    return parse_duration(value) if isinstance(value, str) else _to_int64(value)


def _to_int64(value: Value) -> int:
    number = values.to_int(value)
    if abs(number) >= 2**63:
        raise ValueError("the number is out of range")
    return number


_CONVERSIONS: dict[ValueKind, Callable[[Value], Any]] = {
    ValueKind.TEXT: values.to_string,
    ValueKind.NUMBER: _to_int64,
    ValueKind.FLAG: values.to_bool,
    ValueKind.DURATION: _to_duration,
    ValueKind.TEXTS: _to_texts,
    ValueKind.NUMBERS: lambda value: [_to_int64(item) for item in values.to_list(value)],
    ValueKind.TEXT_MAP: lambda value: {
        k: values.to_string(v) for k, v in values.to_map(value).items()
    },
    ValueKind.TEXTS_MAP: lambda value: {k: _to_texts(v) for k, v in values.to_map(value).items()},
    ValueKind.FREE: values.to_map,
}
