"""Checks a long text's tokens and nesting before it is parsed, which takes five times as long."""

from collections.abc import Iterable, Iterator

from trimtab_shared.hcl.lexer import MAX_TOKENS, TOKEN, TOO_DEEP, TOO_MANY_TOKENS
from trimtab_shared.hcl.source import MAX_DEPTH, SourceFile
from trimtab_shared.hcl.templates import HEREDOC_TEXT, QUOTED_TEXT

Tokens = Iterable[tuple[int, int]]  # where each token starts, and how many brackets are open there

_CODE, _QUOTED, _UNQUOTED = "{", '"', "\0"
_SHORT = MAX_TOKENS // 10  # the parser refuses a text of this length soon enough


def check_limits(source: SourceFile, tokens: Tokens) -> None:
    """Raise `HclError` if there are more than `MAX_TOKENS`, or they nest beyond `MAX_DEPTH`."""
    if len(source.text) > _SHORT:
        for count, (offset, depth) in enumerate(tokens):
            if count == MAX_TOKENS or depth > MAX_DEPTH:
                raise source.error(TOO_DEEP if depth > MAX_DEPTH else TOO_MANY_TOKENS, offset)


def native_tokens(text: str, *, template: bool = False) -> Iterator[tuple[int, int]]:
    """The tokens of HCL's native syntax, up to a malformed one, which the parser reports."""
    inside = [_UNQUOTED if template else _CODE]  # code, a string, or a heredoc by its marker
    offset = depth = 0
    while inside and offset < len(text):
        yield (start := offset), depth
        if (innermost := inside[-1]) == _CODE:
            match = TOKEN.match(text, start)
            assert match is not None
            kind, offset = match.lastgroup, match.end()
            if kind == "symbol":
                last = match[kind][-1]
                depth += (last in "([{") - (last in ")]}")
                if last in (_CODE, _QUOTED):
                    inside.append(last)
                elif last == "}":
                    inside.pop()
            elif kind == "heredoc":
                inside.append(match[kind].lstrip("<-").rstrip())
            elif kind in ("malformed", "other"):
                return
            continue
        match = (QUOTED_TEXT if innermost == _QUOTED else HEREDOC_TEXT).match(text, start)
        assert match is not None
        offset, piece = match.end(), match[0]
        if not piece.endswith("\n") and text.startswith(("${", "%{"), offset):
            inside.append(_CODE)
            depth += 1
            offset += 3 if text.startswith("~", offset + 2) else 2
        elif innermost == _QUOTED:
            if not text.startswith(_QUOTED, offset):
                return
            inside.pop()
            offset += 1
        elif text[start - 1] == "\n" and piece.strip() == innermost:
            inside.pop()
