"""Restarts for a changed template stay within the budget, and moves wait for their dependents."""

from collections import Counter
from unittest.mock import patch

import pytest

from tests.simulation.jobs import STOP_FIRST, block, job
from tests.simulation.rules import RuleBroken
from tests.simulation.simulation import Simulation
from tests.simulation.templates import BAD_SECRET, offering, reading
from trimtab_server.scheduler.placement import moves
from trimtab_server.scheduler.reconcile import restarts
from trimtab_server.scheduler.reconcile.drain import drain_blockers
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings


@pytest.fixture
def sim():
    with Simulation(settings=ControlSettings(rebalance=RebalanceSettings(enabled=False))) as sim:
        yield sim


def stack(sim, count=6, caches=1, cache=""):
    """The cache is on the first host, and its dependents are on the second."""
    first = sim.join()
    sim.deploy(job("cache", caches, group=offering("cache") + cache, START=3))
    second = sim.join()
    there = block("constraint", attribute="${node.unique.name}", value=second.name)
    task = reading("cache", "secret")
    sim.deploy(job("web", count, group=offering("web") + there, task=task, START=3))
    sim.wait(15)
    sim.watch_answering("web")
    sim.rules.starts.clear()
    return first


def starts(sim, name="web"):
    """How often each allocation has started, in order of size."""
    started = (p.spec.id for _, p in sim.rules.starts if p.spec.job.id == name)
    return sorted(Counter(started).values())


def secrets(sim):
    return Counter(p.launch.env["USES_secret"] for _, p in sim.processes("web"))


@pytest.mark.parametrize("cache", ["", STOP_FIRST])
def test_a_drain_restarts_each_dependent_once_and_one_at_a_time(sim, cache):
    host = stack(sim, cache=cache)
    sim.drain(host)
    sim.rest(60)
    assert (sim.fewest_answering("web"), starts(sim)) == (5, [1] * 6)
    assert host.node.drain is None


def test_a_drain_says_that_it_waits_for_dependents_and_ends_at_its_deadline(sim):
    host = stack(sim)
    sim.drain(host, 40)
    sim.wait(35)
    assert drain_blockers(sim.state, host.node) == [
        "cache.main[0]: it keeps running until its dependents have switched: web.main"
    ]
    assert sim.answering("cache") == 2
    sim.until(lambda: host.node.drain is None, within=7)


def test_a_rotation_rolls_through_the_group_and_survives_restarts_of_server_and_agent(sim):
    stack(sim)
    sim.inputs.rotate("1")
    sim.wait(20)
    sim.server.kill()
    sim.hosts[1].kill_agent()
    sim.hosts[1].start()
    sim.wait(50)
    sim.server.start()
    sim.rest(60)
    assert (sim.fewest_answering("web"), starts(sim), secrets(sim)) == (5, [1] * 6, {"1": 6})


def lose_the_server_in_a_rotation(sim):
    """One allocation has had its turn, and five wait for theirs."""
    stack(sim)
    sim.inputs.rotate("1")
    sim.wait(5)
    sim.server.kill()


@pytest.mark.parametrize("agent_restarts", [False, True])
def test_waiting_restarts_go_ahead_one_by_one_while_the_server_is_away(sim, agent_restarts):
    lose_the_server_in_a_rotation(sim)
    if agent_restarts:
        sim.hosts[1].kill_agent()
        sim.hosts[1].start()
    sim.wait(55)
    assert secrets(sim) == {"0": 5, "1": 1}
    sim.wait(100)
    assert secrets(sim) == {"1": 6}
    assert sim.fewest_answering("web") == 5
    sim.server.start()
    sim.rest(60)
    assert (starts(sim), [a.restart_state for a in sim.wanted("web")]) == ([1] * 6, [""] * 6)


def test_a_server_that_returns_in_time_keeps_a_bad_change_from_the_rest(sim):
    stack(sim)
    sim.inputs.rotate(BAD_SECRET)
    sim.wait(5)
    sim.server.kill()
    sim.wait(45)
    sim.server.start()
    sim.wait(1350)
    assert secrets(sim) == {"0": 5}


