"""Generated lives of clusters. A failure prints its story, and the command that replays it."""

import pytest

from tests.simulation.rules import RuleBroken
from tests.simulation.scenario import play
from tests.support.soak import trials
from trimtab_agent.core import admission
from trimtab_server.control.liveness import Liveness
from trimtab_server.scheduler.placement import moves
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.rebalance import load
from trimtab_server.scheduler.reconcile import slots
from trimtab_server.state.profile import Profile
from trimtab_server.state.room import Room

BATCH = 20


def batches(count):
    return [pytest.param(range(n, n + BATCH), id=f"from {n}") for n in range(0, count, BATCH)]


@pytest.mark.soak
@pytest.mark.parametrize("seeds", batches(trials(40, 1_000)))
def test_the_rules_hold_through_joins_losses_drains_and_failing_moves(seeds):
    outcomes = {outcome for seed in seeds for _, outcome in play(seed, faults=False).moves}
    assert "done" in outcomes


@pytest.mark.soak
@pytest.mark.parametrize("seeds", batches(trials(60, 10_000)))
def test_the_rules_hold_through_crashes_partitions_and_clock_steps(seeds):
    assert sum(len(play(seed, faults=True).starts) for seed in seeds) > 0


@pytest.mark.parametrize("seed", [1008, 2602, 4614, 4976, 6671])
def test_the_rules_hold_on_seeds_that_reach_rare_states(seed):
    assert play(seed, faults=True).starts


def test_a_seed_replays_exactly():
    def starts():
        return [(host.name, p.spec.id, p.since) for host, p in play(7, faults=True).starts]

    assert starts() == starts() != []


def any_move(search, group, source):
    """Sends the allocation to the most loaded node that has the capacity."""
    layout = search.layout
    alloc = layout.view(group).next_to_move(source)
    fullest = layout.load.used[1] == layout.load.used[1].max()
    return alloc and search.best_for(group, alloc, fullest)


SABOTAGE = {
    1: (Room, "free_on", lambda *_: 10**9),
    2: (admission, "system_jobs_are_starting", lambda _: False),
    3: (slots, "_keep_one", lambda draft, profile, rivals: rivals[0]),
    4: (moves, "_outcome", lambda *_: "done"),
    5: (Profile, "mobility", "start_first"),
    6: (load, "_gain", any_move),
    7: (Liveness, "heard", lambda *_: None),
    8: (Fit, "failure", lambda *_: None),
}


def broken_by(seed):
    try:
        play(seed, faults=True)
    except RuleBroken as error:
        return error
    return None


@pytest.mark.parametrize("rule", SABOTAGE)
def test_a_rule_that_is_broken_on_purpose_is_caught(rule, monkeypatch):
    monkeypatch.setattr(*SABOTAGE[rule])
    caught = (error for seed in range(40) if (error := broken_by(seed)) and error.rule == rule)
    assert "replay it with: python -m tests.simulation" in next(caught).__notes__[0]
