"""When a periodic job launches.

A schedule has five fields (minute, hour, day, month, weekday), six (a year after them) or seven
(a second before those), or is a word such as `@daily`.
"""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple, cast
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

from trimtab_shared.model.base import SECOND
from trimtab_shared.model.job import Periodic

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_DAYS, _WEEKDAYS = (1, 31), (0, 6)
_BOUNDS = ((0, 59), (0, 59), (0, 23), _DAYS, (1, 12), _WEEKDAYS)
_NAMES = {
    spelling: str(number)
    for first, names in (
        (0, "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"),
        (
            1,
            "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
        ),
    )
    for number, name in enumerate(names.split(), first)
    for spelling in (name, name[:3])  # the longer first, for the pattern made of these
}
_YEARS = range(1970, 2100)
_YEAR_TERM = re.compile(r"(?:\*|([0-9]{4})(?:-([0-9]{4}))?)(?:/([1-9][0-9]{0,2}))?")
_NEAREST = re.compile("([0-9]+)W")
_MAX_LENGTH = 1000


class Schedule(NamedTuple):
    fields: tuple[str, ...]  # six, from the second to the weekday
    years: frozenset[int]


class _Launches(CronSim):
    """Extends cronsim with `15W`, and with seconds that follow its daylight saving rules."""

    def __init__(self, fields: tuple[str, ...], after: datetime) -> None:
        second, minute, hour, day, month, weekday = fields
        super().__init__(" ".join((minute, hour, _NEAREST.sub(r"\1", day), month, weekday)), after)
        self.seconds = cast(set[int], Field.SECOND.parse(second))
        terms = day.split(",")
        self._nearest = {int(term[:-1]) for term in terms if _NEAREST.fullmatch(term)}
        exact = (Field.DAY.parse(term) for term in terms if not _NEAREST.fullmatch(term))
        self.days = cast(set[int], set().union(*exact))

    def match_dom(self, d: date) -> bool:
        return super().match_dom(d) or any(_nearest_weekday(d, n) == d.day for n in self._nearest)


def _nearest_weekday(month: date, day: int) -> int | None:
    """Return the weekday of `month` that is nearest to `day`, or None if it has no such day."""
    first, length = calendar.monthrange(month.year, month.month)
    weekdays = (n for n in range(1, length + 1) if (first + n - 1) % 7 < calendar.SATURDAY)
    return min(weekdays, key=lambda n: abs(n - day)) if day <= length else None


def next_launch(periodic: Periodic, after_ns: int) -> int | None:
    """The first launch later than `after_ns`, or None if there is none. Ignores `enabled`."""
    after = datetime.fromtimestamp(after_ns // SECOND, find_zone(periodic.time_zone))
    launches = []
    for spec in specs_of(periodic):
        # A stored job may have a schedule that is refused today because it can never match.
        with suppress(ValueError):
            launches.append(_next(parse_schedule(spec), after))
    return min((int(at.timestamp()) * SECOND for at in launches if at), default=None)


def specs_of(periodic: Periodic) -> tuple[str, ...]:
    return (periodic.spec,) if periodic.spec else periodic.specs


def find_zone(name: str) -> tzinfo:
    """Return the time zone of that name, or raise ValueError if the IANA database lacks it."""
    try:
        return UTC if name in ("", "UTC") else ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError):
        raise ValueError(f'"{name}" is not a time zone; write one like "Europe/Paris"') from None


def parse_schedule(spec: str) -> Schedule:
    """Parse a cron schedule, or raise a ValueError that says what is wrong with it."""
    fields = _SHORTHANDS.get(spec.strip(), spec).replace("?", "*").upper().split()
    try:
        if not 5 <= len(fields) <= 7 or len(spec) > _MAX_LENGTH:
            raise ValueError("it needs 5, 6 or 7 fields, or a word such as @daily")
        years = _parse_years(fields.pop() if len(fields) > 5 else "*")
        fields = ["0", *fields][-6:]
        plain = tuple(_rewrite(*pair) for pair in zip(fields, _BOUNDS, strict=True))
        _Launches(plain, datetime(2000, 1, 1))
    except (CronSimError, ValueError) as error:
        raise ValueError(f'"{spec[:80]}" is not a cron schedule: {error}') from None
    return Schedule(plain, years)


def _rewrite(field: str, bounds: tuple[int, int]) -> str:
    """Rewrite the syntax in a field that cronsim lacks or reads differently.

    That is full names of months and weekdays, steps of days, and ranges that wrap, such as 22-2.
    """
    if bounds[1] <= 12:
        field = re.sub("|".join(_NAMES), lambda name: _NAMES[name[0]], field)
    terms = []
    is_day = bounds in (_DAYS, _WEEKDAYS)
    # A date matches if either of the two day fields does, unless one has a plain `*`. cronsim takes
    # any field that starts with a star for a plain `*`. So a real `*` is put first, and `*/2` is
    # rewritten as a range.
    for term in sorted(field.split(","), key=lambda term: is_day and term != "*"):
        if is_day:
            term = re.sub(r"^\*/", f"{bounds[0]}-{bounds[1]}/", term)
        if bounds == _WEEKDAYS:  # a week starts on Sunday, 0 or 7, and steps end on Saturday
            term = re.sub(r"^7(?=/|-[0-6])", "0", term)
            term = re.sub(r"^([0-6])/", r"\1-6/", term)
        span = re.fullmatch("([0-9]{1,2})-([0-9]{1,2})(?:/([1-9][0-9]?))?", term)
        if span and bounds[0] <= int(span[2]) < int(span[1]) <= bounds[1]:
            numbers = [*range(int(span[1]), bounds[1] + 1), *range(bounds[0], int(span[2]) + 1)]
            term = ",".join(map(str, numbers[:: int(span[3] or 1)]))
        terms.append(term)
    return ",".join(terms)


def _parse_years(field: str) -> frozenset[int]:
    years: set[int] = set()
    for term in field.split(","):
        match = _YEAR_TERM.fullmatch(term)
        if match is None or any(int(year) not in _YEARS for year in match.group(1, 2) if year):
            raise ValueError("bad year (of six fields, the last is the year)")
        first = int(match[1] or _YEARS[0])
        last = int(match[2] or (first if match[1] and not match[3] else _YEARS[-1]))
        years.update(range(first, last + 1, int(match[3] or 1)))
    return frozenset(years)


def _next(schedule: Schedule, after: datetime) -> datetime | None:
    launches = _Launches(schedule.fields, after)
    while (launch := next(launches, None)) is not None:
        if launch.year not in schedule.years:
            year = min((year for year in schedule.years if year > launch.year), default=None)
            if year is None:
                return None
            eve = datetime(year, 1, 1, tzinfo=after.tzinfo) - timedelta(seconds=1)
            launches = _Launches(schedule.fields, eve)
        # In the hour that repeats when clocks go back, a later time of day may be in the past.
        elif launch.timestamp() > after.timestamp():
            return launch
    return None
