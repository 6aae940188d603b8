"""Generated scenarios in which most services are stateful."""

import pytest

from tests.simulation.runs import play
from tests.simulation.scenario import Scenario
from tests.simulation.test_generated import batches, broken_by
from tests.support.soak import trials
from trimtab_server.scheduler.placement import placer
from trimtab_server.scheduler.reconcile import claims


@pytest.fixture(autouse=True)
def mostly_stateful(monkeypatch):
    monkeypatch.setattr(Scenario, "MORE_STATEFUL", 0.8)


@pytest.mark.soak
@pytest.mark.parametrize("seeds", batches(trials(20, 2_000)))
def test_no_start_is_empty_and_no_only_copy_is_deleted(seeds):
    starts = [process for seed in seeds for _, process in play(seed, faults=True).starts]
    assert any(process.spec.assignment.inherits for process in starts)


def release_early(txn, job, claim, _):
    claims._release_disk(txn, claim.alloc_id)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ((placer, "binding_claim", lambda *_: None), "rows"),
        ((claims, "_review", release_early), "deletes the only copy"),
    ],
    ids=["placement ignores claims", "a disk is released early"],
)
def test_a_loss_of_data_is_caught(sabotage, complaint, monkeypatch):
    monkeypatch.setattr(*sabotage)
    assert any(complaint in str(broken_by(seed)).partition("\n")[0] for seed in range(20))
