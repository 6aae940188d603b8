"""Generated cron expressions. As a program, it asks Nomad for the next launch of each."""

import json
import random
import sys
from datetime import UTC, datetime
from pathlib import Path

from tests.support.jobs import shell_job
from tests.support.nomad_peer import nomad_agent

_MONTHS = ("jan", "FEB", "Mar", "april", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "MON", "Tue", "wednesday", "thu", "fri", "sat")


def _field(rng, low, high, names=(), special=()):
    def spelled(number):
        return names[number - low] if names and rng.random() < 0.3 else number

    def term():
        first, last = sorted(rng.sample(range(low, high + 1), 2))
        one, span = spelled(first), f"{spelled(first)}-{spelled(last)}"
        step = rng.randint(1, high)
        forms = (one, spelled(last), span, f"{span}/{step}", f"*/{step}", f"{one}/{step}")
        return str(rng.choice((*forms, *special)))

    return "*" if rng.random() < 0.3 else ",".join(term() for _ in range(rng.choice((1, 1, 2))))


def generated(count):
    """Each names a distant year, so its next launch does not depend on today's date."""
    rng = random.Random(0)
    for _ in range(count):
        weekday = rng.randint(0, 7)
        fields = (
            _field(rng, 0, 59),
            _field(rng, 0, 59),
            _field(rng, 0, 23),
            _field(rng, 1, 31, special=("L", "LW", f"{rng.randint(1, 31)}W")),
            _field(rng, 1, 12, _MONTHS),
            _field(rng, 0, 6, _WEEKDAYS, (f"{weekday}L", f"{weekday}#{rng.randint(1, 5)}")),
            str(rng.randint(2060, 2090)),
        )
        zone = rng.choice(("UTC", "UTC", "Asia/Kolkata", "Asia/Tokyo"))
        yield " ".join(fields[rng.randint(0, 1) :]), zone


# 2060 starts on a Thursday. Paris skips 02:00 to 03:00 on 28 March, and repeats it on 31 October.
_DAYS = ("?", "*/1", "1-31", "*,5", "5,*", "20")
_WEEK = ("?", "*/1", "0-6", "*,5", "5,*", "5", "7", "7-2", "7/2", "0-7")
_TIMES = ("30 1 28 3", "30 3 28 3", "30 1 31 10", "30 2 31 10", "30 3 31 10")
SAME = (
    *generated(1500),
    *((f"0 0 {day} 6 {weekday} 2060", "UTC") for day in _DAYS for weekday in _WEEK),
    *((f"{time} * 2060", "Europe/Paris") for time in _TIMES),
)
# Nomad's launch, and trimtab's. The manual lists these.
DIFFERENT = {
    ("0 22-2 * * * 2060", "UTC"): (None, "2060-01-01T00:00:00Z"),
    ("0 0 * 2 6-7 2060", "UTC"): ("2060-02-07T00:00:00Z", "2060-02-01T00:00:00Z"),
    ("0 0 * 2 sat-sun 2060", "UTC"): ("2060-02-07T00:00:00Z", "2060-02-01T00:00:00Z"),
    ("0 0 * * sun-sun 2060", "UTC"): ("2060-01-01T00:00:00Z", "2060-01-04T00:00:00Z"),
    ("0 0 * * */7 2060", "UTC"): ("refused", "2060-01-04T00:00:00Z"),
    ("0 0 30 2 * 2060", "UTC"): (None, "refused"),
    ("30 2 28 3 * 2060", "Europe/Paris"): (None, "2060-03-28T01:00:00Z"),
}
CASES = (*SAME, *DIFFERENT)


def launches(api):
    """For each case a time, None if there is no launch, or "refused"."""
    job = api.post("/v1/jobs/parse", {"JobHCL": shell_job("cron", type="batch")})

    def launch(spec, zone):
        periodic = {"Enabled": True, "SpecType": "cron", "Specs": [spec], "TimeZone": zone}
        reply = api.request("POST", "/v1/job/cron/plan", {"Job": job | {"Periodic": periodic}})
        if reply.status != 200:
            return "refused"
        time = reply.json()["NextPeriodicLaunch"]
        if not time or time.startswith("0001"):
            return None
        return f"{datetime.fromisoformat(time).astimezone(UTC):%FT%TZ}"

    return [launch(*case) for case in CASES]


if __name__ == "__main__":
    with nomad_agent(Path(sys.argv[1])) as nomad:
        print(json.dumps(launches(nomad)))
