"""Tokens, read one at a time as the parser asks for them.

The inside of a string has other rules, so the lexer stops at the opening quote, and the `templates`
module reads the rest.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from trimtab_shared.hcl.source import MAX_DEPTH, HclError, Position, SourceFile

MAX_TOKENS = 250_000
TOO_MANY_TOKENS = f"the file has more than the limit of {MAX_TOKENS:,} words and symbols"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"

_NAME = r"[^\W\d][\w\u0300-\u036f-]*"
TOKEN = re.compile(
    rf"""
    (?>(?: [ \t]+ | (?:\#|//)[^\n]* | /\*.*?\*/ )*)
    (?: (?P<newline> \n )
      | (?P<name> {_NAME} )
      | (?P<number> [0-9]+ (?:\.[0-9]+)? (?:[eE][+-]?[0-9]+)? )
      | (?P<heredoc> <<-?{_NAME}[ \t]*\n )
      | (?P<malformed> /\* | << )
      | (?P<symbol> \.\.\. | [=!<>]= | => | && | \|\| | ~\}} | [-+*/%<>=!?:,.(){{}}\[\]"] )
      | (?P<end> \Z )
      | (?P<other> . )
    )""",
    re.VERBOSE | re.DOTALL,
)
CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
_BAD_CHARACTER_HINTS = {
    "/*": "this comment is never closed with */",
    "<<": "a heredoc starts with <<WORD or <<-WORD at the end of a line",
    "'": 'strings take double quotes ("), not single ones',
    "`": 'strings take double quotes ("), not backticks',
    ";": "a semicolon does not end a line here; put each setting on a line of its own",
    "$": 'outside a string, write a reference without "${" and "}", or put it all in quotes',
    **dict.fromkeys(CURLY_QUOTES, 'this is a curly quote; use a straight one (")'),
}


def describe_bad_character(text: str) -> str:
    """Say why `text` cannot start a token."""
    if text in _BAD_CHARACTER_HINTS:
        return _BAD_CHARACTER_HINTS[text]
    name = unicodedata.name(text, "control character").lower()
    return f"the character U+{ord(text):04X} ({name}) cannot be used outside a string"


class Token(NamedTuple):
    kind: str  # newline, name, number, heredoc, end, or the symbol itself
    text: str
    start: int
    end: int

    def __str__(self) -> str:
        return _DESCRIPTIONS.get(self.kind, f'"{self.text}"')


_DESCRIPTIONS = {
    "newline": "the end of the line",
    "end": "the end of the file",
    "heredoc": "a heredoc",
    '"': "a string",
}


class Lexer:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.offset = 0  # just past what was last taken; assign to it to move
        self._sees_newlines = [True]  # an entry for each open bracket
        self._peeked = (-1, True), Token("end", "", 0, 0)

    def peek(self) -> Token:
        state = self.offset, self._sees_newlines[-1]
        if self._peeked[0] != state:
            token = self._scan(self.offset)
            while token.kind == "newline" and not state[1]:
                token = self._scan(token.end)
            self._peeked = state, token
        return self._peeked[1]

    def take(self) -> Token:
        token = self.peek()
        self.offset = token.end
        return token

    def accept(self, text: str) -> bool:
        """Take the next token if it is this symbol or keyword."""
        if found := self.peek().text == text:
            self.take()
        return found

    def expect(self, kind: str, wanted: str = "") -> Token:
        if self.peek().kind != kind:
            raise self.unexpected(wanted or f'"{kind}"')
        return self.take()

    def skip_newlines(self) -> None:
        while self.accept("\n"):
            pass

    def position(self) -> Position:
        return Position(self.source, self.peek().start)

    def unexpected(self, wanted: str) -> HclError:
        return HclError(f"expected {wanted}, but found {self.peek()}", self.position())

    @contextmanager
    def nested(self, *, newlines: bool | None = None) -> Iterator[None]:
        """Enter one level of nesting, or raise `HclError` if it is too deep.

        `newlines` says whether newlines are tokens inside it. None keeps the enclosing level's
        rule.
        """
        if len(self._sees_newlines) > MAX_DEPTH:
            raise self.source.error(TOO_DEEP, self.offset)
        self._sees_newlines.append(self._sees_newlines[-1] if newlines is None else newlines)
        try:
            yield
        finally:
            self._sees_newlines.pop()

    def _scan(self, offset: int) -> Token:
        match = TOKEN.match(self.source.text, offset)
        assert match is not None
        kind = match.lastgroup or ""
        text, start = match[kind], match.start(kind)
        if kind in ("malformed", "other"):
            raise self.source.error(describe_bad_character(text), start)
        return Token(text if kind == "symbol" else kind, text, start, match.end())
