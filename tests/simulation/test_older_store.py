"""A raw copy of an older store keeps the cluster's ID. It must still cost no running task."""

import pytest

from tests.simulation.jobs import job
from trimtab_server.control import collect, jobs, nodes
from trimtab_server.control.lost_changes import LOADS_KEPT
from trimtab_server.store import MemoryStore


def put_back(sim, rows):
    sim.server.kill()
    sim.server.store = MemoryStore()
    sim.server.store.commit(rows, [])
    sim.rules.server_was_replaced()
    restart(sim)


def restart(sim):
    sim.server.kill()
    sim.server.start()
    sim.until(lambda: sim.server.listening)


@pytest.mark.parametrize("agent", ["runs on", "restarts", "returns late"])
@pytest.mark.parametrize("times", [1, 2])
def test_newer_tasks_become_orphans(sim, agent, times):
    host = sim.join()
    sim.deploy(job("old"))
    copy = sim.server.snapshot()
    sim.deploy(job("new"))
    for _ in range(times):
        reached = sim.state.index
        if agent != "runs on":
            host.kill_agent()
        put_back(sim, copy)
        if agent == "returns late":  # the index has passed the one that the agent has seen
            while sim.state.index <= reached:
                sim.submit(job(f"filler-{sim.state.index}", 0))
            restart(sim)
        host.start()
        sim.wait(30)
        assert [orphan.name for orphan in host.node.orphans] == ["new.main[0]"]
        assert (len(host.engine.live), sim.rules.stops) == (2, [])


def released_agent(sim):
    host = sim.join(fetches_disks=False)
    host.stores_stamps = False
    return host


@pytest.mark.parametrize("joined", ["before the copy", "after the copy"])
def test_a_released_agent_that_has_restarted_keeps_newer_tasks(sim, joined):
    sim.submit(job("old", 0))
    copy = sim.server.snapshot()
    host = released_agent(sim)
    if joined == "before the copy":
        copy = sim.server.snapshot()
    sim.deploy(job("new"))
    host.kill_agent()
    put_back(sim, copy)
    sim.wait(60)
    host.start()
    sim.wait(30)
    assert [orphan.name for orphan in host.node.orphans] == ["new.main[0]"]
    assert sim.rules.stops == []


@pytest.mark.parametrize("how", ["node purge", "job purge"])
def test_a_released_agent_still_stops_what_was_deleted_on_purpose(sim, how):
    host = released_agent(sim)
    sim.deploy(job("web"))
    cluster = sim.state.header.id
    host.kill_agent()
    sim.wait(60)
    if how == "node purge":
        sim.do(nodes.forget, host.info.id)
    sim.do(jobs.deregister, "default", "web", purge=True)
    sim.finish(collect.collect(sim.server.plane.writer, force=True))
    assert not sim.state.allocs
    restart(sim)
    host.start()
    sim.wait(30)
    assert (sim.state.header.id, host.engine.live) == (cluster, [])


def test_restarts_alone_keep_the_id_of_the_cluster(sim):
    host = sim.join()
    sim.deploy(job("web"))
    cluster = sim.state.header.id
    for number in range(2 * LOADS_KEPT + 4):
        if number == LOADS_KEPT:
            host.kill_agent()
        restart(sim)
        if number % 8:
            sim.submit(job(f"filler-{number}", 0))
        sim.wait(3)
    host.start()
    sim.wait(5)
    assert sim.state.header.id == cluster


@pytest.mark.parametrize("returns", ["at once", "after its node is down"])
def test_an_allocation_that_the_snapshot_shows_as_held_may_have_started_since(sim, returns):
    host = sim.join()
    sim.deploy(job("web", 1, STOP=5))
    sim.submit(job("web", 1, STOP=5, V=2))
    (held,) = (alloc.id for alloc in sim.allocs("web") if alloc.held)
    snapshot = sim.server.snapshot()
    sim.until(lambda: [process.spec.id for process in host.engine.live] == [held])
    host.kill_agent()
    sim.server.replace_store(snapshot)
    sim.wait(1 if returns == "at once" else 30)
    host.start()
    sim.wait(30)
    assert held in [process.spec.id for process in host.engine.live]
    assert [orphan.id for orphan in host.node.orphans] == [held] * (returns != "at once")
    host.agent.supervisor.stop_orphans()
    sim.wait(30)
    assert (len(host.engine.live), host.node.orphans) == (1, ())
