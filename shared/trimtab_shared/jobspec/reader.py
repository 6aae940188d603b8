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
from trimtab_shared.jobspec.schema.keys import Key, Kind, Shape
from trimtab_shared.jobspec.variables import Inputs, bind_variables

_MOST_BLOCKS = 1_000


class Placed(dict[str, Any]):
    """An object of a document, with its own position and those of its keys."""

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[str, Position] = {}

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key] = value
        self.positions.setdefault(key, position)


def read_hcl(body: Body, inputs: Inputs, scope: Scope) -> Placed:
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
        placed = Placed(expression.position)
        for key, item in expression.items:
            name = read_json(key)
            if name in placed:
                raise HclError(f'the key "{name}" appears twice', key.position)
            placed.put(name, read_json(item), key.position)
        return placed
    assert isinstance(expression, syntax.Literal)
    return expression.value


def _read_block(block: HclBlock, shape: Shape, scope: Scope) -> Placed:
    if len(block.labels) != bool(shape.label):
        form = f'{block.type} "NAME" {{' if shape.label else f"{block.type} {{"
        wanted = "one label" if shape.label else "no label"
        raise HclError(f"a {block.type} block takes {wanted}: {form}", block.position)
    placed = Placed(block.position)
    placed.update(shape.blank())
    if shape.label:
        placed[shape.label] = block.labels[0]
    for attribute in block.body.attributes.values():
        key = _find_key(block, shape, attribute.name, attribute.position)
        if key.shape is None:
            _read_attribute(placed, key, attribute, scope)
    for inner, inner_scope in _inner_blocks(block.body, shape, scope):
        _add_block(placed, _find_key(block, shape, inner.type, inner.position), inner, inner_scope)
    if shape.finish:
        shape.finish(placed)
    return placed


def _find_key(block: HclBlock, shape: Shape, name: str, position: Position) -> Key:
    if name not in shape.by_name:
        hint = did_you_mean(name, shape.by_name)
        raise HclError(f'a {block.type} block has no key "{name}"{hint}', position)
    return shape.by_name[name]


def _inner_blocks(body: Body, shape: Shape, scope: Scope) -> Iterator[tuple[HclBlock, Scope]]:
    yield from expand_blocks(body, scope)
    for name, attribute in body.attributes.items():
        if (inner := shape.by_name[name].shape) is not None:
            alone = Body(body.position, {name: attribute}, [])
            written = Body(body.position, {}, alone.blocks_named(name, labels=bool(inner.label)))
            yield from expand_blocks(written, scope)


def _read_attribute(placed: Placed, key: Key, attribute: Attribute, scope: Scope) -> None:
    value = evaluate(attribute.expression, scope)
    if value is not None:
        try:
            placed.put(key.wire, _CONVERSIONS[key.kind](value), attribute.position)
        except ValueError as error:
            raise HclError(f"{key.name}: {error}", attribute.expression.position) from None


def _add_block(placed: Placed, key: Key, block: HclBlock, scope: Scope) -> None:
    repeats = key.kind in (Kind.BLOCKS, Kind.BLOCK_MAP, Kind.TEXTS_MAP)
    earlier = placed.get(key.wire)
    if key.wire in placed.positions and not repeats:
        line = placed.positions[key.wire].line
        raise HclError(f"only one {key.name} is allowed here; see line {line}", block.position)
    value: Any
    if key.shape is not None:
        value = _read_block(block, key.shape, scope)
        if key.kind is Kind.BLOCKS:
            value, item = earlier or [], value
            value.append(item)
            if len(value) > _MOST_BLOCKS:
                message = f"more {key.name} blocks than the limit of {_MOST_BLOCKS:,}"
                raise HclError(message, block.position)
        elif key.kind is Kind.BLOCK_MAP:
            value, item = earlier or {}, value
            if value.setdefault(block.labels[0], item) is not item:
                raise HclError(f'{key.name} "{block.labels[0]}" appears twice', block.position)
    elif block.labels or key.kind not in (Kind.FREE, Kind.TEXT_MAP, Kind.TEXTS_MAP):
        wanted = "takes no label" if block.labels else f"is not a block; write {key.name} = ..."
        raise HclError(f'"{key.name}" {wanted}', block.position)
    elif key.kind is Kind.FREE:
        value = _read_free(block, scope)
        for name in [name for name, item in value.items() if item is None]:
            del value[name]
    else:
        value = _read_map(block, key, earlier or Placed(block.position), scope)
    placed.put(key.wire, value, block.position)


def _read_map(block: HclBlock, key: Key, placed: Placed, scope: Scope) -> Placed:
    if block.body.blocks:
        message = f"a {key.name} block holds only lines of NAME = VALUE"
        raise HclError(message, block.body.blocks[0].position)
    convert = _to_texts if key.kind is Kind.TEXTS_MAP else values.to_string
    for name, attribute in block.body.attributes.items():
        placed.put(name, evaluate_as(convert, attribute.expression, scope), attribute.position)
    return placed


def _read_free(block: HclBlock, scope: Scope) -> Placed:
    """Read a block with no schema. Its blocks become lists of objects, and its labels keys."""
    placed = Placed(block.position)
    for name, attribute in block.body.attributes.items():
        item = evaluate(attribute.expression, scope)
        if isinstance(attribute.expression, syntax.Object):
            item = [item]  # `labels = { }` means `labels { }`
        placed.put(name, list(item) if isinstance(item, list) else item, attribute.position)
    for inner, inner_scope in expand_blocks(block.body, scope):
        earlier = placed.setdefault(inner.type, [])
        if not isinstance(earlier, list):
            message = f'"{inner.type}" is written both as a block and with "="; choose one'
            raise HclError(message, inner.position)
        value: dict[str, Any] = _read_free(inner, inner_scope)
        for label in reversed(inner.labels):
            value = {label: [value]}
        scope.budget.spend_on(value, inner.position)
        placed.positions.setdefault(inner.type, inner.position)
        earlier.append(value)
    return placed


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


_CONVERSIONS: dict[Kind, Callable[[Value], Any]] = {
    Kind.TEXT: values.to_string,
    Kind.NUMBER: _to_int64,
    Kind.FLAG: values.to_bool,
    Kind.DURATION: _to_duration,
    Kind.TEXTS: _to_texts,
    Kind.NUMBERS: lambda value: [_to_int64(item) for item in values.to_list(value)],
    Kind.TEXT_MAP: lambda value: {k: values.to_string(v) for k, v in values.to_map(value).items()},
    Kind.TEXTS_MAP: lambda value: {k: _to_texts(v) for k, v in values.to_map(value).items()},
    Kind.FREE: values.to_map,
}
