"""Generated scenarios. A failure prints the scenario's log, and the command that replays it."""

import pytest

from tests.simulation.runs import play
from tests.support.soak import trials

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


def test_the_rules_hold_on_seeds_that_cool_and_pack_nodes():
    moves = [move for seed in (14, 30) for move, _ in play(seed, faults=True).moves]
    assert "hot" in {move.reason for move in moves}


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(965, id="making room moves an allocation that is past a lowered count"),
        pytest.param(7112, id="a waiting class outlives its version"),
        pytest.param(9970, id="a rounding error makes a move off a hot node"),
    ],
)
def test_the_rules_hold_on_seeds_that_have_found_a_fault(seed):
    assert play(seed, faults=True).starts


def test_a_seed_replays_exactly():
    def starts():
        return [(host.name, p.spec.id, p.since) for host, p in play(7, faults=True).starts]

    assert starts() == starts() != []
