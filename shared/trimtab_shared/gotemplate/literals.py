"""The values of Go's number, string and character literals. A malformed one raises ValueError."""

import cmath
import re

from trimtab_shared.gotemplate.values import from_bytes, to_bytes

_OCTAL = re.compile(r"[+-]?0[0-7_]+")
_INTEGER = re.compile(r"[+-]?(?:0x[0-9a-f_]+|0[bo][0-9_]+|[0-9_]+)")
_HEX_FLOAT = re.compile(r"[+-]?0x[0-9a-f_.]+p[+-]?[0-9_]+")
_ESCAPE = re.compile(
    r"\\(?:x(?P<hex>[0-9a-fA-F]{2})|(?P<octal>[0-3][0-7]{2})"
    r"|(?P<unicode>u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(?P<other>.))",
    re.DOTALL,
)
_CONTROL_CHARACTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def number_value(text: str) -> complex:
    """Parse a number literal into an int, a float or a complex number."""
    try:
        number = _number(text.encode("ascii").decode().lower())
    except (ValueError, OverflowError):
        raise ValueError(f"bad number syntax: {text!r}") from None
    if not (-(2**63) <= number < 2**64 if isinstance(number, int) else cmath.isfinite(number)):
        raise ValueError("invalid numeric literal")
    return number


def _number(text: str) -> complex:
    if _INTEGER.fullmatch(text):
        return int(text, 8 if _OCTAL.fullmatch(text) else 0)
    if _HEX_FLOAT.fullmatch(text):
        return float.fromhex(text.replace("_", ""))
    return complex(text[:-1] + "j") if text.endswith("i") else float(text)


def string_value(quoted: str) -> str:
    if quoted.startswith("`"):
        return quoted[1:-1].replace("\r", "")
    # In a string, a hexadecimal or octal escape is one byte, and several may form a character.
    return from_bytes(to_bytes(_unescape(quoted, byte_encoding="utf-8")))


def character_value(quoted: str) -> int:
    text = _unescape(quoted, byte_encoding="latin-1")
    if len(text) != 1:
        raise ValueError("invalid character constant")
    return ord(text)


def _unescape(quoted: str, byte_encoding: str) -> str:
    def replace(escape: re.Match[str]) -> str:
        if escape["hex"] or escape["octal"]:
            byte = int(escape["hex"], 16) if escape["hex"] else int(escape["octal"], 8)
            return bytes([byte]).decode(byte_encoding, "surrogateescape")
        if escape["unicode"]:
            code = int(escape["unicode"][1:], 16)
            if code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
                return chr(code)
        elif escape["other"] in (*_CONTROL_CHARACTERS, "\\", quoted[0]):
            return _CONTROL_CHARACTERS.get(escape["other"], escape["other"])
        raise ValueError("invalid quoted literal")

    return _ESCAPE.sub(replace, quoted[1:-1])
