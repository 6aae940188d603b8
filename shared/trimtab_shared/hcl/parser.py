"""HCL's native syntax, by recursive descent."""

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.body import Attribute, Body, HclBlock
from trimtab_shared.hcl.lexer import Lexer
from trimtab_shared.hcl.source import HclError, Position, SourceFile
from trimtab_shared.hcl.templates import parse_template, parse_whole_template
from trimtab_shared.hcl.token_limit import check_limits, native_tokens
from trimtab_shared.hcl.values import to_number

_PRECEDENCE = {
    symbol: level
    for level, symbols in enumerate(["||", "&&", "== !=", "< <= > >=", "+ -", "* / %"])
    for symbol in symbols.split()
}
_KEYWORDS = {"true": True, "false": False, "null": None}


def parse_body(source: SourceFile, *, lenient: bool = False) -> Body:
    return _BodyParser(source, lenient).body(Position(source, 0), "end")


def parse_expression(text: str, filename: str) -> syntax.Expression:
    """Read text that is one expression, such as the value of a `-var` flag."""
    parser = _ExpressionParser(SourceFile.decode(text, filename))
    with parser.lexer.nested(newlines=False):
        expression = parser.expression()
        parser.lexer.expect("end", "the end of the value")
    return expression


def parse_unquoted(text: str, filename: str) -> syntax.Expression:
    """Read text that is a string's content: a template with no quotes and no backslash escapes."""
    return parse_whole_template(_ExpressionParser(SourceFile(filename, text), template=True))


