"""Version numbers and ranges such as ">= 1.2, < 2", for the `version` and `semver` operators."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

_WORDS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(
    rf"v?(?P<numbers>[0-9]+(?>(?:\.[0-9]+)*))(?:(?P<dash>-)?(?P<pre>{_WORDS}))?(?:\+{_WORDS})?"
)
_BOUND = re.compile(r"(~>|[<>!]=|[<>=]|)\s*(.*)", re.DOTALL)
_MAX_LENGTH = 256
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~>": operator.ge,
}


class VersionNumber(NamedTuple):
    numbers: tuple[int, ...]  # as many as were written
    prerelease: str

    def padded(self, length: int) -> tuple[int, ...]:
        return (self.numbers + (0,) * length)[:length]

    def order(self, length: int) -> tuple[object, ...]:
        words = [
            (0, int(word), "") if word.isdigit() else (1, 0, word)
            for word in self.prerelease.split(".")
        ]
        return self.padded(length), not self.prerelease, words


class Bound(NamedTuple):
    comparison: str
    version: VersionNumber


def parse_version(text: str, *, semver: bool = False) -> VersionNumber:
    match = _VERSION.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None or (semver and match["pre"] and not match["dash"]):
        raise ValueError(f'"{text}" is not a version')
    return VersionNumber(tuple(map(int, match["numbers"].split("."))), match["pre"] or "")


@lru_cache(maxsize=256)
def parse_range(text: str, *, semver: bool) -> tuple[Bound, ...]:
    """Read bounds separated by commas, or raise ValueError."""
    bounds = []
    for part in text.split(","):
        match = _BOUND.fullmatch(part.strip())
        assert match is not None
        if semver and match[1] == "~>":
            raise ValueError('"~>" works with the operator "version", not with "semver"')
        bounds.append(Bound(match[1], parse_version(match[2], semver=semver)))
    return tuple(bounds)


def in_range(text: str, bounds: str, *, semver: bool) -> bool:
    """Say whether a version meets every bound. Raises ValueError if either is malformed."""
    version = parse_version(text)
    return all(_meets(version, bound, semver) for bound in parse_range(bounds, semver=semver))


def _meets(version: VersionNumber, bound: Bound, semver: bool) -> bool:
    limit = bound.version
    length = max(len(version.numbers), len(limit.numbers))
    # Outside semver, a prerelease is ordered only against prereleases of the same release.
    same_release = limit.prerelease and version.padded(length) == limit.padded(length)
    ordered = bound.comparison not in ("", "=", "!=")
    if ordered and not semver and version.prerelease and not same_release:
        return False
    if bound.comparison == "~>":
        fixed = len(limit.numbers) - 1
        if version.padded(fixed) != limit.padded(fixed):
            return False
        if limit.prerelease and not version.prerelease:
            return False
    return _COMPARISONS[bound.comparison](version.order(length), limit.order(length))
