"""The tree of an expression.

Runs of operators and of indexes are flat lists, so a tree is only as deep as its brackets.
"""

from __future__ import annotations

from decimal import Decimal

from msgspec import Struct

from trimtab_shared.hcl.source import Position


class Expression(Struct, frozen=True):
    position: Position


class Literal(Expression, frozen=True):
    value: str | int | Decimal | bool | None


class Reference(Expression, frozen=True):
    """A name and the constant keys after it: `var.ports[0]`."""

    name: str
    keys: tuple[Literal, ...]
    end: int


class Splat(Expression, frozen=True):
    """`[*]` or `.*`, which applies the steps that follow it to each element.

    `reach` is the number of steps that `.*` applies. It is None for `[*]`, which applies them all.
    """

    reach: int | None


class Traversal(Expression, frozen=True):
    subject: Expression
    steps: tuple[Expression, ...]  # each a key or a Splat


class Tuple(Expression, frozen=True):
    items: tuple[Expression, ...]


class Object(Expression, frozen=True):
    items: tuple[tuple[Expression, Expression], ...]


class FunctionCall(Expression, frozen=True):
    name: str
    arguments: tuple[Expression, ...]
    expands_last: bool


class Unary(Expression, frozen=True):
    operator: str
    operand: Expression


class Operation(Expression, frozen=True):
    """Binary operators, applied from left to right."""

    first: Expression
    rest: tuple[tuple[str, Expression], ...]


class Conditional(Expression, frozen=True):
    condition: Expression
    if_true: Expression
    if_false: Expression


class Loop(Struct, frozen=True):
    """`for key_name, value_name in collection`."""

    key_name: str | None
    value_name: str
    collection: Expression


class For(Expression, frozen=True):
    loop: Loop
    key: Expression | None  # None builds a list
    value: Expression
    condition: Expression | None
    groups: bool


class StringTemplate(Expression, frozen=True):
    parts: tuple[Expression, ...]


class TemplateFor(Expression, frozen=True):
    loop: Loop
    body: StringTemplate
