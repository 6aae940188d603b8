"""Bodies, and the attributes and blocks in them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.evaluator import evaluate
from trimtab_shared.hcl.scope import Scope
from trimtab_shared.hcl.source import HclError, Position
from trimtab_shared.hcl.spelling import did_you_mean
from trimtab_shared.hcl.values import to_plain, to_string


class Attribute(Struct, frozen=True):
    name: str
    expression: syntax.Expression
    position: Position
    references: tuple[syntax.Reference, ...] = ()

    def value(self, scope: Scope | None = None) -> Any:
        """Evaluate the attribute to a value that JSON can hold, or raise `HclError`."""
        return to_plain(evaluate(self.expression, scope or Scope()))


class HclBlock(Struct, frozen=True):
    type: str
    labels: tuple[str, ...]
    body: Body
    position: Position


class Body(Struct, frozen=True):
    position: Position
    attributes: dict[str, Attribute]
    blocks: list[HclBlock]

    @classmethod
    def of_object(cls, expression: syntax.Expression) -> Body:
        """Convert `{ key = value }`, or a JSON object, to a body of attributes."""
        body = cls(expression.position, {}, [])
        for attribute in _members(expression):
            if attribute.name != "//":  # a comment, in the JSON form
                body.add(attribute, repeats=True)
        return body

    def add(self, attribute: Attribute, *, repeats: bool) -> None:
        """Add an attribute, or raise `HclError` if its name is already set.

        With `repeats`, objects under the same name are collected in a list, like repeated blocks.
        """
        name = attribute.name
        if (earlier := self.attributes.get(name)) is not None:
            items = (*_elements(earlier.expression), *_elements(attribute.expression))
            if not (repeats and all(isinstance(item, syntax.Object) for item in items)):
                message = f'"{name}" is already set, on line {earlier.position.line}'
                raise HclError(message, attribute.position)
            attribute = Attribute(name, syntax.Tuple(earlier.position, items), earlier.position)
        self.attributes[name] = attribute

    def names(self) -> list[tuple[str, Position]]:
        """Every attribute's name and every block's type, in the order of the file."""
        names = [(name, attribute.position) for name, attribute in self.attributes.items()]
        names += [(block.type, block.position) for block in self.blocks]
        return sorted(names, key=lambda entry: entry[1].offset)

    def check_names(self, valid: Collection[str]) -> None:
        for name, position in self.names():
            if name not in valid:
                raise HclError(f'unknown key "{name}"{did_you_mean(name, valid)}', position)

    def blocks_named(self, name: str, labels: int = 0) -> list[HclBlock]:
        """Return the blocks of one type, including those written as an attribute.

        Raises `HclError` unless each has exactly `labels` labels.
        """
        found = [block for block in self.blocks if block.type == name]
        if (attribute := self.attributes.get(name)) is not None:
            found += _blocks_in(attribute, name, (), labels)
        return [nested for block in found for nested in _with_labels(block, labels)]


def _with_labels(block: HclBlock, labels: int) -> Iterator[HclBlock]:
    """Yield the block if it has `labels` labels, or raise `HclError`.

    `plugin { docker { } }` is also read as `plugin "docker" { }`, which HCL 1 allowed.
    """
    if len(block.labels) == labels:
        yield block
    elif len(block.labels) < labels and block.body.blocks and not block.body.attributes:
        for inner in block.body.blocks:
            path = (*block.labels, inner.type, *inner.labels)
            yield from _with_labels(HclBlock(block.type, path, inner.body, inner.position), labels)
    else:
        wanted = {0: "no label", 1: "one label"}.get(labels, f"{labels} labels")
        raise HclError(f"a {block.type} block takes {wanted}", block.position)


def _blocks_in(
    attribute: Attribute, name: str, labels: tuple[str, ...], wanted: int
) -> Iterator[HclBlock]:
    for element in _elements(attribute.expression):
        if isinstance(element, syntax.Literal) and element.value is None:
            continue
        if len(labels) == wanted:
            yield HclBlock(name, labels, Body.of_object(element), attribute.position)
        else:
            for member in _members(element):
                yield from _blocks_in(member, name, (*labels, member.name), wanted)


def _elements(expression: syntax.Expression) -> tuple[syntax.Expression, ...]:
    return expression.items if isinstance(expression, syntax.Tuple) else (expression,)


def _members(expression: syntax.Expression) -> Iterator[Attribute]:
    if not isinstance(expression, syntax.Object):
        raise HclError("expected a block or an object in { }", expression.position)
    for key, value in expression.items:
        if not isinstance(key, syntax.Literal) or key.value is None:
            raise HclError("this key must be a plain name or string", key.position)
        yield Attribute(to_string(key.value), value, key.position)
