"""Base64, URLs, CSV, JSON and YAML."""

import base64
import csv
import io
import json
from urllib.parse import quote_plus

from trimtab_shared.hcl.functions.base import Caller, Function, anything
from trimtab_shared.hcl.values import Value, to_number, to_string

_JSON_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}


def to_json(value: Value) -> str:
    """Encode JSON as Go does: with sorted keys, no spaces, and HTML's characters escaped."""
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(k)}:{to_json(value[k])}" for k in sorted(value)) + "}"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).translate(_JSON_ESCAPES)
    return "null" if value is None else to_string(value)


def _from_json(caller: Caller, text: str) -> Value:
    caller.spend(len(text) // 8)
    try:
        value = json.loads(
            text, parse_float=to_number, parse_int=to_number, parse_constant=to_number
        )
        json.dumps(value, ensure_ascii=False, default=str).encode()  # no half of a surrogate pair
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return value


def from_base64(text: str) -> bytes:
    return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)


def _from_csv(caller: Caller, text: str) -> list[dict[str, str]]:
    caller.spend(len(text) // 8)
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not rows or len(set(rows[0])) != len(rows[0]):
        raise ValueError("the first line must name each column, once")
    if any(len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"every line must have {len(rows[0])} fields")
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def _from_yaml(caller: Caller, text: str) -> Value:
    from trimtab_shared.hcl.functions.yaml_form import from_yaml

    caller.spend(len(text))
    return from_yaml(text)


def _to_yaml(caller: Caller, value: Value) -> str:
    from trimtab_shared.hcl.functions.yaml_form import to_yaml

    caller.spend(len(to_json(value)))
    return to_yaml(value)


FUNCTIONS = {
    "base64decode": Function(lambda text: from_base64(text).decode(), to_string),
    "base64encode": Function(lambda text: base64.b64encode(text.encode()).decode(), to_string),
    "csvdecode": Function(_from_csv, to_string, takes_caller=True),
    "jsondecode": Function(_from_json, to_string, takes_caller=True),
    "jsonencode": Function(to_json, anything),
    "urlencode": Function(quote_plus, to_string),
    "yamldecode": Function(_from_yaml, to_string, takes_caller=True),
    "yamlencode": Function(_to_yaml, anything, takes_caller=True),
}
