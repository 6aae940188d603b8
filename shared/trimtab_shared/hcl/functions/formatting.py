"""`format` and `formatlist`, with the verbs of Go's printf."""

import re
from decimal import Decimal

from trimtab_shared.hcl.functions.base import Caller, Function, anything
from trimtab_shared.hcl.functions.encodings import to_json
from trimtab_shared.hcl.functions.strings import characters
from trimtab_shared.hcl.values import (
    DECIMALS,
    Value,
    kind_of,
    to_bool,
    to_int,
    to_number,
    to_string,
)

_VERB = re.compile(
    r"%(?P<flags>[-+# 0]*)(?P<width>[0-9]{0,9})(?:\.(?P<precision>[0-9]{0,9}))?"
    r"(?:\[(?P<index>[1-9][0-9]{0,8})\])?(?P<verb>.?)",
    re.DOTALL,
)


def _format(caller: Caller, layout: str, *arguments: Value) -> str:
    following = furthest = 0

    def replace(verb: re.Match[str]) -> str:
        nonlocal following, furthest
        caller.spend(5, characters=int(verb["width"] or 0) + int(verb["precision"] or 0))
        if verb[0] == "%%":
            return "%"
        following = int(verb["index"] or following + 1)
        furthest = max(furthest, following)
        if following > len(arguments):
            raise ValueError(f"there is no argument for {verb[0]}")
        caller.scope.budget.spend_on(arguments[following - 1], caller.position)
        return _render(caller, verb, arguments[following - 1])

    caller.spend(characters=len(layout))
    text = _VERB.sub(replace, layout)
    if furthest < len(arguments):
        raise ValueError(f"the format uses {furthest} of the {len(arguments)} arguments")
    return text


def _render(caller: Caller, verb: re.Match[str], value: Value) -> str:
    letter, flags, width = verb["verb"], verb["flags"], int(verb["width"] or 0)
    precision = None if verb["precision"] is None else int(verb["precision"] or 0)
    if letter and letter in "bdoxXeEfgG":
        sign, digits = _number(letter, flags, precision, value)
        if "0" in flags and "-" not in flags:
            digits = digits.rjust(width - len(sign), "0")
        return (sign + digits).ljust(width) if "-" in flags else (sign + digits).rjust(width)
    if letter == "t":
        return to_string(to_bool(value))
    if letter == "v":
        text = _as_is(value, flags)
    elif letter in ("s", "q"):
        text = to_string(value)
        text = "".join(characters(caller, text)[:precision]) if precision else text
        text = to_json(text) if letter == "q" else text
    else:
        raise ValueError(f'"{verb[0]}" is not a verb; for a percent sign, write %%')
    missing = width - len(characters(caller, text)) if width else 0
    padding = ("0" if "0" in flags else " ") * missing
    return text + padding if "-" in flags else padding + text


def _as_is(value: Value, flags: str) -> str:
    if "#" not in flags and kind_of(value) == "a number":
        return "".join(_number("g", "", None, value))
    return value if "#" not in flags and isinstance(value, str) else to_json(value)


def _number(letter: str, flags: str, precision: int | None, value: Value) -> tuple[str, str]:
    """Format a number, and return its sign (with any prefix such as 0x) and its digits."""
    number = to_number(value)
    sign = "-" if number < 0 else "+" if "+" in flags else " " if " " in flags else ""
    if letter in "bdoxX":
        prefix = {"d": "", "o": "0"}.get(letter, f"0{letter}") if "#" in flags else ""
        return sign + prefix, format(abs(to_int(number)), letter).rjust(precision or 0, "0")
    size = Decimal(number).copy_abs()
    if letter in "gG":
        text = _shortest(size, precision)
    else:
        text = _float(size, letter.lower(), 6 if precision is None else precision)
    return sign, text.upper() if letter.isupper() else text


def _float(size: Decimal, letter: str, places: int) -> str:
    digits, _, exponent = format(size, f".{places}{letter}").partition("e")
    return f"{digits}e{int(exponent) if size else 0:+03}" if exponent else digits


def _shortest(size: Decimal, precision: int | None) -> str:
    if precision is not None:
        size = Decimal(format(size, f".{max(precision - 1, 0)}e"))
    size = size.normalize(DECIMALS)
    if -4 <= size.adjusted() < (6 if precision is None else max(precision, 1)):
        return format(size, "f")
    return _float(size, "e", len(size.as_tuple().digits) - 1)


def _format_list(caller: Caller, layout: str, *arguments: Value) -> list[str]:
    lengths = {len(argument) for argument in arguments if isinstance(argument, list)}
    if len(lengths) > 1:
        raise ValueError("the lists must all have one length")
    return [
        _format(caller, layout, *(a[row] if isinstance(a, list) else a for a in arguments))
        for row in range(lengths.pop() if lengths else 1)
    ]


FUNCTIONS = {
    "format": Function(_format, to_string, rest=anything, takes_caller=True),
    "formatlist": Function(_format_list, to_string, rest=anything, takes_caller=True),
}