class _ExpressionParser:
    def __init__(self, source: SourceFile, *, template: bool = False) -> None:
        check_limits(source, native_tokens(source.text, template=template))
        self.lexer = Lexer(source)
        self.references: list[syntax.Reference] = []

    def expression(self) -> syntax.Expression:
        condition = self._operation(0)
        if not self.lexer.accept("?"):
            return condition
        with self.lexer.nested():
            if_true = self.expression()
            self.lexer.expect(":")
            return syntax.Conditional(condition.position, condition, if_true, self.expression())

    def loop(self) -> syntax.Loop:
        """Read what follows `for`, up to and including the collection."""
        key_name, value_name = None, self.lexer.expect("name", "a name").text
        if self.lexer.accept(","):
            key_name, value_name = value_name, self.lexer.expect("name", "a name").text
        if not self.lexer.accept("in"):
            raise self.lexer.unexpected('"in"')
        return syntax.Loop(key_name, value_name, self.expression())

    def _operation(self, lowest: int) -> syntax.Expression:
        first = self._term()
        rest = []
        while (level := _PRECEDENCE.get(self.lexer.peek().kind, -1)) >= lowest:
            operator = self.lexer.take().kind
            with self.lexer.nested():
                rest.append((operator, self._operation(level + 1)))
        return syntax.Operation(first.position, first, tuple(rest)) if rest else first

    def _term(self) -> syntax.Expression:
        position = self.lexer.position()
        if self.lexer.peek().kind in ("-", "!"):
            with self.lexer.nested():
                return syntax.Unary(position, self.lexer.take().kind, self._term())
        subject = self._primary(position)
        if isinstance(subject, syntax.Reference) and subject.position is position:
            subject = self._reference(subject)
        steps = self._steps()
        return syntax.Traversal(position, subject, tuple(steps)) if steps else subject

    def _primary(self, position: Position) -> syntax.Expression:
        lexer = self.lexer
        if lexer.peek().kind not in ("number", "name", '"', "heredoc", "(", "[", "{"):
            raise lexer.unexpected("a value")
        token = lexer.take()
        match token.kind:
            case "number":
                return self._number(token.text, position)
            case '"' | "heredoc":
                return parse_template(self, token)
            case "(":
                return self._enclosed(")")
            case "[":
                return self._tuple(position)
            case "{":
                return self._object(position)
        if lexer.accept("("):
            return self._call(token.text, position)
        if token.text in _KEYWORDS:
            return syntax.Literal(position, _KEYWORDS[token.text])
        return syntax.Reference(position, token.text, (), token.end)

    def _number(self, text: str, position: Position) -> syntax.Literal:
        try:
            return syntax.Literal(position, to_number(text))
        except ValueError as error:
            raise HclError(str(error), position) from None

    def _enclosed(self, closer: str) -> syntax.Expression:
        with self.lexer.nested(newlines=False):
            inner = self.expression()
            self.lexer.expect(closer)
        return inner

    def _reference(self, root: syntax.Reference) -> syntax.Reference:
        """Extend a bare name with the constant keys that follow it."""
        keys: list[syntax.Literal] = []
        end = root.end
        while constant := self._constant_keys():
            keys += constant
            end = self.lexer.offset
        reference = syntax.Reference(root.position, root.name, tuple(keys), end)
        self.references.append(reference)
        return reference

    def _constant_keys(self) -> list[syntax.Literal]:
        """Take `.name`, `.0` or `["key"]` if that comes next; else take nothing."""
        lexer = self.lexer
        start = lexer.offset
        if lexer.accept(".") and lexer.peek().kind != "*":
            return self._dotted_keys()
        lexer.offset = start
        if lexer.accept("[") and lexer.peek().kind in ("number", '"'):
            # Only plain text is tried, so that going back never reads a subtree twice.
            ahead = lexer.source.text[lexer.offset : lexer.offset + 256].partition("]")[0]
            if "{" not in ahead and "[" not in ahead and len(ahead) < 256:
                key = self._enclosed("]")
                if isinstance(key, syntax.Literal):
                    return [key]
        lexer.offset = start
        return []

    def _dotted_keys(self) -> list[syntax.Literal]:
        position = self.lexer.position()
        if self.lexer.peek().kind == "number":  # in `a.0.1`, "0.1" is one token
            return [self._number(part, position) for part in self.lexer.take().text.split(".")]
        return [syntax.Literal(position, self.lexer.expect("name", "a name after the dot").text)]

    def _steps(self) -> list[syntax.Expression]:
        lexer = self.lexer
        steps: list[syntax.Expression] = []
        while lexer.peek().kind in (".", "["):
            position = lexer.position()
            if lexer.take().kind == "[":
                if lexer.accept("*"):
                    lexer.expect("]")
                    steps.append(syntax.Splat(position, None))
                else:
                    steps.append(self._enclosed("]"))
            elif lexer.accept("*"):
                keys: list[syntax.Literal] = []
                while lexer.accept("."):
                    keys += self._dotted_keys()
                steps += [syntax.Splat(position, len(keys)), *keys]
            else:
                steps += self._dotted_keys()
        return steps

    def _call(self, name: str, position: Position) -> syntax.FunctionCall:
        arguments = []
        expands = False
        with self.lexer.nested(newlines=False):
            while self.lexer.peek().kind != ")":
                arguments.append(self.expression())
                if (expands := self.lexer.accept("...")) or not self.lexer.accept(","):
                    break
            self.lexer.expect(")", 'a comma or ")"')
        return syntax.FunctionCall(position, name, tuple(arguments), expands)

    def _tuple(self, position: Position) -> syntax.Expression:
        items = []
        with self.lexer.nested(newlines=False):
            if self.lexer.accept("for"):
                return self._for(position, "]")
            while self.lexer.peek().kind != "]":
                items.append(self.expression())
                if not self.lexer.accept(","):
                    break
            self.lexer.expect("]", 'a comma or "]"')
        return syntax.Tuple(position, tuple(items))

    def _object(self, position: Position) -> syntax.Expression:
        lexer = self.lexer
        with lexer.nested(newlines=False):
            if lexer.accept("for"):
                return self._for(position, "}")
        items = []
        with lexer.nested(newlines=True):
            lexer.skip_newlines()
            while not lexer.accept("}"):
                key = self._object_key()
                if not lexer.accept(":"):
                    lexer.expect("=", '"=" after the key')
                items.append((key, self.expression()))
                if not lexer.accept(",") and lexer.peek().kind not in ("newline", "}"):
                    raise lexer.unexpected('a comma, a new line or "}"')
                lexer.skip_newlines()
        return syntax.Object(position, tuple(items))

    def _object_key(self) -> syntax.Expression:
        first = self.lexer.peek()
        key = self.expression()
        if first.kind == "name" and self.lexer.offset == first.end:
            if isinstance(key, syntax.Reference):
                self.references.pop()
            return syntax.Literal(key.position, first.text)
        if first.kind == "name" and isinstance(key, syntax.Reference):
            raise HclError(
                "put a key with dots in quotes, or in parentheses if it is a reference",
                key.position,
            )
        return key

    def _for(self, position: Position, closer: str) -> syntax.For:
        loop = self.loop()
        self.lexer.expect(":")
        key = None
        if closer == "}":
            key = self.expression()
            self.lexer.expect("=>")
        value = self.expression()
        groups = key is not None and self.lexer.accept("...")
        condition = self.expression() if self.lexer.accept("if") else None
        self.lexer.expect(closer)
        return syntax.For(position, loop, key, value, condition, groups)


