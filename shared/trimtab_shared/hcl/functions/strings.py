"""Functions of strings."""

import re
import unicodedata
from typing import Any

from trimtab_shared.hcl.functions.base import Caller, Function
from trimtab_shared.hcl.values import Value, to_int, to_list, to_string
from trimtab_shared.patterns import compile_pattern

_JOINER = "\N{ZERO WIDTH JOINER}"
_GROUP_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})", re.ASCII)
_STEPS_PER_PATTERN = 200
# A search may scan all that is left of the text, however short its match.
_SCANNED_PER_STEP = 2_000


def characters(caller: Caller, text: str) -> list[str]:
    """Split text into characters as a reader sees them.

    A combining mark, a joined emoji or the second half of a flag stays with what precedes it.
    """
    caller.spend(len(text) // 8)
    starts: list[int] = []
    for index, char in enumerate(text):
        if not starts or not _continues(text[index - 1], char, index - starts[-1]):
            starts.append(index)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]


def _continues(previous: str, char: str, length: int) -> bool:
    if char.isascii():
        return previous + char == "\r\n"
    is_flag = length == 1 and all("\U0001f1e6" <= half <= "\U0001f1ff" for half in (previous, char))
    is_tone = "\U0001f3fb" <= char <= "\U0001f3ff"
    return is_flag or is_tone or _JOINER in (previous, char) or unicodedata.category(char)[0] == "M"


def _substr(caller: Caller, text: str, offset: int, length: int) -> str:
    rest = characters(caller, text)[offset:]
    return "".join(rest if length < 0 else rest[:length])


def _reverse(caller: Caller, text: str) -> str:
    return "".join(reversed(characters(caller, text)))


def _replace(caller: Caller, text: str, old: str, new: str) -> str:
    caller.spend(characters=text.count(old) * len(new))
    return text.replace(old, new)


def _indent(caller: Caller, spaces: int, text: str) -> str:
    if spaces < 0:
        raise ValueError("the number of spaces cannot be negative")
    caller.spend(characters=spaces)
    return _replace(caller, text, "\n", "\n" + " " * spaces)


def _join(caller: Caller, separator: str, *lists: list[Value]) -> str:
    items = [to_string(item) for items in lists for item in items]
    caller.spend(characters=len(items) * len(separator))
    return separator.join(items)


def _split(caller: Caller, separator: str, text: str) -> list[str]:
    caller.spend(text.count(separator))
    return text.split(separator) if separator else list(text)


def _regex_replace(caller: Caller, text: str, pattern: str, replacement: str) -> str:
    caller.spend(_STEPS_PER_PATTERN + len(pattern) + len(pattern) * len(text) // _SCANNED_PER_STEP)
    parts, end = [], None
    for match in compile_pattern(pattern).finditer(text):
        caller.spend(10 + replacement.count("$") + (len(text) - match.end()) // _SCANNED_PER_STEP)
        caller.spend(characters=len(replacement) + replacement.count("$") * len(match[0]))
        if match.end() != end:  # an empty match right after another does not count
            parts += [text[end : match.start()], _expand(replacement, match)]
            end = match.end()
    return "".join([*parts, text[end:]])


def _expand(replacement: str, match: Any) -> str:
    """Replace $1, $name and ${name} with the match's groups. An unknown group gives ""."""

    def group(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if name is None:
            return "$"
        index = int(name) if name.isdigit() else match.re.groupindex.get(name, -1)
        return (match[index] or "") if 0 <= index <= match.re.groups else ""

    return _GROUP_REFERENCE.sub(group, replacement)


def _upper(text: str) -> str:
    """Convert to upper case one character for one, so that a German sharp s stays as it is."""
    return text.translate({ord(c): c.upper() for c in set(text) if len(c.upper()) == 1})


def _title(caller: Caller, text: str) -> str:
    caller.spend(len(text) // 8)
    return re.sub(r"(?<![\w\x80-\U0010ffff])\w", lambda first: _upper(first[0]), text)


def _trim(text: str, cut: str) -> str:
    return text.strip("".join(set(cut) & set(text)))


FUNCTIONS = {
    "chomp": Function(lambda text: text.rstrip("\r\n"), to_string),
    "indent": Function(_indent, to_int, to_string, takes_caller=True),
    "join": Function(_join, to_string, to_list, rest=to_list, takes_caller=True),
    "lower": Function(str.lower, to_string),
    "regex_replace": Function(_regex_replace, to_string, to_string, to_string, takes_caller=True),
    "replace": Function(_replace, to_string, to_string, to_string, takes_caller=True),
    "reverse": Function(_reverse, to_string, takes_caller=True),
    "split": Function(_split, to_string, to_string, takes_caller=True),
    "strlen": Function(lambda *text: len(characters(*text)), to_string, takes_caller=True),
    "strrev": Function(_reverse, to_string, takes_caller=True),
    "substr": Function(_substr, to_string, to_int, to_int, takes_caller=True),
    "title": Function(_title, to_string, takes_caller=True),
    "trim": Function(_trim, to_string, to_string),
    "trimprefix": Function(str.removeprefix, to_string, to_string),
    "trimspace": Function(str.strip, to_string),
    "trimsuffix": Function(str.removesuffix, to_string, to_string),
    "upper": Function(_upper, to_string),
}
