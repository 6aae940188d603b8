"""Hints for a mistyped name."""

from collections.abc import Iterable
from itertools import islice

_LONGEST_NAME = 60
_MAX_CANDIDATES = 200


def nearest(name: str, valid: Iterable[str]) -> str | None:
    """Return the valid name that `name` most resembles, if any is close."""
    from difflib import get_close_matches

    spellings = {each[:_LONGEST_NAME].lower(): each for each in islice(valid, _MAX_CANDIDATES)}
    matches = get_close_matches(name[:_LONGEST_NAME].lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return `; did you mean "x"?` to end a message with, or "" when nothing is close."""
    match = nearest(name, valid)
    return f'; did you mean "{match}"?' if match else ""
