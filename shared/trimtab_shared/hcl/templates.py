"""Quoted strings and heredocs, with their `${ }` interpolations and `%{ }` directives."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

from msgspec import Struct

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.lexer import CURLY_QUOTES, Lexer, Token
from trimtab_shared.hcl.source import HclError, Position

QUOTED_TEXT = re.compile(r'(?>(?:[^"\\$%\n]+|\\[^\n]|\$\$\{|%%\{|[$%](?!\{))*)')
HEREDOC_TEXT = re.compile(r"(?>(?:[^$%\n]+|\$\$\{|%%\{|[$%](?!\{))*)\n?")
_QUOTED_ESCAPE = re.compile(r"\$\$\{|%%\{|\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPES = {
    "$${": "${",
    "%%{": "%{",
    r"\n": "\n",
    r"\r": "\r",
    r"\t": "\t",
    r"\"": '"',
    r"\\": "\\",
}


class Expressions(Protocol):
    """What a template needs of the parser around it."""

    lexer: Lexer

    def expression(self) -> syntax.Expression: ...
    def loop(self) -> syntax.Loop: ...


class _Piece(Struct):
    """Text, an interpolation or a directive, before directives are paired up."""

    kind: str  # "text", "value", or the directive's keyword
    position: Position
    text: str = ""
    content: syntax.Expression | syntax.Loop | None = None
    trims_before: bool = False
    trims_after: bool = False


def parse_template(parser: Expressions, opening: Token) -> syntax.Expression:
    """Parse a string or a heredoc, whose `opening` token the lexer has just taken."""
    position = Position(parser.lexer.source, opening.start)
    read = _heredoc_pieces if opening.kind == "heredoc" else _quoted_pieces
    pieces = list(read(parser, opening))
    return _join(parser.lexer, pieces, position, indented=opening.text.startswith("<<-"))


def parse_whole_template(parser: Expressions) -> syntax.Expression:
    """Parse all of the lexer's text as the content of a heredoc."""
    lexer = parser.lexer
    pieces = []
    while (start := lexer.offset) < len(lexer.source.text):
        pieces.append(_heredoc_piece(parser, _take(lexer, HEREDOC_TEXT), start))
    return _join(lexer, pieces, Position(lexer.source, 0), indented=False)


def _join(
    lexer: Lexer, pieces: list[_Piece], position: Position, *, indented: bool
) -> syntax.Expression:
    match pieces:
        case [_Piece(kind="value", content=syntax.Expression() as alone)]:
            return alone  # "${x}" keeps the type of x
    _trim_around_markers(pieces)
    if indented:
        _remove_indent(pieces)
    if all(piece.kind == "text" for piece in pieces):
        text = "".join(piece.text for piece in pieces)
        return syntax.Literal(position, unicodedata.normalize("NFC", text))
    template, unmatched = _assemble(lexer, iter(pieces), position)
    if unmatched is not None:
        raise HclError(f"this %{{ {unmatched.kind} }} has nothing to close", unmatched.position)
    return template


def _quoted_pieces(parser: Expressions, opening: Token) -> Iterator[_Piece]:
    lexer = parser.lexer
    text = lexer.source.text
    while True:
        start = lexer.offset
        if raw := _take(lexer, QUOTED_TEXT):
            yield _Piece("text", Position(lexer.source, start), _unescape(lexer, raw, start))
        if text.startswith('"', lexer.offset):
            lexer.offset += 1
            return
        if not text.startswith(("${", "%{"), lexer.offset):
            curly = any(quote in raw for quote in CURLY_QUOTES)
            hint = "a curly quote does not close it" if curly else "use a heredoc for several lines"
            message = f'this string has no closing " on its line; {hint}'
            raise lexer.source.error(message, opening.start)
        yield _sequence(parser)


def _heredoc_pieces(parser: Expressions, opening: Token) -> Iterator[_Piece]:
    lexer = parser.lexer
    text = lexer.source.text
    marker = opening.text.lstrip("<-").rstrip()
    while lexer.offset < len(text):
        start = lexer.offset
        raw = _take(lexer, HEREDOC_TEXT)
        whole_line = text[start - 1] == "\n" and (raw.endswith("\n") or lexer.offset == len(text))
        if whole_line and raw.strip() == marker:
            lexer.offset = start + len(raw.rstrip())
            return
        yield _heredoc_piece(parser, raw, start)
    message = f"this heredoc never ends: no line holds {marker} alone"
    raise lexer.source.error(message, opening.start)


