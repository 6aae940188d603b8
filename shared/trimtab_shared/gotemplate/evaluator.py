"""Runs a parsed template."""

import dataclasses
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Literal

from trimtab_shared.gotemplate import syntax
from trimtab_shared.gotemplate.built_in import BUILT_IN, index
from trimtab_shared.gotemplate.calls import call_function
from trimtab_shared.gotemplate.formatting import format_value
from trimtab_shared.gotemplate.values import Functions, Map, from_bytes, to_bytes

# Go's option `missingkey`, for a key that a map lacks. "default" gives nil for the whole chain of
# fields, "zero" gives the zero value of the map's elements, and "error" fails.
MissingKey = Literal["default", "zero", "error"]

_Variables = ChainMap[str, object]


class TemplateExecutionError(Exception):
    """A template failed or passed a limit at `line`. `__cause__` is the original error."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


def execute(
    template: syntax.ParsedTemplate,
    functions: Functions,
    *,
    dot: object = None,
    missing_key: MissingKey = "default",
    max_steps: float = math.inf,
    max_output_bytes: float = math.inf,
    on_missing: Callable[[str], None] = lambda function: None,
) -> bytes:
    """Return the output, or raise `TemplateExecutionError` or MemoryError.

    `functions` must hold those that the template was parsed with, except `executeTemplate`, which
    is provided here. A step is a term of a pipeline, or one pass through a body. `on_missing`
    is called before a missing value is passed to a function, with its name, or printed, with "".
    """
    execution = _Execution(
        template, functions, missing_key, max_steps, max_output_bytes, on_missing
    )
    try:
        execution.run(template.body, dot, ChainMap({"$": dot}))
    except MemoryError:
        raise
    except Exception as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
        if execution.calling not in cause:
            cause = f"{execution.calling}: {cause}"
        line = syntax.line_at(template.source, execution.offset)
        raise TemplateExecutionError(line, cause) from error
    return bytes(execution.output)


class _Execution:
    def __init__(
        self,
        template: syntax.ParsedTemplate,
        functions: Functions,
        missing_key: MissingKey,
        max_steps: float,
        max_output_bytes: float,
        on_missing: Callable[[str], None],
    ) -> None:
        self.output = bytearray()
        # For error messages: the place in the source, and the function that is running.
        self.offset = 0
        self.calling = ""
        self._definitions = template.definitions
        self._functions = {**BUILT_IN, **functions, "executeTemplate": self._capture}
        self._missing_key = missing_key
        self._max_steps = max_steps
        self._max_output_bytes = max_output_bytes
        self._on_missing = on_missing
        self._steps = 0

    def run(self, body: syntax.Nodes, dot: object, scope: _Variables) -> None:
        self._step()
        for node in body:
            match node:
                case str():
                    self._write(node)
                case syntax.Pipeline():
                    value = self._pipeline(node, dot, scope)
                    if not node.variables:
                        if value is None:
                            self._on_missing("")
                        self._write(format_value(value))
                case syntax.ControlStructure(keyword="range"):
                    self._range(node, dot, scope.new_child())
                case syntax.ControlStructure():
                    inner = scope.new_child()
                    if value := self._pipeline(node.pipeline, dot, inner):
                        self.run(node.body, value if node.keyword == "with" else dot, inner)
                    else:
                        self.run(node.else_body, dot, inner)
                case syntax.LoopJump():
                    raise _Break if node.keyword == "break" else _Continue
                case syntax.TemplateCall():
                    self.offset = node.offset
                    value = self._pipeline(node.pipeline, dot, scope) if node.pipeline else None
                    self._include(node.name, value)

    def _include(self, name: str, dot: object) -> None:
        if name not in self._definitions:
            raise LookupError(f'no template is named "{name}"')
        self.run(self._definitions[name], dot, ChainMap({"$": dot}))

    def _capture(self, name: str, dot: object = None) -> str:
        """Run a defined template, and return its output instead of writing it."""
        start = len(self.output)
        self._include(name, dot)
        text = from_bytes(bytes(self.output[start:]))
        del self.output[start:]
        return text

    def _step(self) -> None:
        self._steps += 1
        if self._steps > self._max_steps:
            raise OverflowError(f"rendering takes more than {self._max_steps} steps")

    def _write(self, text: str) -> None:
        self.output += to_bytes(text)
        if len(self.output) > self._max_output_bytes:
            raise OverflowError(f"the output is larger than {self._max_output_bytes} bytes")

    def _range(self, node: syntax.ControlStructure, dot: object, scope: _Variables) -> None:
        empty = True
        for key, item in _items(self._pipeline(node.pipeline, dot, scope)):
            empty = False
            for name, value in zip(reversed(node.pipeline.variables), (item, key), strict=False):
                _assign(scope, name, value)
            try:
                self.run(node.body, item, scope.new_child())
            except _Continue:
                continue
            except _Break:
                break
        if empty:
            self.run(node.else_body, dot, scope)

    def _pipeline(self, pipeline: syntax.Pipeline, dot: object, scope: _Variables) -> object:
        piped: list[object] = []
        for stage in pipeline.stages:
            self.offset = stage.offset
            piped = [self._evaluate(stage.head, stage.arguments, piped, dot, scope)]
        for name in pipeline.variables:
            if pipeline.is_assignment:
                _assign(scope, name, piped[0])
            else:
                scope[name] = piped[0]
        return piped[0]

    def _evaluate(
        self,
        head: syntax.Term,
        terms: Sequence[syntax.Term],
        piped: list[object],
        dot: object,
        scope: _Variables,
    ) -> object:
        """The value of `head`, with `terms` and then the piped value, if any, as its arguments."""
        self._step()
        lazy = (self._evaluate(term, (), [], dot, scope) for term in terms)
        if isinstance(head, syntax.FunctionName) and head.name in ("and", "or"):
            if not (terms or piped):
                raise TypeError(f"{head.name} needs an argument")
            for value in lazy:
                if bool(value) == (head.name == "or"):
                    return value
            return piped[0] if piped else value
        arguments = [*lazy, *piped]
        if isinstance(head, syntax.FunctionName):
            for term, value in zip_longest(terms, arguments):
                if value is None and not isinstance(term, syntax.Constant):
                    self._on_missing(head.name)
            return self._call(head.name, self._functions[head.name], arguments)
        if isinstance(head, syntax.Constant):
            return self._fields(head.value, (), arguments)
        if isinstance(head.subject, syntax.Pipeline):
            return self._fields(self._pipeline(head.subject, dot, scope), head.fields, arguments)
        return self._fields(scope[head.subject] if head.subject else dot, head.fields, arguments)

    def _fields(self, value: object, names: Sequence[str], arguments: list[object]) -> object:
        """Follow `.a.b.c`. The arguments are for the last field, which must then be a method."""
        if value is None and not (self._missing_key == "error" or arguments):
            return None
        for number, name in enumerate(names, start=1):
            if self._missing_key == "default" and type(value) is dict and name not in value:
                value = None
                break
            value = self._field(value, name)
            if callable(value) and number == len(names):
                return self._call(name, value, arguments)
            if callable(value):
                value = self._call(name, value, [])
        if arguments:
            raise TypeError("only a function or a method takes arguments")
        return value

    def _field(self, value: object, name: str) -> object:
        is_struct = dataclasses.is_dataclass(value) or isinstance(value, Map)
        if is_struct and name[0].isupper() and hasattr(value, name):
            return getattr(value, name)
        if not isinstance(value, Mapping):
            raise TypeError(f"{_describe(value)} has no field {name}")
        if self._missing_key == "error" and name not in value:
            raise ValueError(f'the map has no key "{name}"')
        return index(value, name)

    def _call(self, name: str, function: Callable[..., object], arguments: list[object]) -> object:
        self.calling = name
        result = call_function(name, function, arguments)
        self.calling = ""
        return result


def _assign(scope: _Variables, name: str, value: object) -> None:
    next(level for level in scope.maps if name in level)[name] = value


def _describe(value: object) -> str:
    return "nil" if value is None else f"a value of type {type(value).__name__}"


def _items(value: object) -> Iterable[tuple[object, object]]:
    """The keys and elements that `range` visits, in Go's order."""
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in sorted(value)]
    if isinstance(value, list | tuple | range):
        return enumerate(value)
    if type(value) is int:
        return enumerate(range(value))
    if value is None:
        return ()
    raise TypeError(f"cannot range over {_describe(value)}")
