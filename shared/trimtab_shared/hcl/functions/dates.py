"""Functions of RFC 3339 timestamps."""

import re
from datetime import datetime, timedelta

from trimtab_shared.durations import parse_duration
from trimtab_shared.hcl.functions.base import Caller, Function
from trimtab_shared.hcl.values import Value, to_string

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
_VERB = re.compile(r"''|'((?>(?:[^']|'')*))'|'|([a-zA-Z])\2*")


def _to_moment(value: Value) -> datetime:
    text = to_string(value)
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError(f'"{text[:60]}" is not a timestamp like "2030-01-31T12:00:00Z"')
    return datetime.fromisoformat(text)


def _add(moment: datetime, duration: str) -> str:
    later = moment + timedelta(microseconds=parse_duration(duration) // 1000)
    return later.isoformat(timespec="seconds").replace("+00:00", "Z")


def _format(caller: Caller, layout: str, moment: datetime) -> str:
    caller.spend(10 + len(layout))
    offset = moment.isoformat()[-6:]
    is_utc = offset == "+00:00"
    verbs = {
        "YYYY": f"{moment.year:04}",
        "YY": f"{moment:%y}",
        "MMMM": f"{moment:%B}",
        "MMM": f"{moment:%b}",
        "EEEE": f"{moment:%A}",
        "EEE": f"{moment:%a}",
        "AA": "AM" if moment.hour < 12 else "PM",
        "aa": "am" if moment.hour < 12 else "pm",
        "ZZZZZ": offset,
        "ZZZZ": offset.replace(":", ""),
        "ZZZ": "UTC" if is_utc else offset.replace(":", ""),
        "Z": "Z" if is_utc else offset,
        "''": "'",
    }
    for letter, code in zip("MDhHms", "mdHIMS", strict=True):
        verbs[letter * 2] = moment.strftime(f"%{code}")
        verbs[letter] = str(int(verbs[letter * 2]))

    def replace(verb: re.Match[str]) -> str:
        if verb[1] is not None:
            return verb[1].replace("''", "'")
        if verb[0] not in verbs:
            raise ValueError(f'"{verb[0]}" is no part of a date; put plain words in single quotes')
        return verbs[verb[0]]

    return _VERB.sub(replace, layout)


FUNCTIONS = {
    "formatdate": Function(_format, to_string, _to_moment, takes_caller=True),
    "timeadd": Function(_add, _to_moment, to_string),
}
