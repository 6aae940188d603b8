"""Two things that happen in the same moment, as generated scenarios have found them."""

import pytest

from tests.simulation.jobs import CHECKED, block, job
from tests.simulation.scenario import QUICK
from tests.simulation.simulation import Simulation
from tests.simulation.templates import offering, reading
from trimtab_server.control import jobs, nodes
from trimtab_server.scheduler.schedule import SchedulerLimits
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings

NO_REBALANCE = ControlSettings(rebalance=RebalanceSettings(enabled=False))


@pytest.fixture
def sim():
    with Simulation(settings=NO_REBALANCE, limits=SchedulerLimits(slice_effort=1)) as simulation:
        yield simulation


def test_a_deployment_past_its_deadline_places_nothing_on_capacity_that_has_just_come(sim):
    update = block("update", auto_revert=True, progress_deadline="60s", **QUICK)
    sim.join(memory=1000)
    sim.submit(job("web", 1, group=update))
    sim.wait(20)
    before, large = sim.processes(), sim.join(memory=4000)
    sim.drain(large)
    sim.submit(job("web", 2, group=update, memory=1500))
    sim.wait(1)
    late = sim.deployment("web")
    sim.wait((late.groups["main"].progress_due - sim.server.clock()) / SECOND - 0.2)
    sim.server.commit_seconds = 0.3  # the deadline and the new capacity share the next commit
    sim.server.plane.submit(jobs.register, job("other", 1))
    sim.wait(0.1)
    sim.do(nodes.cancel_drain, large.info.id, eligible=True)
    sim.rest(60)
    assert sim.state.deployments[late.key].status == "failed"
    assert (sim.processes("web"), len(sim.allocs("web"))) == (before, 1)


def test_a_surplus_allocation_stops_in_its_jobs_turn_once_the_other_is_healthy(sim):
    sim.join()
    group = block("update", max_parallel=0) + block("migrate", **QUICK)
    specs = [job(name, 2, group=CHECKED + group, START=3) for name in ("a", "b", "c")]
    sim.submit(*specs)
    sim.wait(20)
    for spec in specs:
        sim.server.plane.submit(jobs.stop_allocation, sim.wanted(spec.id)[0].id)
        sim.server.plane.submit(jobs.scale, "default", spec.id, "main", 1)
        sim.watch_answering(spec.id)
    sim.rest(60)
    assert [(sim.answering(s.id), sim.fewest_answering(s.id)) for s in specs] == [(1, 1)] * 3


def test_a_start_counts_the_memory_of_an_allocation_that_runs_on_for_its_dependents(sim):
    host = sim.join(memory=1000)
    sim.deploy(job("cache", 1, group=offering("cache"), memory=300))
    other = sim.join(memory=500)
    there = block("constraint", attribute="${node.unique.name}", value=other.name)
    sim.deploy(job("web", 4, group=offering("web") + there, task=reading("cache"), memory=10))
    sim.drain(host)
    sim.until(lambda: sim.allocs("cache")[0].desired == "stop")
    sim.do(nodes.cancel_drain, host.info.id, eligible=True)
    sim.submit(job("old", 1, memory=500, STOP=4))
    sim.until(lambda: sim.processes("old"))
    sim.do(jobs.deregister, "default", "old")
    sim.submit(job("new", 1, memory=500))
    sim.until(lambda: sim.processes("new"))
    assert (sim.spread("cache"), sim.spread("old")) == ([1, 1], [0, 0])
