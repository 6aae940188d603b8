"""Go's text/template. Only this module and `syntax` know gotpl, whose version is pinned.

gotpl parses, formats, compares and brings Sprig. Its own evaluator is not used, because it drops a
missing value from a pipeline, loses the dot when `break` leaves a `with`, carries variables from
one turn of a loop into the next, and lets a template reach any attribute of any Python object.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence

import gotpl
from gotpl.funcs.sprig import generic_func_map, hermetic_text_func_map
from gotpl.parse import nodes
from gotpl.runtime.callables import invoke_template_function
from gotpl.runtime.results import unwrap_function_result
from gotpl.runtime.sync_vm import _builtin_functions, format_value
from gotpl.runtime.values import INVALID, UNTYPED_NIL

from trimtab_agent.templates.language.syntax import constant, parse
from trimtab_agent.templates.language.values import Functions, Map, Text, from_bytes, to_bytes
from trimtab_agent.templates.messages import MAX_OUTPUT_BYTES, MAX_STEPS

Scope = ChainMap[str, object]

_GOTPL = _builtin_functions("go")


class Failure(Exception):
    """A template is wrong, or past a limit. `__cause__` is what a function raised."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


def execute(source: str, delimiters: tuple[str, str], functions: Functions, strict: bool) -> bytes:
    """Raises `Failure`. With `strict`, a key that a map lacks is an error."""
    try:
        template = parse(source, delimiters)
    except gotpl.TemplateSyntaxError as error:
        raise Failure(error.line, str(error).partition(" ")[2]) from None
    run = _Run(template, BUILT_IN | functions, strict)
    try:
        run.block(template.root, None, ChainMap({"$": None}))
    except MemoryError:
        raise
    except Exception as error:
        line = to_bytes(source)[: run.position].count(b"\n") + 1
        cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
        if run.calling not in cause:
            cause = f"{run.calling}: {cause}"
        raise Failure(line, cause) from error
    return bytes(run.output)


class _Run:
    def __init__(self, template: nodes.ParsedTemplate, functions: Functions, strict: bool) -> None:
        self.output = bytearray()
        self.position = 0
        self.calling = ""
        self._defined = {definition.name: definition.body for definition in template.definitions}
        self._functions = {**functions, "executeTemplate": self._capture}
        self._strict = strict
        self._steps = 0

    def block(self, block: nodes.ListNode | None, dot: object, scope: Scope) -> None:
        self._step()
        for node in block.nodes if block else ():
            match node:
                case nodes.TextNode():
                    self._write(node.text)
                case nodes.ActionNode():
                    value = self._pipeline(node.pipeline, dot, scope)
                    if not node.pipeline.declarations:
                        self._write(format_value(value))
                case nodes.IfNode() | nodes.WithNode():
                    inner = scope.new_child()
                    if value := self._pipeline(node.pipeline, dot, inner):
                        is_with = isinstance(node, nodes.WithNode)
                        self.block(node.body, value if is_with else dot, inner)
                    else:
                        self.block(node.else_body, dot, inner)
                case nodes.RangeNode():
                    self._range(node, dot, scope.new_child())
                case nodes.BreakNode():
                    raise _Break
                case nodes.ContinueNode():
                    raise _Continue
                case nodes.TemplateCallNode() | nodes.BlockNode():
                    self.position = node.start
                    value = self._pipeline(node.pipeline, dot, scope) if node.pipeline else None
                    self._include(node.name, value)

    def _include(self, name: str, dot: object) -> None:
        if name not in self._defined:
            raise LookupError(f'no template is named "{name}"')
        self.block(self._defined[name], dot, ChainMap({"$": dot}))

    def _capture(self, name: str, dot: object = None) -> str:
        """What a defined template writes, as a value."""
        start = len(self.output)
        self._include(name, dot)
        text = from_bytes(bytes(self.output[start:]))
        del self.output[start:]
        return text

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise OverflowError(f"rendering takes more than {MAX_STEPS} steps")

    def _write(self, text: str) -> None:
        self.output += to_bytes(text)
        if len(self.output) > MAX_OUTPUT_BYTES:
            raise OverflowError(f"the output is larger than {MAX_OUTPUT_BYTES} bytes")

    def _range(self, node: nodes.RangeNode, dot: object, scope: Scope) -> None:
        declared = node.pipeline.declarations
        empty = True
        for key, item in _items(self._pipeline(node.pipeline, dot, scope)):
            empty = False
            for variable, value in zip(reversed(declared), (item, key), strict=False):
                _assign(scope, variable.name, value)
            try:
                self.block(node.body, item, scope.new_child())
            except _Continue:
                continue
            except _Break:
                break
        if empty:
            self.block(node.else_body, dot, scope)

    def _pipeline(self, pipeline: nodes.PipeNode, dot: object, scope: Scope) -> object:
        piped: list[object] = []
        for command in pipeline.commands:
            self.position = command.start
            piped = [self._command(command.arguments[0], command.arguments[1:], piped, dot, scope)]
        for variable in pipeline.declarations:
            if pipeline.is_assignment:
                _assign(scope, variable.name, piped[0])
            else:
                scope[variable.name] = piped[0]
        return piped[0]

    def _command(
        self,
        head: nodes.TermNode,
        rest: Sequence[nodes.TermNode],
        piped: list[object],
        dot: object,
        scope: Scope,
    ) -> object:
        self._step()
        lazy = (self._command(term, (), [], dot, scope) for term in rest)
        if isinstance(head, nodes.IdentifierNode) and head.name in ("and", "or"):
            if not (rest or piped):
                raise TypeError(f"{head.name} needs an argument")
            for value in lazy:
                if bool(value) == (head.name == "or"):
                    return value
            return piped[0] if piped else value
        arguments = [*lazy, *piped]
        match head:
            case nodes.IdentifierNode():
                return self._call(head.name, self._functions[head.name], arguments)
            case nodes.FieldNode():
                return self._fields(dot, head.fields, arguments)
            case nodes.VariableNode():
                return self._fields(scope[head.name], head.fields, arguments)
            case nodes.ParenthesizedNode():
                inner = self._pipeline(head.pipeline, dot, scope)
                return self._fields(inner, head.fields, arguments)
            case nodes.DotNode():
                return self._fields(dot, (), arguments)
        return self._fields(constant(head), (), arguments)

    def _fields(self, value: object, names: Sequence[str], arguments: list[object]) -> object:
        """Follow `.a.b.c`. The arguments are for the last, which must then be a method."""
        if value is None and not (self._strict or arguments):
            return None
        for number, name in enumerate(names, start=1):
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
            raise TypeError(f"{_kind(value)} has no field {name}")
        if self._strict and name not in value:
            raise ValueError(f'the map has no key "{name}"')
        return _index(value, name)

    def _call(self, name: str, function: Callable[..., object], arguments: list[object]) -> object:
        self.calling = name
        result = unwrap_function_result(invoke_template_function(name, function, arguments))
        self.calling = ""
        return None if result is INVALID or result is UNTYPED_NIL else result


