"""JSON read into the same tree as native syntax, so that each value keeps its position."""

import json
import re
from collections.abc import Iterator

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.lexer import CURLY_QUOTES, Lexer, describe_bad_character
from trimtab_shared.hcl.source import HclError, Position, SourceFile
from trimtab_shared.hcl.token_limit import check_limits
from trimtab_shared.hcl.values import to_number

_TOKEN = re.compile(
    r"""[ \t\r\n]*+
    (?: (?P<string> "(?>(?:[^"\\\n]+|\\.)*)" )
      | (?P<number> -?[0-9]+ (?:\.[0-9]+)? (?:[eE][+-]?[0-9]+)? )
      | (?P<word> true | false | null )
      | (?P<symbol> . | \Z ) )""",
    re.VERBOSE,
)


def is_json(source: SourceFile) -> bool:
    return source.text.lstrip().startswith("{")


def parse_json(source: SourceFile) -> syntax.Expression:
    check_limits(source, _tokens(source.text))
    reader = _Reader(source)
    value = reader.value()
    reader.expect("", "the end of the file")
    return value


def _tokens(text: str) -> Iterator[tuple[int, int]]:
    depth = 0
    for match in _TOKEN.finditer(text):
        yield match.start(), depth
        if symbol := match["symbol"]:
            if symbol not in "[]{}:,":
                return  # the reader reports it
            depth += (symbol in "[{") - (symbol in "]}")


class _Reader:
    def __init__(self, source: SourceFile) -> None:
        self._lexer = Lexer(source)  # for its offset and its limits
        self._advance()

    def value(self) -> syntax.Expression:
        kind, text, position = self._kind, self._text, self._position
        if kind == "symbol" and text not in ("{", "["):
            raise self._unexpected("a value")
        self._advance()
        if kind == "symbol":
            with self._lexer.nested():
                return self._object(position) if text == "{" else self._array(position)
        try:
            value = to_number(text) if kind == "number" else json.loads(text)
            str(value).encode()  # refuses half a surrogate pair
        except ValueError:
            raise HclError(f"this JSON {kind} is malformed", position) from None
        return syntax.Literal(position, value)

    def expect(self, symbol: str, wanted: str) -> None:
        if not self._accept(symbol):
            raise self._unexpected(wanted)

    def _object(self, position: Position) -> syntax.Object:
        items: list[tuple[syntax.Expression, syntax.Expression]] = []
        while not self._accept("}"):
            if items:
                self.expect(",", 'a comma or "}"')
            if self._kind != "string":
                raise self._unexpected("a key in double quotes")
            key = self.value()
            self.expect(":", '":"')
            items.append((key, self.value()))
        return syntax.Object(position, tuple(items))

    def _array(self, position: Position) -> syntax.Tuple:
        items: list[syntax.Expression] = []
        while not self._accept("]"):
            if items:
                self.expect(",", 'a comma or "]"')
            items.append(self.value())
        return syntax.Tuple(position, tuple(items))

    def _accept(self, symbol: str) -> bool:
        if found := self._text == symbol:
            self._advance()
        return found

    def _advance(self) -> None:
        lexer = self._lexer
        match = _TOKEN.match(lexer.source.text, lexer.offset)
        assert match is not None
        self._kind = match.lastgroup or ""
        self._text = match[self._kind]
        self._position = Position(lexer.source, match.start(self._kind))
        lexer.offset = match.end()

    def _unexpected(self, wanted: str) -> HclError:
        if self._text and self._text in CURLY_QUOTES:
            return HclError(describe_bad_character(self._text), self._position)
        found = self._text[:40] or "the end of the file"
        return HclError(f"expected {wanted} in this JSON, but found {found}", self._position)
