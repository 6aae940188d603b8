"""The advice that `trimtab recommend` gives for a summary of use."""

import pytest

from tests.support.jobs import shell_job
from trimtab_server.control.use.right_size import recommend, saved
from trimtab_server.control.use.summaries import DAY_LENGTH
from trimtab_server.state.records.use import DayOfUse, KilledTask, UseSummary
from trimtab_shared.jobspec import read_job

TODAY = 20_000


def day(ago=0, hours=24, cpu=100, peak=200, throttled=0):
    return DayOfUse(TODAY - ago, hours * 3600, cpu / 2, cpu, cpu * 3, peak, peak, throttled)


def kill(limit, ago=0):
    return KilledTask((TODAY - ago) * DAY_LENGTH, "id", limit)


def advice(days, kills=(), oversubscribe=True, **parts):
    job = read_job(shell_job("web", **{"cpu": 500, "memory": 1000} | parts), "j.hcl").check().job
    summary = UseSummary(key=0, job=1, group="", task="", days=tuple(days), oom_kills=tuple(kills))
    group, now = job.groups[0], TODAY * DAY_LENGTH
    return recommend(job, group, group.tasks[0], 3, summary, now, oversubscribe=oversubscribe)


def changes(*args, **parts):
    return {change.key: change.advised for change in advice(*args, **parts).changes}


def test_the_advice_covers_the_busiest_day_and_adds_up_over_allocations():
    result = advice([day(1, cpu=200, peak=400), day()])
    assert (result.advised_cpu, result.advised_memory_mb, result.note) == (220, 438, "")
    assert (saved(result, "cpu"), saved(result, "memory")) == (3 * 280, 3 * 562)


@pytest.mark.parametrize(
    ("days", "type", "note"),
    [
        ([], "service", "its use has not been measured"),
        ([day(20)], "service", "its use has not been measured"),
        ([day(n, hours=2) for n in (2, 1, 0)], "service", "too little history: 6 of 24 hours"),
        (
            [day(n, hours=0.1) for n in (1, 0)],
            "batch",
            "too little history: it has run on 2 of 3 days",
        ),
        ([day(n, hours=0.1) for n in (2, 1, 0)], "batch", ""),
    ],
)
def test_there_is_no_advice_from_too_little_history(days, type, note):
    result = advice(days, type=type)
    assert (result.note, bool(result.changes)) == (note, not note)


def test_small_differences_are_left_alone():
    assert changes([day(cpu=450, peak=850)]) == {}


def test_an_oom_kill_raises_the_limit_at_once_and_keeps_it_up():
    assert changes([], [kill(1000)]) == {"memory": 1500}
    assert changes([day(cpu=450)], [kill(1000)], memory=1500) == {}
    assert changes([day(cpu=450)], [kill(1000)], memory=4000) == {"memory": 1500}
    assert changes([], [kill(1000)], memory=4000) == {}
    assert changes([], [kill(1000, ago=15)]) == {}
    assert changes([], [kill(2000)], resources="memory_max = 2000") == {"memory_max": 3000}


def test_without_oversubscription_an_oom_kill_raises_memory_whatever_memory_max_is():
    for most in (2000, -1):
        parts = {"oversubscribe": False, "resources": f"memory_max = {most}"}
        assert changes([], [kill(1000)], **parts) == {"memory": 1500}
        assert changes([day(cpu=450)], [kill(1000)], memory=1500, **parts) == {}


def test_the_advice_does_not_fall_when_a_day_has_just_begun():
    bursty = DayOfUse(TODAY - 1, 24 * 3600, 50, 100, 300, 200, 1000, 0)
    at_midnight = advice([bursty]).advised_memory_mb
    assert advice([bursty, day(hours=0.01)]).advised_memory_mb == at_midnight == 1490


def test_memory_max_is_never_left_below_memory():
    advised = changes([day(cpu=450, peak=1150)], resources="memory_max = 1200")
    assert advised == {"memory": 1300, "memory_max": 1300}


def test_a_throttled_task_gets_more_cpu_than_it_could_use():
    assert changes([day(cpu=500, peak=850, throttled=0.3)]) == {"cpu": 630}
