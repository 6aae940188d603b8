"""From a policy's text and its readings to a count."""

import pytest

from tests.simulation.jobs import job
from tests.support.jobs import shell_job
from tests.support.scaling import check, scaling
from trimtab_server.scheduler.scaling.decide import (
    GroupFacts,
    ProposedCount,
    Reading,
    decide,
    propose,
)
from trimtab_server.state.records.job import CountChange
from trimtab_shared.jobspec import read_job
from trimtab_shared.jobspec.scaling_policy import read_policy
from trimtab_shared.model.base import SECOND

NOTHING = Reading(missing="no answer")
HIGH = {"lower_bound": 70, "within_bounds_trigger": 2}


def policy(*checks, **keys):
    spec = job("web", group=scaling(*checks, **{"min": 0, "max": 100} | keys))
    return read_policy(spec, spec.groups[0])


def count_for(policy, *readings, count=4, **facts):
    readings = [each if isinstance(each, Reading) else Reading([each]) for each in readings]
    return propose(policy, GroupFacts(count, **{"running": count} | facts), readings).count


@pytest.mark.parametrize(
    ("strategy", "settings", "values", "count", "running", "expected"),
    [
        ("target-value", {"target": 50}, [80], 4, 4, 7),
        ("target-value", {"target": "50"}, [20], 4, 4, 2),
        ("target-value", {"target": 50}, [50.5], 4, 4, 4),
        ("target-value", {"target": 50}, [50.6], 4, 4, 5),
        ("target-value", {"target": 50, "threshold": 0.3}, [36], 10, 10, 10),
        ("target-value", {"target": 0.1}, [0.1 * 3], 1, 1, 3),
        ("target-value", {"target": 50}, [50], 0, 0, 1),
        ("target-value", {"target": 50}, [120], 0, 0, 3),
        ("target-value", {"target": 50}, [0], 0, 0, 0),
        ("target-value", {"target": 0}, [2], 4, 4, 8),
        ("target-value", {"target": 1e-300}, [1e300], 4, 4, 100),
        ("target-value", {"target": 50}, [-5], 4, 4, 0),
        ("target-value", {"target": 50, "max_scale_up": 2}, [500], 4, 4, 6),
        ("target-value", {"target": 50, "max_scale_down": 1}, [1], 4, 4, 3),
        ("target-value", {"target": 50, "max_scale_down": 0}, [1], 4, 4, 4),
        # Allocations that wait for capacity neither add to the demand nor prevent scaling in.
        ("target-value", {"target": 50}, [100], 4, 2, 4),
        ("target-value", {"target": 50}, [60], 8, 2, 8),
        ("target-value", {"target": 50}, [20], 8, 2, 1),
        ("target-value", {"target": 50}, [20], 8, 0, 8),
        ("threshold", HIGH | {"delta": 2}, [70, 0, 90], 4, 4, 6),
        ("threshold", HIGH | {"delta": 2}, [69, 0, 90], 4, 4, 4),
        ("threshold", HIGH | {"delta": 2}, [90, 90], 6, 4, 6),
        ("threshold", HIGH | {"delta": 2, "upper_bound": 90}, [80, 90], 4, 4, 4),
        ("threshold", HIGH | {"percentage": 10}, [80, 80], 4, 4, 5),
        ("threshold", HIGH | {"percentage": -50}, [80, 80], 5, 5, 3),
        ("threshold", HIGH | {"value": 0}, [80, 80], 4, 4, 0),
        ("threshold", {"upper_bound": 10, "delta": -1}, [1] * 5, 4, 4, 3),
        ("threshold", {"upper_bound": 10, "delta": -1}, [1] * 4, 4, 4, 4),
        ("pass-through", {}, [6.2], 4, 4, 7),
        ("pass-through", {"max_scale_down": 2}, [0], 4, 4, 2),
        ("fixed-value", {"value": 9}, [], 4, 4, 9),
    ],
)
def test_each_strategy(strategy, settings, values, count, running, expected):
    one = policy(check("a", strategy, settings, source="prometheus"))
    assert count_for(one, Reading(values), count=count, running=running) == expected


def test_the_highest_count_wins_and_in_a_group_a_change_outranks_none():
    apart, together = policy(check("a"), check("b")), policy(*(check(n, group="g") for n in "ab"))
    assert [count_for(apart, *pair) for pair in [(50, 10), (10, 30), (10, 100)]] == [4, 3, 8]
    assert [count_for(together, *pair) for pair in [(50, 10), (50, 50), (10, 100)]] == [1, 4, 8]


def test_missing_data_never_scales_in():
    two = policy(check("a"), check("b", group="g"), check("c", group="g"))
    assert count_for(two, NOTHING, NOTHING, NOTHING) == count_for(two, 10, 10, NOTHING) == 4
    assert count_for(two, NOTHING, 100, 10) == 8
    assert count_for(policy(), Reading([10], "of one")) == 4
    assert count_for(policy(), Reading([100], "of one")) == 8
    assert count_for(policy(), 10, running=3, unsettled=1) == 4


