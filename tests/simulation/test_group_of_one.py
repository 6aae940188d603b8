import pytest

from tests.simulation.jobs import CHECKED, START_FIRST, block, job
from trimtab_server.state.changes import update_allocation


@pytest.mark.parametrize("group", [CHECKED, START_FIRST, block("update", canary=1)])
def test_a_group_of_one_moves_if_two_may_run_at_once(sim, group):
    sim.join()
    sim.deploy(job("a", group=group, cpu=1000), job("b", group=group, cpu=1000))
    sim.join()
    sim.rest()
    assert sim.spread() == [1, 1]


def test_a_lone_worker_stays_and_the_dry_run_says_how_to_allow_a_move(sim):
    sim.join()
    sim.deploy(job("a", cpu=1000), job("b", cpu=1000))
    sim.join()
    sim.rest()
    assert sim.spread() == [2, 0]
    stays = sim.rebalance(dry_run=True).stays
    assert [stay.job_id for stay in stays] == ["a", "b"]
    assert all('set meta { trimtab_move = "start_first" }' in stay.why for stay in stays)


def test_a_group_of_one_that_has_written_data_stays(sim):
    sim.join()
    sim.deploy(job("a", group=CHECKED, cpu=1000), job("b", group=CHECKED, cpu=1000))
    for alloc in sim.wanted("a") + sim.wanted("b"):
        sim.do(lambda txn, alloc=alloc: update_allocation(txn, alloc, wrote_data=True))
    sim.join()
    sim.rest()
    assert sim.spread() == [2, 0]
    assert all("under alloc/data" in stay.why for stay in sim.rebalance(dry_run=True).stays)
