from datetime import datetime

import pytest

from trimtab_shared.cron import next_launch, parse_schedule
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.job import Periodic


def instant(text):
    return text and int(datetime.fromisoformat(text).timestamp()) * SECOND


@pytest.mark.parametrize(
    ("specs", "after", "expected"),
    [
        (["@daily"], "2030-01-01T00:00Z", "2030-01-02T00:00Z"),
        (["@weekly", "0 9 * * Wednesday"], "2030-01-01T00:00Z", "2030-01-02T09:00Z"),
        (["0 22-2 * * *"], "2030-01-01T23:00Z", "2030-01-02T00:00Z"),
        (["0 0 ? * sat-sun"], "2030-01-05T00:00Z", "2030-01-06T00:00Z"),
        (["0 0 * april friL"], "2030-01-01T00:00Z", "2030-04-26T00:00Z"),
        (["0 0 L feb *"], "2032-01-01T00:00Z", "2032-02-29T00:00Z"),
        (["*/5 * * * * *"], "2030-01-01T00:00Z", "2030-01-01T00:05Z"),
        (["*/5 * * * * * *"], "2030-01-01T00:00Z", "2030-01-01T00:00:05Z"),
        (["0 0 1 1 * 2035,2040"], "2030-01-01T00:00Z", "2035-01-01T00:00Z"),
        (["0 0 */2 * 1"], "2030-01-01T00:00Z", "2030-01-03T00:00Z"),  # a Thursday
        (["0 0 */2 * 1"], "2030-01-13T00:00Z", "2030-01-14T00:00Z"),  # a Monday
        (["0 0 20 * */3"], "2030-01-01T00:00Z", "2030-01-02T00:00Z"),
        (["0 0 20 * 5,*"], "2030-01-01T00:00Z", "2030-01-20T00:00Z"),
        (["0 0 * * 1/2"], "2030-01-04T00:00Z", "2030-01-07T00:00Z"),  # not on Sunday
        (["0 0 * * 7-1"], "2030-01-01T00:00Z", "2030-01-06T00:00Z"),
        (["0 0 * * 5-7"], "2030-01-05T00:00Z", "2030-01-06T00:00Z"),
        (["0 0 5W * *"], "2030-01-01T00:00Z", "2030-01-04T00:00Z"),
        (["0 0 5W * *"], "2030-01-04T00:00Z", "2030-02-05T00:00Z"),
        (["0 0 1W * *"], "2030-05-02T00:00Z", "2030-06-03T00:00Z"),  # never in the month before
        (["0 0 31W * *"], "2030-02-01T00:00Z", "2030-03-29T00:00Z"),
        (["0 0 1 1 * 2029"], "2030-01-01T00:00Z", None),
    ],
)
def test_next_launch(specs, after, expected):
    assert next_launch(Periodic(specs=tuple(specs)), instant(after)) == instant(expected)


@pytest.mark.parametrize(
    ("spec", "after", "expected"),
    [
        ("0 9 * * *", "2030-03-30T09:00+01:00", "2030-03-31T09:00+02:00"),
        ("30 2 * * *", "2030-03-31T00:00+01:00", "2030-03-31T03:00+02:00"),  # a skipped time
        ("30 2 * * *", "2030-10-27T00:00+02:00", "2030-10-27T02:30+02:00"),  # a repeated time
        ("30 2 * * *", "2030-10-27T02:30+02:00", "2030-10-28T02:30+01:00"),
        ("30 2 * * *", "2030-10-27T02:10+01:00", "2030-10-28T02:30+01:00"),
        ("0 30 2 * * * *", "2030-03-31T00:00+01:00", "2030-03-31T03:00+02:00"),
        ("0 30 2 * * * *", "2030-10-27T02:30+02:00", "2030-10-28T02:30+01:00"),
        ("0 * * * *", "2030-10-27T02:00+02:00", "2030-10-27T02:00+01:00"),
    ],
)
def test_daylight_saving_neither_skips_nor_doubles_a_launch(spec, after, expected):
    periodic = Periodic(spec=spec, time_zone="Europe/Paris")
    assert next_launch(periodic, instant(after)) == instant(expected)


@pytest.mark.parametrize(
    "spec", ["", "* * *", "@often", "0 0 30 2 *", "* * * * * 5", "0 0 32W * *", "0 0 1-5W * *"]
)
def test_a_bad_schedule_is_refused(spec):
    with pytest.raises(ValueError, match="not a cron schedule"):
        parse_schedule(spec)


def test_a_stored_schedule_for_a_date_that_never_comes_does_not_hold_up_the_others():
    assert next_launch(Periodic(specs=("0 0 30 2 5,*", "@hourly")), 0) == 3600 * 10**9
