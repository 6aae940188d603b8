"""Splits a template into tokens. Comments are dropped, and `{{-` and `-}}` are applied."""

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

from trimtab_shared.gotemplate.syntax import TemplateSyntaxError

_SPACE = " \t\r\n"
_SPACES = re.compile(r"[ \t\r\n]*")
_LEFT_TRIM = re.compile(r"-[ \t\r\n]")
_TOKEN = re.compile(
    r"""
      (?P<number> (?: \d | \.\d | [+-][\d.] ) [\w.+-]* )
    | (?P<field> \.\w+ )
    | (?P<variable> \$\w* )
    | (?P<name> \w+ )
    | (?P<string> "(?>(?:[^"\\\n]|\\.)*)" | `[^`]*+` )
    | (?P<character> '(?>(?:[^'\\\n]|\\.)*)' )
    | (?P<symbol> := | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_UNTERMINATED = {'"': "quoted string", "`": "raw quoted string", "'": "character constant"}


class TemplateToken(NamedTuple):
    kind: str  # "text", "open", "close", "eof", a group of `_TOKEN`, or a symbol itself
    text: str
    offset: int
    after_space: bool = False


def tokenize(source: str, left: str, right: str) -> Iterator[TemplateToken]:
    """Yield every token and then one of the kind "eof". Raises `TemplateSyntaxError`."""
    offset = 0
    while (start := source.find(left, offset)) >= 0:
        text, inside = source[offset:start], start + len(left)
        if _LEFT_TRIM.match(source, inside):
            text, inside = text.rstrip(_SPACE), inside + 2
        if text:
            yield TemplateToken("text", text, offset)
        if source.startswith("/*", inside):
            offset = _skip_comment(source, inside, right)
        else:
            yield TemplateToken("open", left, start)
            offset = yield from _action(source, start, inside, right)
    if offset < len(source):
        yield TemplateToken("text", source[offset:], offset)
    yield TemplateToken("eof", "eof", len(source))


def _skip_spaces(source: str, offset: int) -> int:
    spaces = _SPACES.match(source, offset)
    assert spaces
    return spaces.end()


def _skip_comment(source: str, start: int, right: str) -> int:
    """Return the offset at which the text after the comment starts."""
    if (end := source.find("*/", start + 2)) < 0:
        raise TemplateSyntaxError("unclosed comment", source, start)
    end += 2
    if source.startswith(right, end):
        return end + len(right)
    if source.startswith(f"-{right}", end + 1) and source[end] in _SPACE:
        return _skip_spaces(source, end + 2 + len(right))
    raise TemplateSyntaxError("comment ends before closing delimiter", source, end)


def _action(
    source: str, start: int, offset: int, right: str
) -> Generator[TemplateToken, None, int]:
    """Yield the tokens of one action, and return the offset at which the text after it starts."""
    depth = 0  # of parentheses
    after_space = False
    while offset < len(source):
        trims = after_space and not depth and source.startswith(f"-{right}", offset)
        if trims or source.startswith(right, offset):
            if depth:
                raise TemplateSyntaxError("unclosed left paren", source, offset)
            yield TemplateToken("close", right, offset)
            end = offset + len(right)
            return _skip_spaces(source, end + 1) if trims else end
        if source[offset] in _SPACE:
            offset, after_space = _skip_spaces(source, offset), True
            continue
        match = _TOKEN.match(source, offset)
        assert match
        kind, text = match.lastgroup or "", match[0]
        if text in _UNTERMINATED:
            raise TemplateSyntaxError(f"unterminated {_UNTERMINATED[text]}", source, offset)
        depth += (text == "(") - (text == ")")
        if depth < 0:
            raise TemplateSyntaxError("unexpected right paren", source, offset)
        yield TemplateToken(text if kind == "symbol" else kind, text, offset, after_space)
        offset, after_space = match.end(), False
    raise TemplateSyntaxError("unclosed left paren" if depth else "unclosed action", source, start)