def _heredoc_piece(parser: Expressions, raw: str, start: int) -> _Piece:
    """Make a piece of the text that was just taken or, if there is none, of what follows."""
    if not raw:
        return _sequence(parser)
    literal = raw.replace("$${", "${").replace("%%{", "%{")
    return _Piece("text", Position(parser.lexer.source, start), literal)


def _take(lexer: Lexer, pattern: re.Pattern[str]) -> str:
    match = pattern.match(lexer.source.text, lexer.offset)
    assert match is not None
    lexer.offset = match.end()
    return match[0]


def _unescape(lexer: Lexer, raw: str, start: int) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[0]
        if escape in _ESCAPES:
            return _ESCAPES[escape]
        code = int(escape[2:], 16) if escape[2:] else -1
        if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
        message = rf"{escape} is not a valid escape; for a backslash, write \\"
        raise lexer.source.error(message, start + match.start())

    return _QUOTED_ESCAPE.sub(replace, raw)


def _sequence(parser: Expressions) -> _Piece:
    """Read one `${ }` or `%{ }`."""
    lexer = parser.lexer
    text = lexer.source.text
    sigil = text[lexer.offset]
    piece = _Piece("value", Position(lexer.source, lexer.offset))
    piece.trims_before = text.startswith("~", lexer.offset + 2)
    lexer.offset += 2 + piece.trims_before
    try:
        with lexer.nested(newlines=False):
            if sigil == "$":
                piece.content = parser.expression()
            else:
                _directive(parser, piece)
            piece.trims_after = lexer.accept("~}")
            if not piece.trims_after:
                lexer.expect("}")
    except HclError as error:
        if "to keep" in error.message or "limit" in error.message:
            raise
        hint = f'; to keep "{sigil}{{" as plain text, write "{sigil}{sigil}{{"'
        raise HclError(error.message + hint, error.position) from None
    return piece


def _directive(parser: Expressions, piece: _Piece) -> None:
    if parser.lexer.peek().text not in ("if", "else", "endif", "for", "endfor"):
        raise parser.lexer.unexpected("if, else, endif, for or endfor")
    piece.kind = parser.lexer.take().text
    if piece.kind == "if":
        piece.content = parser.expression()
    elif piece.kind == "for":
        piece.content = parser.loop()


def _trim_around_markers(pieces: list[_Piece]) -> None:
    for before, after in pairwise(pieces):
        if after.trims_before:
            before.text = before.text.rstrip()
        if before.trims_after:
            after.text = after.text.lstrip()


def _remove_indent(pieces: list[_Piece]) -> None:
    """Remove the indent that all lines share. Blank lines neither count nor change."""
    starts = [
        piece
        for index, piece in enumerate(pieces)
        if (index == 0 or pieces[index - 1].text.endswith("\n"))
        and not (piece.text.isspace() and piece.text.endswith("\n"))
    ]
    indent = min((len(piece.text) - len(piece.text.lstrip()) for piece in starts), default=0)
    for piece in starts:
        piece.text = piece.text[indent:]


def _assemble(
    lexer: Lexer, pieces: Iterator[_Piece], position: Position
) -> tuple[syntax.StringTemplate, _Piece | None]:
    """Build a template up to the next else, endif or endfor, and return that too."""
    parts: list[syntax.Expression] = []
    for piece in pieces:
        if piece.kind == "text":
            parts.append(syntax.Literal(piece.position, piece.text))
        elif piece.content is None:
            return syntax.StringTemplate(position, tuple(parts)), piece
        elif piece.kind == "value" and isinstance(piece.content, syntax.Expression):
            parts.append(piece.content)
        else:
            with lexer.nested():
                parts.append(_assemble_directive(lexer, pieces, piece))
    return syntax.StringTemplate(position, tuple(parts)), None


def _assemble_directive(lexer: Lexer, pieces: Iterator[_Piece], head: _Piece) -> syntax.Expression:
    body, closer = _assemble(lexer, pieces, head.position)
    otherwise = syntax.StringTemplate(head.position, ())
    if head.kind == "if" and closer is not None and closer.kind == "else":
        otherwise, closer = _assemble(lexer, pieces, closer.position)
    if closer is None or closer.kind != f"end{head.kind}":
        raise HclError(f"this %{{ {head.kind} }} has no %{{ end{head.kind} }}", head.position)
    if isinstance(head.content, syntax.Loop):
        return syntax.TemplateFor(head.position, head.content, body)
    assert head.content is not None
    return syntax.Conditional(head.position, head.content, body, otherwise)
