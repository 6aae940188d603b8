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


@pytest.mark.parametrize(
    "end", ["alloc stop", "job stop", "count 0", "drain", "eviction", "an hour"]
)
def test_a_handover_that_halted_dependents_hold_up_can_be_ended(sim, end):
    host = stack(sim, count=3, caches=2)
    sim.inputs.rotate(BAD_SECRET)
    sim.wait(400)
    sim.do(jobs.scale, "default", "cache", "main", 1)
    sim.wait(60)
    (source,) = (alloc for alloc in sim.allocs("cache") if alloc.awaits_dependents)
    match end:
        case "alloc stop":
            sim.rules.stopped_by_operator.add(source.id)
            sim.do(jobs.stop_allocation, source.id)
        case "job stop":
            sim.do(jobs.deregister, "default", "cache")
        case "count 0":
            sim.do(jobs.scale, "default", "cache", "main", 0)
        case "drain":
            sim.drain(host, -1)
        case "eviction":
            sim.submit(job("urgent", type="system", memory=host.info.memory_mb - 50))
        case _:
            sim.wait(3540)
    sim.wait(5)
    assert source.id not in {process.spec.id for _, process in sim.processes("cache")}


def update(sim):
    sim.submit(cache(2))


def promote(sim):
    sim.submit(cache(2, block("update", canary=2, auto_promote=True)))


def scale_in(sim):
    sim.do(jobs.scale, "default", "cache", "main", 1)


def urgent_system_job(sim, host, source):
    sim.submit(job("urgent", type="system", priority=90, memory=host.info.memory_mb - 50))
    sim.until(lambda: all(sim.spread("urgent")), within=90)
    sim.do(jobs.deregister, "default", "urgent")


def scale_out(sim, host, source):
    sim.submit(cache(3))


def purge_and_run(sim, host, source):
    sim.do(jobs.deregister, "default", "cache", purge=True)
    sim.until(lambda: not caches(sim), within=10)
    sim.submit(cache(2))


def restart_agent(sim, host, source):
    host.kill_agent()
    host.start()


EVENTS = {
    "drain": lambda sim, host, source: sim.drain(host),
    "lost node": lambda sim, host, source: host.lose_power(),
    "crash": lambda sim, host, source: host.engine.end(source, 1),
    "rotation": lambda sim, host, source: sim.inputs.rotate("1"),
    "new version": lambda sim, host, source: sim.submit(cache(2, W=1)),
    "rebalance": lambda sim, host, source: sim.rebalance(),
    "eviction": urgent_system_job,
    "scale out": scale_out,
    "purge": purge_and_run,
    "agent restart": restart_agent,
}


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("cause", [update, promote, scale_in])
def test_a_handover_ends_whatever_happens_during_it(sim, cause, event):
    host = stack(sim, count=3, caches=2)
    cause(sim)
    sim.until(lambda: sim.state.dependents.handovers)
    sim.wait(1)
    leaving = {alloc.id for alloc in sim.allocs("cache") if alloc.awaits_dependents}
    EVENTS[event](sim, host, next(p for _, p in sim.processes("cache") if p.spec.id in leaving))
    if event in ("lost node", "crash", "eviction", "purge"):
        sim.wait(240)
    else:
        assert not dead_addresses(sim, 240)
        assert sim.fewest_answering("web") == 2
    count = sim.state.current(sim.job("cache")).spec.groups[0].count
    assert (len(caches(sim)), sim.answering("web"), host.node.drain) == (count, 3, None)
    assert not dead_addresses(sim, 1)


def test_an_allocation_that_crashes_in_a_handover_ends_without_the_server(sim):
    stack(sim, count=3, caches=2)
    scale_in(sim)
    sim.until(lambda: sim.state.dependents.handovers)
    sim.wait(1)
    (leaving,) = (alloc.id for alloc in sim.allocs("cache") if alloc.awaits_dependents)
    ((host, process),) = (each for each in sim.processes("cache") if each[1].spec.id == leaving)
    sim.server.kill()
    EVENTS["crash"](sim, host, process)
    sim.until(lambda: host.agent.supervisor.runner(leaving).ended, within=60)
