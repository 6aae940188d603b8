"""Durations as Go reads and prints them: "1h30m", "250ms". The unit inside is the nanosecond."""

import re

_SECOND = 10**9
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_TERM = re.compile(r"([0-9]*)(?:\.([0-9]*))?([^0-9.]*)")
_LONGEST = 2**63 - 1
_LONGEST_TEXT = 100


def parse_duration(text: str) -> int:
    """Return the nanoseconds in `text`, or raise a ValueError that says what is wrong with it."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f'"{text[:20]}..." is too long to be a duration')
    terms = text[1:] if text.startswith(("+", "-")) else text
    if terms == "0":
        return 0
    total = position = 0
    while position < len(terms) or not terms:
        term = _TERM.match(terms, position)
        if term is None or not (term[1] or term[2]):
            raise ValueError(f'"{text}" is not a duration; write one like "30s" or "1h30m"')
        if not term[3]:
            raise ValueError(f'the duration "{text}" has no unit; add one, as in "{text}s"')
        unit = _UNITS.get(term[3])
        if unit is None:
            raise ValueError(
                f'the duration "{text}" has the unknown unit "{term[3]}"; '
                "the units are ns, us, ms, s, m and h"
            )
        fraction = term[2] or ""
        total += int(term[1] or 0) * unit + int(fraction or 0) * unit // 10 ** len(fraction)
        position = term.end()
    if total > _LONGEST:
        raise ValueError(f'the duration "{text}" is longer than the limit of 292 years')
    return -total if text.startswith("-") else total


def format_duration(ns: int) -> str:
    """Print `ns` as Go does: "0s", "1.5ms", "1m30s", "1h0m0s"."""
    if ns < 0:
        return "-" + format_duration(-ns)
    if 0 < ns < _SECOND:
        unit = "ns" if ns < 10**3 else "\N{MICRO SIGN}s" if ns < 10**6 else "ms"
        return _in_unit(ns, unit)
    minutes, rest = divmod(ns, _UNITS["m"])
    hours, minutes = divmod(minutes, 60)
    head = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return head + _in_unit(rest, "s")


def _in_unit(ns: int, unit: str) -> str:
    whole, rest = divmod(ns, _UNITS[unit])
    digits = len(str(_UNITS[unit])) - 1
    return f"{whole}.{rest:0{digits}d}".rstrip("0").rstrip(".") + unit