def test_restarts_that_a_failed_one_has_halted_wait_for_the_server(sim):
    stack(sim)
    sim.inputs.rotate(BAD_SECRET)
    sim.wait(400)
    sim.server.kill()
    sim.wait(1850)
    assert secrets(sim) == {"0": 5}
    sim.server.start()
    sim.inputs.rotate("1")
    sim.until(lambda: secrets(sim) == {"1": 6})
    assert not any(alloc.restart_halted for alloc in sim.wanted("web"))


def test_a_change_that_breaks_the_first_stops_there_until_it_is_mended(sim):
    stack(sim)
    sim.inputs.rotate(BAD_SECRET)
    sim.wait(400)
    assert (sim.fewest_answering("web"), secrets(sim)) == (5, {"0": 5})
    assert sum("is not restarted until web.main[" in note for note in sim.why("web").notes) == 5
    sim.inputs.rotate("1")
    sim.until(lambda: secrets(sim) == {"1": 6})
    assert sim.fewest_answering("web") == 5


def test_a_restart_of_a_service_does_not_restart_its_dependents(sim):
    sim.join()
    sim.deploy(job("cache", 2, group=offering("cache"), task=reading("secret"), START=3))
    sim.deploy(job("web", 2, group=offering("web"), task=reading("cache")))
    sim.rules.starts.clear()
    sim.inputs.rotate("1")
    sim.rest(60)
    assert (starts(sim, "cache"), starts(sim)) == ([1, 1], [])


def test_a_group_that_lists_itself_comes_to_rest_and_can_be_drained(sim):
    host = sim.join()
    sim.deploy(job("web", 3, group=offering("web"), task=reading("web"), START=3))
    sim.rest(60)
    assert max(starts(sim)) <= 3
    sim.watch_answering("web")
    sim.join()
    sim.drain(host)
    sim.rest(60)
    assert sim.spread("web") == [0, 3]
    assert sim.fewest_answering("web") >= 2


def test_the_tiers_on_a_draining_node_stop_from_the_top_down(sim):
    host = sim.join()
    sim.deploy(job("cache", 1, group=offering("cache")))
    sim.deploy(job("api", 1, group=offering("api"), task=reading("cache")))
    sim.deploy(job("web", 2, group=offering("web"), task=reading("api")))
    first = {process.spec.id for _, process in sim.processes()}
    sim.join()
    sim.drain(host)
    sim.rest(60)
    last_stops = [p.spec.job.id for _, p in sim.rules.stops if p.spec.id in first][-2:]
    assert (last_stops, host.node.drain) == (["api", "cache"], None)


def test_groups_that_read_each_other_can_leave_a_node_together(sim):
    host = sim.join()
    for name, other in (("left", "right"), ("right", "left")):
        sim.deploy(job(name, 2, group=offering(name), task=reading(other)))
    sim.join()
    sim.drain(host)
    sim.until(lambda: host.node.drain is None, within=300)


def test_the_dry_run_lists_the_restarts_of_a_move(sim):
    stack(sim, count=3, caches=2)
    assert [move.restarts for move in sim.rebalance(dry_run=True).moves] == [("web.main (3)",)]


def test_no_optional_move_restarts_the_only_allocation_of_another_group(sim):
    stack(sim, count=1, caches=2)
    plan = sim.rebalance(dry_run=True)
    assert not plan.moves
    assert "a move would restart web.main, and leave it with nothing serving" in [
        stay.why for stay in plan.stays
    ]


def test_a_drain_says_that_it_restarts_the_only_allocation_of_another_group(sim):
    host = stack(sim, count=1)
    sim.drain(host)
    assert drain_blockers(sim.state, host.node) == [
        "cache.main[0]: its replacement on n2 is not healthy yet; "
        "its move leaves web.main with nothing serving for a time"
    ]
    sim.rest(60)
    assert (host.node.drain, starts(sim)) == (None, [1])


@pytest.mark.parametrize(
    ("module", "name", "answer"),
    [(restarts, "disruptions_allowed", 9), (moves, "has_dependents", False)],
)
def test_the_simulation_catches_a_scheduler_that_forgets_dependents(sim, module, name, answer):
    host = stack(sim)
    sim.drain(host)
    with patch.object(module, name, return_value=answer), pytest.raises(RuleBroken, match="rule 4"):
        sim.rest(60)
