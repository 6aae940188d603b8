"""Periodic and parameterized jobs, on a clock that the tests set."""

import base64
from datetime import UTC, datetime

import pytest

from tests.support import run_cli, wait_for
from trimtab_server.control import periodic
from trimtab_shared.model.base import SECOND


@pytest.fixture
def set_clock(api, monkeypatch):
    """Takes a time in UTC, and returns once the server has looked at every schedule."""

    def set_to(text):
        now = int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * SECOND
        monkeypatch.setattr(api.plane.world, "now", lambda: now)
        for key in list(api.plane.state.jobs):
            api.command(periodic.launch_if_due, key)

    return set_to


def run_periodic(api, cron, *settings):
    block = "\n".join(["periodic {", f'crons = ["{cron}"]', *settings, "}"])
    api.run("cron", type="batch", job=block)


def launches(api):
    seconds = (int(job["ID"].rpartition("-")[2]) for job in api.get("/v1/jobs", prefix="cron/"))
    return [f"{datetime.fromtimestamp(each, UTC):%m-%d %H:%M}" for each in seconds]


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        # Paris skips 02:30 on 31 March: that launch comes at 03:00, when the gap ends.
        (["03-30", "03-31", "04-01"], ["03-30 01:30", "03-31 01:00", "04-01 00:30"]),
        # It has 02:30 twice on 27 October: only the first one launches.
        (["10-26", "10-27", "10-28"], ["10-26 00:30", "10-27 00:30", "10-28 01:30"]),
    ],
)
def test_a_daily_job_runs_once_a_day_through_daylight_saving(api, set_clock, days, expected):
    set_clock(f"2030-{days[0]} 00:00")
    run_periodic(api, "30 2 * * *", 'time_zone = "Europe/Paris"')
    for day in days:
        for time in ("00:00", "00:30", "01:00", "01:30", "02:00", "02:30"):
            set_clock(f"2030-{day} {time}")
    assert launches(api) == expected


def test_missed_launches_are_made_up_once_and_a_clock_set_back_repeats_none(api, set_clock):
    set_clock("2030-01-01 00:10")
    run_periodic(api, "@hourly")
    for time in ("05:30", "04:30", "05:00", "06:00"):
        set_clock(f"2030-01-01 {time}")
    assert launches(api) == ["01-01 01:00", "01-01 06:00"]


def test_no_launch_is_made_up_for_the_time_that_a_job_was_stopped(api, set_clock):
    set_clock("2030-01-01 00:10")
    run_periodic(api, "@hourly")
    api.delete("/v1/job/cron")
    set_clock("2030-01-01 05:30")
    assert api.refusal("PUT", "/v1/job/cron/periodic/force") == (400, 'job "cron" is stopped')
    run_periodic(api, "@hourly")
    set_clock("2030-01-01 06:00")
    assert launches(api) == ["01-01 06:00"]


def test_prohibit_overlap_skips_launches_until_the_last_one_has_ended(api, set_clock):
    set_clock("2030-01-01 00:10")
    api.add_node()
    run_periodic(api, "@hourly", "prohibit_overlap = true")
    set_clock("2030-01-01 01:00")
    set_clock("2030-01-01 02:00")
    api.report(api.get("/v1/allocations")[0], "complete")
    set_clock("2030-01-01 02:30")
    set_clock("2030-01-01 03:00")
    assert launches(api) == ["01-01 01:00", "01-01 03:00"]


def test_a_disabled_schedule_launches_only_by_force(api, set_clock):
    set_clock("2030-01-01 00:10")
    run_periodic(api, "@hourly", "enabled = false")
    set_clock("2030-01-01 01:20")
    for _ in range(2):
        api.put("/v1/job/cron/periodic/force")
    assert launches(api) == ["01-01 01:20"] * 2


def test_a_dispatched_periodic_job_launches_by_itself(api):
    api.run("both", type="batch", job='parameterized {}\nperiodic { cron = "* * * * * * *" }')
    child = api.put("/v1/job/both/dispatch")["DispatchedJobID"]
    wait_for(lambda: api.get("/v1/jobs", prefix=f"{child}/periodic-"))
    assert api.get("/v1/jobs", prefix="both/periodic-") == []


RULES = 'parameterized {\npayload = "required"\nmeta_required = ["who"]\n}'
GOOD = {"Payload": "eA==", "Meta": {"who": "Ada"}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Payload": None}, "requires a payload"),
        ({"Payload": base64.b64encode(bytes(16385)).decode()}, "the limit is 16384"),
        ({"Meta": {}}, "requires the meta keys who"),
        ({"Meta": {"who": "Ada", "why": "?"}}, "does not take the meta keys why"),
        ({"Priority": 101}, "1 to 100"),
        ({"IdPrefixTemplate": "a b"}, "no space"),
    ],
)
def test_a_dispatch_against_the_jobs_rules_is_refused(api, change, message):
    api.run("greet", type="batch", job=RULES)
    status, text = api.refusal("PUT", "/v1/job/greet/dispatch", GOOD | change)
    assert (status, message in text) == (400, True), text
    assert api.get("/v1/jobs", prefix="greet/") == []


def test_a_dispatch_that_is_repeated_with_its_token_runs_once(api):
    api.run("greet", type="batch", job=RULES)
    first, again, other = (
        api.put("/v1/job/greet/dispatch", GOOD, idempotency_token=token)["DispatchedJobID"]
        for token in "aab"
    )
    assert first == again != other
    assert api.get("/v1/job/greet/summary")["Children"]["Pending"] == 2


def test_commands_find_the_latest_run_of_a_job_that_is_dispatched_and_periodic(api):
    api.add_node()
    api.run("both", type="batch", job='parameterized {}\nperiodic { crons = ["0 0 29 2 *"] }')
    periodic = api.put("/v1/job/both/dispatch", {})["DispatchedJobID"]
    api.put(f"/v1/job/{periodic}/periodic/force", {})
    (alloc,) = api.get("/v1/allocations")
    for job in ("both", periodic):
        # The node has no agent, so the command gets as far as choosing a task.
        done = run_cli("alloc", "exec", f"-address={api.url}", "-task=x", "-job", job, "ls", code=1)
        assert f"Allocation {alloc['ID'][:8]}" in done.stderr