def test_an_idle_group_keeps_one_allocation_unless_a_query_could_start_it_again():
    assert count_for(policy(), 0) == count_for(policy(), 0, count=1) == 1
    assert count_for(policy(check("use"), check("queue", source="prometheus")), 0, 0) == 0
    asked_for = {"upper_bound": 1, "value": 0, "within_bounds_trigger": 1}
    assert count_for(policy(check("idle", "threshold", asked_for)), 0) == 0


def test_a_failing_check_stops_the_policy_if_it_says_so():
    assert count_for(policy(check(), check(), on_check_error="fail"), NOTHING, 100) == 4
    assert count_for(policy(check(on_error="fail"), check()), NOTHING, 100) == 4
    lenient = policy(check(on_error="ignore"), check(), on_check_error="fail")
    assert count_for(lenient, NOTHING, 100) == 8


def test_the_bounds_hold_and_are_named():
    bounded = policy(min=3, max=6)
    assert count_for(bounded, 1) == 3
    assert propose(bounded, GroupFacts(4, 4), [Reading([123.4])]) == ProposedCount(
        6, 'check "load" is at 123, with a target of 50; the maximum is 6'
    )


@pytest.mark.parametrize(
    ("grew", "seconds", "expected"), [(True, 9, 4), (True, 10, 6), (False, 59, 4), (False, 60, 6)]
)
def test_the_cooldown_is_that_of_the_last_change(grew, seconds, expected):
    one, change = policy(cooldown="1m", cooldown_on_scale_up="10s"), CountChange(0, grew)
    assert decide(one, 4, ProposedCount(6, ""), 6, change, seconds * SECOND).count == expected


def test_it_scales_in_only_as_far_as_every_recent_evaluation_allows():
    counts = [
        decide(policy(), 4, ProposedCount(1, ""), high, None, 0).count for high in (1, 3, 4, 9)
    ]
    assert counts == [1, 3, 4, 4]


def threshold(**settings):
    return check("a", "threshold", settings, source="prometheus")


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (scaling(check(source="datadog")), 'check "load": the source "datadog" is not one of'),
        (scaling(check(address="http://127.0.0.1:1")), 'the key "address" is not one of'),
        (scaling(check(query="avg_disk")), 'the query "avg_disk" is not OPERATION_METRIC'),
        (scaling(check(query="")), "it has no query"),
        (scaling(check(query=5)), "query must be a string"),
        (scaling(check("a", "app-sizing-max", {})), 'the strategy "app-sizing-max" is not'),
        (scaling(check(settings={})), "needs a target"),
        (scaling(check(settings={"target": "NaN"})), "target must be a number"),
        (scaling(check(settings={"target": -1})), "target must not be negative"),
        (scaling(check(settings={"target": 1, "max_scale_dwon": 1})), '"max_scale_dwon"'),
        (scaling(threshold(lower_bound=1)), "exactly one of delta"),
        (scaling(threshold(delta=1)), "needs a lower_bound or an upper_bound"),
        (scaling(threshold(delta=1.5, lower_bound=1)), "delta must be a whole number"),
        (scaling(threshold(delta=1, lower_bound=2, upper_bound=2)), "must be less than"),
        (scaling(threshold(delta=1, lower_bound=2, within_bounds_trigger=62)), "from 1 to 61"),
        (scaling(check("a", "threshold", {"delta": 1, "lower_bound": 1})), "must be 1, as"),
        (scaling(cooldown=30), 'cooldown: the duration "30" has no unit'),
        (scaling(evaluation_interval="1ms"), "evaluation_interval must be at least 1s"),
        (scaling(check(), 'target "aws-asg" {}\n'), 'the key "target"'),
        (scaling('check { query = "a" }\n'), "as a block with a name"),
        (scaling('check "a" {}\n'), "it needs one strategy, and has 0"),
        (scaling("", cooldown="1m"), "it has no check"),
        (scaling(*[check()] * 21), "more than 20 checks"),
    ],
)
def test_a_policy_that_cannot_run_is_accepted_with_a_warning(block, reason):
    (warning,) = read_job(shell_job("web", group=block), "web.hcl").check().warnings
    assert "leaves this policy to an outside autoscaler" in warning
    assert reason in warning


def test_only_a_service_is_scaled_and_a_disabled_policy_is_not_read():
    def warnings(block, **parts):
        return read_job(shell_job("web", group=block, **parts), "web.hcl").check().warnings

    assert warnings(scaling()) == warnings(scaling(check(source="a"), enabled=False)) == []
    assert "only service jobs" in warnings(scaling(), type="batch")[0]
