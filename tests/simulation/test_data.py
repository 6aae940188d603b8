"""Generated scenarios in which most services are stateful."""

import pytest

from tests.simulation.runs import play
from tests.simulation.scenario import Scenario
from tests.simulation.test_generated import batches
from tests.support.soak import trials


@pytest.fixture(autouse=True)
def mostly_stateful(monkeypatch):
    monkeypatch.setattr(Scenario, "MORE_STATEFUL", 0.8)


@pytest.mark.soak
@pytest.mark.parametrize("seeds", batches(trials(20, 2_000)))
def test_no_start_is_empty_and_no_only_copy_is_deleted(seeds):
    starts = [process for seed in seeds for _, process in play(seed, faults=True).starts]
    assert any(process.spec.assignment.inherits for process in starts)
