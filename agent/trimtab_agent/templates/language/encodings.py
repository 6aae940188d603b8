"""Helpers that encode, decode and hash, with the same output as Go's."""

import base64
import dataclasses
import hashlib
import hmac
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal

import yaml

from trimtab_shared.gotemplate.values import Functions, Stringer, from_bytes, to_bytes

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("", "0", "f", "F", "false", "FALSE", "False")


def _plain(value: object) -> object:
    """Convert a value to maps, lists and scalars, with map keys sorted as Go sorts them.

    A struct's fields keep their order.
    """
    if isinstance(value, Stringer):
        return str(value)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name[0].isupper()]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _json_number(number: float) -> str:
    if not math.isfinite(number):
        raise ValueError("JSON has no such number")
    if number and not 1e-6 <= abs(number) < 1e21:
        return repr(number).replace("e-0", "e-")
    return f"{Decimal(repr(number)).normalize():f}"


def _json(value: object, margin: str) -> str:
    """Encode a value as Go's JSON encoder does.

    `margin` is a line break with the present indentation, or empty to write one line.
    """
    inner, colon = (margin + "  ", ": ") if margin else ("", ":")
    if isinstance(value, dict) and value:
        pairs = (_json(key, "") + colon + _json(item, inner) for key, item in value.items())
        return "{" + inner + f",{inner}".join(pairs) + margin + "}"
    if isinstance(value, list) and value:
        return "[" + inner + f",{inner}".join(_json(item, inner) for item in value) + margin + "]"
    if isinstance(value, float):
        return _json_number(value)
    return json.dumps(value, ensure_ascii=False)


def _to_json(value: object, *, pretty: bool = False, raw: bool = False) -> str:
    escaped = "[\u2028\u2029]" if raw else "[\u2028\u2029<>&]"
    text = _json(_plain(value), "\n" if pretty else "")
    return re.sub(escaped, lambda found: f"\\u{ord(found[0]):04x}", text)


def _parse_json(text: str) -> object:
    return json.loads(text, parse_int=float) if text else {}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Double-quote a string that a YAML parser would take for another type."""
        resolved = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        ambiguous = resolved != self.DEFAULT_SCALAR_TAG or text in ("y", "Y", "n", "N")
        style = "|" if "\n" in text else '"' if ambiguous else None
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, text, style)

    def represent_number(self, number: float) -> yaml.ScalarNode:
        whole = number.is_integer() and abs(number) < 1e21
        return self.represent_int(int(number)) if whole else self.represent_float(number)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(float, _Dumper.represent_number)


def _to_yaml(value: object) -> str:
    text = yaml.dump(_plain(value), Dumper=_Dumper, allow_unicode=True, sort_keys=False)
    return text.removesuffix("\n...\n").strip()


def _parse_yaml(text: str) -> object:
    try:
        return yaml.safe_load(text) if text else {}
    except (yaml.YAMLError, ValueError):
        raise ValueError("the text is not valid YAML") from None  # its own message quotes the text


def _parse_bool(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ValueError("the text is neither true nor false")
    return text in _TRUE


def _parse_int(text: str, *, pattern: str = r"([+-]?[0-9]{1,20})?") -> int:
    if not re.fullmatch(pattern, text):
        raise ValueError("the text is not a whole number of that kind")
    return int(text or 0)


def _parse_float(text: str) -> float:
    if not re.fullmatch(r"([+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?", text):
        raise ValueError("the text is not a number")
    return float(text or 0)


def _encode(text: str, alphabet: bytes) -> str:
    return base64.b64encode(_bytes(text), alphabet).decode()


def _decode(text: str, alphabet: bytes) -> str:
    return from_bytes(base64.b64decode(_bytes(text).translate(None, b"\r\n"), alphabet, True))


def _bytes(text: object) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected str, got {type(text).__name__}")
    return to_bytes(text)


ENCODINGS: Functions = {
    "base64Decode": lambda text: _decode(text, b"+/"),
    "base64Encode": lambda text: _encode(text, b"+/"),
    "base64URLDecode": lambda text: _decode(text, b"-_"),
    "base64URLEncode": lambda text: _encode(text, b"-_"),
    "hmacSHA256Hex": lambda text, key: hmac.new(_bytes(key), _bytes(text), "sha256").hexdigest(),
    "md5sum": lambda text: hashlib.md5(_bytes(text), usedforsecurity=False).hexdigest(),
    "parseBool": _parse_bool,
    "parseFloat": _parse_float,
    "parseInt": _parse_int,
    "parseJSON": _parse_json,
    "parseUint": lambda text: _parse_int(text, pattern="[0-9]{0,20}"),
    "parseYAML": _parse_yaml,
    "sha256Hex": lambda text: hashlib.sha256(_bytes(text)).hexdigest(),
    "toJSON": _to_json,
    "toJSONPretty": lambda value: _to_json(value, pretty=True),
    "toUnescapedJSON": lambda value: _to_json(value, raw=True),
    "toUnescapedJSONPretty": lambda value: _to_json(value, pretty=True, raw=True),
    "toYAML": _to_yaml,
}
# Sprig's own JSON encoders cannot encode our dataclasses, so ours replace them.
ENCODINGS |= {
    f"sprig_{prefix}{theirs}": ENCODINGS[ours]
    for prefix in ("to", "mustTo")
    for theirs, ours in (
        ("Json", "toJSON"),
        ("PrettyJson", "toJSONPretty"),
        ("RawJson", "toUnescapedJSON"),
    )
}
