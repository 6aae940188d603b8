"""Generated scenarios. A failure prints the scenario's log, and the command that replays it."""

import re

import pytest

from tests.simulation.rules import RuleBroken
from tests.simulation.runs import play
from tests.support.soak import trials
from trimtab_agent.core import admission
from trimtab_server.control.liveness import Liveness
from trimtab_server.scheduler.placement import moves
from trimtab_server.scheduler.queue.retries import RetryOnFreedNodes
from trimtab_server.scheduler.rebalance import load
from trimtab_server.scheduler.reconcile import slots
from trimtab_server.scheduler.reconcile.service import ServiceReconciler
from trimtab_server.scheduler.schedule import Scheduler
from trimtab_server.state import cluster
from trimtab_server.state.profile import Profile
from trimtab_server.state.resources import ResourceTable
from trimtab_shared.model.size import MEMORY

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


@pytest.mark.soak
@pytest.mark.parametrize("faults", [False, True])
@pytest.mark.parametrize("seeds", batches(trials(20, 2_000)))
def test_the_rules_hold_in_full_clusters_with_queues(seeds, faults):
    assert sum(len(play(seed, faults=faults, full=True).evicted) for seed in seeds) > 0


@pytest.mark.parametrize(
    ("state", "seeds"),
    [
        ("a crash between slices", (3, 13, 14)),
        ("a failed commit between slices", (1, 28, 32)),
        ("a restart part of the way through a job", (0, 12, 15)),
    ],
)
def test_the_rules_hold_on_seeds_that_reach_rare_states(state, seeds):
    """One of them must still reach it. `Rules.reached` says which states a seed has."""
    assert any(state in play(seed, faults=True).reached for seed in seeds)


def test_a_seed_replays_exactly():
    def starts():
        return [(host.name, p.spec.id, p.since) for host, p in play(7, faults=True).starts]

    assert starts() == starts() != []


def any_move(search, group, source):
    """Sends the allocation to the most loaded node that has the capacity."""
    layout = search.layout
    alloc = layout.view(group).next_to_move(source)
    fullest = layout.load.used[MEMORY] == layout.load.used[MEMORY].max()
    return alloc and search.best_for(group, alloc, fullest)


def in_one_slice(scheduler, *args, run=Scheduler.run):
    """Empties the queue, however long that takes."""
    run(scheduler, *args)
    while scheduler.has_work:
        run(scheduler, args[0], since=len(args[0].steps))


SABOTAGE = {
    1: (ResourceTable, "free_on", lambda *_: 10**9),
    2: (admission, "system_jobs_are_starting", lambda _: False),
    3: (slots, "_keep_one", lambda txn, profile, rivals: rivals[0]),
    4: (moves, "_outcome", lambda *_: "done"),
    5: (Profile, "mobility", "start_first"),
    6: (load, "_gain", any_move),
    7: (Liveness, "heard", lambda *_: None),
    8: (ServiceReconciler, "_failure", lambda *_: None),
    9: (Scheduler, "run", in_one_slice),
}


def broken_by(seed, **options):
    try:
        play(seed, faults=True, **options)
    except RuleBroken as error:
        return error
    return None


@pytest.mark.parametrize("rule", SABOTAGE)
def test_a_rule_that_is_broken_on_purpose_is_caught(rule, monkeypatch):
    monkeypatch.setattr(*SABOTAGE[rule])
    errors = (broken_by(seed, full=rule == 9) for seed in range(40))
    caught = (error for error in errors if error and error.rule == rule)
    assert "replay it with: python -m tests.simulation" in next(caught).__notes__[0]


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ((RetryOnFreedNodes, "start", lambda *_: None), "waits, though|is placed before"),
        ((cluster, "queue_position", lambda key, _: key), "is placed before"),
        ((cluster, "_reclaimability", lambda a: bool(a and a.wanted)), "movable capacity"),
    ],
    ids=["no retries", "no priorities", "an outdated index"],
)
def test_a_fault_in_the_handling_of_queues_is_caught(sabotage, complaint, monkeypatch):
    monkeypatch.setattr(*sabotage)
    assert any(re.search(complaint, str(broken_by(seed, full=True))) for seed in range(20))
