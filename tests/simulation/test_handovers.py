"""Updates, promotions and scaling in wait for a service's dependents, as moves do."""

import pytest

from tests.simulation.jobs import DISTINCT, STOP_FIRST, block, job
from tests.simulation.simulation import Simulation
from tests.simulation.templates import BAD_SECRET, offering, reading
from tests.simulation.test_dependents import stack, starts
from trimtab_server.control import jobs
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings


@pytest.fixture
def sim():
    with Simulation(settings=ControlSettings(rebalance=RebalanceSettings(enabled=False))) as sim:
        yield sim


def cache(count=1, group="", **more):
    return job("cache", count, group=offering("cache") + group, START=3, V=2, **more)


def dead_addresses(sim, seconds):
    """The caches that a dependent was given, and that did not run at some moment of this time."""
    dead = set()
    for _ in range(seconds * 2):
        sim.wait(0.5)
        running = {process.spec.id for _, process in sim.processes("cache")}
        for _, process in sim.processes("web"):
            dead |= set(process.launch.env["USES_cache"].split() or ["none"]) - running
    return dead


def caches(sim):
    return sorted(process.launch.env.get("V", "1") for _, process in sim.processes("cache"))


@pytest.mark.parametrize("group", ["", block("update", canary=1, auto_promote=True), DISTINCT])
@pytest.mark.parametrize("count", [1, 2])
def test_an_update_leaves_no_dependent_with_a_dead_address(sim, count, group):
    stack(sim, count=3, caches=count)
    sim.join()
    sim.submit(cache(count, group))
    assert not dead_addresses(sim, 240)
    assert (caches(sim), sim.fewest_answering("web")) == (["2"] * count, 2)
    assert sim.deployment("cache").status == "successful"
    assert "canary" in group or max(starts(sim)) <= count


def test_an_update_that_fails_and_reverts_is_never_given_to_dependents(sim):
    stack(sim, count=3)
    update = block("update", auto_revert=True, healthy_deadline="30s", progress_deadline="40s")
    sim.submit(cache(group=update, BROKEN=1))
    assert not dead_addresses(sim, 240)
    assert (caches(sim), starts(sim)) == (["1"], [1] * 3)


def test_scaling_in_waits_for_dependents_through_a_restart_of_the_server(sim):
    stack(sim, count=3, caches=3)
    sim.do(jobs.scale, "default", "cache", "main", 1)
    assert not dead_addresses(sim, 10)
    assert "keeps running until its dependents have switched: web.main" in sim.why("cache").notes[0]
    sim.server.kill()
    sim.server.start()
    assert not dead_addresses(sim, 90)
    assert (caches(sim), starts(sim)) == (["1"], [1] * 3)


@pytest.mark.parametrize("new", [cache(group=STOP_FIRST), cache(memory=950)])
def test_an_update_stops_first_if_its_group_must_or_the_cluster_is_full(sim, new):
    sim.join(memory=1000)
    sim.deploy(job("cache", 1, group=offering("cache")))
    sim.deploy(job("web", 2, group=offering("web"), task=reading("cache"), memory=10))
    sim.submit(new)
    sim.until(lambda: not caches(sim), within=5)
    sim.rest(60)
    assert (caches(sim), sim.deployment("cache").status) == (["2"], "successful")


@pytest.mark.parametrize("end", ["alloc stop", "job stop", "count 0", "drain", "an hour"])
def test_a_handover_that_halted_dependents_hold_up_can_be_ended(sim, end):
    host = stack(sim, count=3, caches=2)
    sim.inputs.rotate(BAD_SECRET)
    sim.wait(400)
    sim.do(jobs.scale, "default", "cache", "main", 1)
    sim.wait(60)
    (source,) = (alloc for alloc in sim.allocs("cache") if alloc.awaits_dependents)
    match end:
        case "alloc stop":
            sim.rules.waived.add(source.id)
            sim.do(jobs.stop_allocation, source.id)
        case "job stop":
            sim.do(jobs.deregister, "default", "cache")
        case "count 0":
            sim.do(jobs.scale, "default", "cache", "main", 0)
        case "drain":
            sim.drain(host, -1)
        case _:
            sim.wait(3540)
    sim.wait(5)
    assert source.id not in {process.spec.id for _, process in sim.processes("cache")}
