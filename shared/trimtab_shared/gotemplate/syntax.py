"""The tree of a parsed template. Each `offset` counts characters from the start of the source."""

from __future__ import annotations

from dataclasses import dataclass


class TemplateSyntaxError(Exception):
    """A template cannot be parsed. Its str() is the cause, without the `line`."""

    def __init__(self, cause: str, source: str, offset: int) -> None:
        super().__init__(cause)
        self.line = line_at(source, offset)


def line_at(source: str, offset: int) -> int:
    return source.count("\n", 0, offset) + 1


@dataclass(frozen=True, slots=True)
class Constant:
    value: object


@dataclass(frozen=True, slots=True)
class FunctionName:
    name: str


@dataclass(frozen=True, slots=True)
class FieldChain:
    """`.a.b`, `$x.a` or `(pipeline).a`. There may be no fields, as in `.` and `$x`."""

    subject: str | Pipeline | None  # a variable's name, a pipeline, or None for the dot
    fields: tuple[str, ...]


Term = Constant | FunctionName | FieldChain


@dataclass(frozen=True, slots=True)
class PipelineStage:
    """A value, or a function or method with its arguments."""

    head: Term
    arguments: tuple[Term, ...]
    offset: int


@dataclass(frozen=True, slots=True)
class Pipeline:
    """`$x := a | b`. As a node of a body it prints its value, unless it sets variables."""

    stages: tuple[PipelineStage, ...]
    variables: tuple[str, ...] = ()
    is_assignment: bool = False  # `=`, which sets existing variables, and not `:=`


@dataclass(frozen=True, slots=True)
class ControlStructure:
    keyword: str  # "if", "with" or "range"
    pipeline: Pipeline
    body: Nodes
    else_body: Nodes


@dataclass(frozen=True, slots=True)
class LoopJump:
    keyword: str  # "break" or "continue"


@dataclass(frozen=True, slots=True)
class TemplateCall:
    """`template "name" pipeline`, or the call that a `block` makes."""

    name: str
    pipeline: Pipeline | None
    offset: int


TemplateNode = str | Pipeline | ControlStructure | LoopJump | TemplateCall  # a str is plain text
Nodes = tuple[TemplateNode, ...]


@dataclass(frozen=True, slots=True)
class ParsedTemplate:
    source: str
    body: Nodes
    definitions: dict[str, Nodes]  # by the name given to `define` or `block`
