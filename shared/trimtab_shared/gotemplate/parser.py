"""Parses a template by recursive descent, and checks its function and variable names."""

from collections import ChainMap
from collections.abc import Callable, Container
from itertools import islice

from trimtab_shared.gotemplate import literals, syntax
from trimtab_shared.gotemplate.lexer import TemplateToken, tokenize
from trimtab_shared.gotemplate.syntax import Nodes, TemplateSyntaxError

MAX_NESTING = 100  # of control structures, and of parentheses

BUILT_IN_NAMES = frozenset(
    {"and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "call", "index", "len", "slice"}
    | {"print", "printf", "println", "html", "js", "urlquery"}
)
_KEYWORDS = (
    "block",
    "break",
    "continue",
    "define",
    "else",
    "end",
    "if",
    "range",
    "template",
    "with",
)
_CONSTANTS = {"true": True, "false": False, "nil": None}
_LITERALS: dict[str, Callable[[str], object]] = {
    "number": literals.number_value,
    "string": literals.string_value,
    "character": literals.character_value,
}
_TOO_DEEP = "template nesting limit exceeded"

_Declared = ChainMap[str, None]  # the names of the variables in scope


def parse(
    source: str,
    functions: Container[str] = (),
    delimiters: tuple[str, str] = ("{{", "}}"),
    max_tokens: int | None = None,
) -> syntax.ParsedTemplate:
    """Parse a template that may call `functions` and Go's built-in ones.

    Raises `TemplateSyntaxError`, also for an unknown function or an undeclared variable.
    """
    return _TemplateParser(source, functions, delimiters, max_tokens).template()


class _TemplateParser:
    def __init__(
        self,
        source: str,
        functions: Container[str],
        delimiters: tuple[str, str],
        max_tokens: int | None,
    ) -> None:
        self._source = source
        self._functions = functions
        self._tokens = list(islice(tokenize(source, *delimiters), max_tokens))
        if (last := self._tokens[-1]).kind != "eof":
            raise self._error(f"the template is over the limit of {max_tokens} tokens", last)
        self._index = 0
        self._definitions: dict[str, Nodes] = {}
        self._open_ranges = 0
        self._open_parentheses = 0

    def template(self) -> syntax.ParsedTemplate:
        try:
            body = self._body(ChainMap({"$": None}), depth=0, until=())
        except RecursionError:  # a chain of `else if` has no limit of its own
            raise self._error(_TOO_DEEP) from None
        return syntax.ParsedTemplate(self._source, body, self._definitions)

    def _body(self, scope: _Declared, depth: int, until: tuple[str, ...]) -> Nodes:
        """Read nodes, and stop before a keyword in `until`, or at the end if that is empty."""
        if depth > MAX_NESTING:
            raise self._error(_TOO_DEEP)
        nodes: list[syntax.TemplateNode] = []
        while self._next.kind != "eof":
            token = self._take()
            if token.kind == "text":
                nodes.append(token.text)
            elif self._next.text in until:
                return tuple(nodes)
            elif node := self._action(scope, depth, token.offset):
                nodes.append(node)
        if until:
            raise self._error("unexpected EOF")
        return tuple(nodes)

    def _action(self, scope: _Declared, depth: int, offset: int) -> syntax.TemplateNode | None:
        """Read what follows an opening delimiter. Return None for a `define`."""
        if self._next.text not in _KEYWORDS:
            return self._pipeline(scope, "close")
        token = self._take()
        match keyword := token.text:
            case "if" | "with" | "range":
                return self._control(keyword, scope, depth)
            case "break" | "continue":
                if not self._open_ranges:
                    raise self._error(f"{keyword} outside range", token)
                self._expect("close")
                return syntax.LoopJump(keyword)
            case "define":
                if depth:
                    raise self._error("unexpected define in control body", token)
                name = self._template_name()
                self._expect("close")
                self._define(name, depth)
                return None
            case "template" | "block":
                name = self._template_name()
                if keyword == "template" and self._accept("close"):
                    return syntax.TemplateCall(name, None, offset)
                pipeline = self._pipeline(scope, "close", max_variables=0)
                if keyword == "block":
                    self._define(name, depth)
                return syntax.TemplateCall(name, pipeline, offset)
        raise self._error(f"unexpected {keyword}", token)

    def _control(self, keyword: str, outer: _Declared, depth: int) -> syntax.ControlStructure:
        is_range = keyword == "range"
        scope = outer.new_child()
        pipeline = self._pipeline(scope, "close", max_variables=2 if is_range else 1)
        self._open_ranges += is_range
        body = self._body(scope, depth + 1, until=("else", "end"))
        self._open_ranges -= is_range
        else_body: Nodes = ()
        if self._take().text == "else":
            if self._next.text == keyword and not is_range:  # `else if` shares this one's `end`
                self._take()
                chained = self._control(keyword, scope, depth)
                return syntax.ControlStructure(keyword, pipeline, body, (chained,))
            self._expect("close")
            else_body = self._body(scope, depth + 1, until=("end",))
            self._take()
        self._expect("close")
        return syntax.ControlStructure(keyword, pipeline, body, else_body)

    def _template_name(self) -> str:
        if self._next.kind != "string":
            raise self._error("expected quoted template name")
        return str(self._literal(self._take()))

    def _define(self, name: str, depth: int) -> None:
        """Read a named template up to its `end`. A name may repeat if only one body has content."""
        body = self._body(ChainMap({"$": None}), depth + 1, until=("end",))
        self._take()
        self._expect("close")
        earlier = self._definitions.setdefault(name, body)
        if earlier is not body and not _is_blank(body):
            if not _is_blank(earlier):
                raise self._error(f"multiple definition of {name}")
            self._definitions[name] = body

    def _pipeline(self, scope: _Declared, closer: str, max_variables: int = 1) -> syntax.Pipeline:
        """Read a pipeline and its `closer`, and add the variables that it declares to `scope`."""
        variables, is_assignment = self._variables()
        stages = [self._stage(scope, closer)]
        while self._accept("|") and self._next.kind != closer:
            stages.append(stage := self._stage(scope, closer))
            if isinstance(stage.head, syntax.Constant) or stage.head == syntax.FieldChain(None, ()):
                raise self._error(f"non executable command in pipeline stage {len(stages)}")
        self._expect(closer)
        if variables and not max_variables:
            raise self._error("declaration not allowed in this pipeline", variables[0])
        if len(variables) > max_variables:
            raise self._error("too many declarations in command", variables[max_variables])
        for variable in variables:
            if is_assignment:
                self._require_declared(variable, scope)
            else:
                scope[variable.text] = None
        return syntax.Pipeline(tuple(stages), tuple(v.text for v in variables), is_assignment)

    def _variables(self) -> tuple[list[TemplateToken], bool]:
        """Read `$a, $b :=` or `$a =` if that comes next. The flag is true for `=`."""
        start = self._index
        variables = []
        while self._next.kind == "variable":
            variables.append(self._take())
            if self._next.kind in (":=", "="):
                return variables, self._take().kind == "="
            if not self._accept(","):
                break
            if self._next.kind != "variable":
                raise self._error("expected variable after comma")
        self._index = start
        return [], False

    def _stage(self, scope: _Declared, closer: str) -> syntax.PipelineStage:
        first = self._next
        if first.kind in (closer, "|"):
            raise self._error(
                "unexpected pipe" if first.kind == "|" else "missing value for command"
            )
        head = self._term(scope)
        arguments = []
        while self._next.kind not in (closer, "|"):
            if not self._next.after_space:
                raise self._unexpected(self._next)
            arguments.append(self._term(scope))
        return syntax.PipelineStage(head, tuple(arguments), first.offset)

    def _term(self, scope: _Declared) -> syntax.Term:
        token = self._take()
        match token.kind:
            case "number" | "string" | "character":
                return syntax.Constant(self._literal(token))
            case ".":
                return syntax.FieldChain(None, ())
            case "field":
                return syntax.FieldChain(None, (token.text[1:], *self._fields()))
            case "variable":
                self._require_declared(token, scope)
                return syntax.FieldChain(token.text, self._fields())
            case "(":
                if self._open_parentheses == MAX_NESTING:
                    raise self._error(_TOO_DEEP, token)
                self._open_parentheses += 1
                pipeline = self._pipeline(scope, ")")
                self._open_parentheses -= 1
                return syntax.FieldChain(pipeline, self._fields())
            case "name" if token.text in _CONSTANTS:
                return syntax.Constant(_CONSTANTS[token.text])
            case "name" if token.text not in _KEYWORDS:
                return self._function(token)
        raise self._unexpected(token)

    def _function(self, token: TemplateToken) -> syntax.Term:
        if token.text not in self._functions and token.text not in BUILT_IN_NAMES:
            raise self._error(f"function {token.text!r} not defined", token)
        function = syntax.FunctionName(token.text)
        if fields := self._fields():  # `scratch.Get` means `(scratch).Get`
            call = syntax.PipelineStage(function, (), token.offset)
            return syntax.FieldChain(syntax.Pipeline((call,)), fields)
        return function

    def _fields(self) -> tuple[str, ...]:
        fields = []
        while self._next.kind == "field" and not self._next.after_space:
            fields.append(self._take().text[1:])
        return tuple(fields)

    def _literal(self, token: TemplateToken) -> object:
        try:
            return _LITERALS[token.kind](token.text)
        except ValueError as error:
            raise self._error(str(error), token) from None

    def _require_declared(self, variable: TemplateToken, scope: _Declared) -> None:
        if variable.text not in scope:
            raise self._error(f"undefined variable {variable.text!r}", variable)

    @property
    def _next(self) -> TemplateToken:
        return self._tokens[self._index]

    def _take(self) -> TemplateToken:
        self._index += 1
        return self._tokens[self._index - 1]

    def _accept(self, kind: str) -> bool:
        if found := self._next.kind == kind:
            self._take()
        return found

    def _expect(self, kind: str) -> None:
        if not self._accept(kind):
            raise self._unexpected(self._next)

    def _unexpected(self, token: TemplateToken) -> TemplateSyntaxError:
        return self._error(f"unexpected {token.text!r}", token)

    def _error(self, cause: str, token: TemplateToken | None = None) -> TemplateSyntaxError:
        return TemplateSyntaxError(cause, self._source, (token or self._next).offset)


def _is_blank(body: Nodes) -> bool:
    return all(isinstance(node, str) and node.isspace() for node in body)