def _assign(scope: Scope, name: str, value: object) -> None:
    next(level for level in scope.maps if name in level)[name] = value


def _kind(value: object) -> str:
    return "nil" if value is None else f"a value of type {type(value).__name__}"


def _items(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in sorted(value)]
    if isinstance(value, list | tuple | range):
        return enumerate(value)
    if type(value) is int:
        return enumerate(range(value))
    if value is None:
        return ()
    raise TypeError(f"cannot range over {_kind(value)}")


# Go's own functions, where gotpl's differ from them.


def _index(value: object, *keys: object) -> object:
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key, value.zero if isinstance(value, Map) else None)
        else:
            value = _GOTPL["index"](to_bytes(value) if isinstance(value, str) else value, key)
    return value


def _length(value: object) -> object:
    return _GOTPL["len"](to_bytes(value) if isinstance(value, str) else value)


def _slice(value: object, *bounds: object) -> object:
    part = _GOTPL["slice"](to_bytes(value) if isinstance(value, str) else value, *bounds)
    return from_bytes(part) if isinstance(part, bytes) else part


def _equal(value: object, other: object, *others: object) -> bool:
    return any(
        value is each if value is None or each is None else _GOTPL["eq"](value, each)
        for each in (other, *others)
    )


def _printable(value: object) -> object:
    return UNTYPED_NIL if value is None else value


class _Elements(list[object]):
    """Go applies a verb to each element of a list, as in `printf "%q" .Tags`."""

    def __go_format__(self, spec: gotpl.GoFormatSpec) -> str:
        precision = "" if spec.precision is None else f".{spec.precision}"
        layout = f"%{spec.flags}{spec.width or ''}{precision}{spec.verb}"
        return "[" + " ".join(_printf(layout, element) for element in self) + "]"


def _operand(value: object) -> object:
    if isinstance(value, list):
        return _Elements(value)
    return str(value) if isinstance(value, Text) else _printable(value)


def _printf(layout: str, *values: object) -> str:
    return str(_GOTPL["printf"](layout, *map(_operand, values)))


BUILT_IN: Functions = {
    **_GOTPL,
    **{f"sprig_{name}": function for name, function in hermetic_text_func_map().items()},
    "eq": _equal,
    "index": _index,
    "len": _length,
    "ne": lambda value, other: not _equal(value, other),
    "not": lambda value: not value,
    "print": lambda *values: _GOTPL["print"](*map(_printable, values)),
    "printf": _printf,
    "slice": _slice,
    "println": lambda *values: _GOTPL["println"](*map(_printable, values)),
}


def format_time(layout: str, seconds: int) -> str:
    """An instant in UTC, by one of Go's layouts."""
    return str(generic_func_map()["dateInZone"](layout, seconds, "UTC"))