class _BodyParser(_ExpressionParser):
    def __init__(self, source: SourceFile, lenient: bool) -> None:
        super().__init__(source)
        self._lenient = lenient

    def body(self, position: Position, closer: str) -> Body:
        lexer = self.lexer
        body = Body(position, {}, [])
        lexer.skip_newlines()
        while lexer.peek().kind != closer:
            if lexer.peek().kind == "end":
                raise HclError('this block is never closed with "}"', position)
            self._item(body)
            if self._lenient:
                lexer.accept(",")
            elif lexer.peek().kind not in ("newline", "end", closer):
                raise self._missing_newline()
            lexer.skip_newlines()
        lexer.take()
        return body

    def _missing_newline(self) -> HclError:
        lexer = self.lexer
        token = lexer.peek()
        if token.kind == "name" and lexer.source.text[token.start - 1].isdigit():
            message = 'a number cannot have a unit; a duration goes in quotes, as in "30s"'
            return HclError(message, lexer.position())
        return lexer.unexpected("a new line, since each setting has a line of its own")

    def _item(self, body: Body) -> None:
        lexer = self.lexer
        position = lexer.position()
        name = self._key()
        if lexer.accept("="):
            self.references = []
            attribute = Attribute(name, self.expression(), position, tuple(self.references))
            body.add(attribute, repeats=self._lenient)
            return
        labels = []
        while lexer.peek().kind in ("name", '"'):
            labels.append(self._label())
        if self._lenient:
            lexer.skip_newlines()
        lexer.expect("{", f'"{{" to open the {name} block' if labels else '"=" or "{"')
        with lexer.nested(newlines=True):
            body.blocks.append(HclBlock(name, tuple(labels), self.body(position, "}"), position))

    def _key(self) -> str:
        lexer = self.lexer
        position = lexer.position()
        quoted = lexer.peek().kind == '"'
        name = self._label() if quoted else lexer.expect("name", "a setting or a block").text
        dotted = lexer.peek().kind == "."
        while lexer.accept("."):
            name += "." + ".".join(str(key.value) for key in self._dotted_keys())
        if (quoted or dotted) and not self._lenient:
            raise HclError(
                "a key in a block cannot have quotes or dots; for such keys write the block as "
                f'a map: block = {{ "{name}" = ... }}',
                position,
            )
        return name

    def _label(self) -> str:
        token = self.lexer.take()
        if token.kind == "name":
            return token.text
        label = parse_template(self, token)
        if isinstance(label, syntax.Literal) and label.position.offset == token.start:
            return str(label.value)
        raise self.lexer.source.error('a block\'s label cannot hold "${" or "%{"', token.start)
