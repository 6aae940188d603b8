"""A task starts once for each time that it is meant to, and gets its time to stop."""

import asyncio

import pytest

from tests.simulation.jobs import job
from tests.simulation.runtime import FakeRecordStore
from tests.simulation.simulation import Simulation
from tests.support.tasks import group_job, task
from trimtab_shared.jobspec import read_job
from trimtab_shared.model.base import SECOND


@pytest.fixture
def sim():
    with Simulation() as simulation:
        yield simulation


def read(*tasks):
    return read_job(group_job("db", *tasks), "db.hcl").check().job


def test_restart_all_revives_a_task_whose_run_is_still_being_removed(sim):
    host = sim.join()
    sim.engine_seconds = 1
    brief = task("brief", "true", 'lifecycle { hook = "poststart" }\n env { EXIT_AFTER = 5 }')
    sim.submit(read(task("main", "true"), brief))
    sim.until(lambda: host.agent.supervisor.runners())
    (runner,) = host.agent.supervisor.runners()
    sim.rules.task_is_stopped = lambda *_: None  # the test stops the task, not the server
    revived = runner.tasks["brief"]
    sim.until(lambda: revived.dead)
    assert revived.key in host.engine.processes
    runner.restart_all()
    sim.until(lambda: revived.dead or revived.has_process)
    assert (revived.has_process, revived.state.finished_at) == (True, 0)


@pytest.mark.parametrize("power_cut", [True, False], ids=["power cut", "killed agent"])
def test_a_batch_start_is_synced_and_only_a_power_cut_puts_it_in_doubt(sim, monkeypatch, power_cut):
    host, synced = sim.join(), {}

    async def sync(_, alloc):
        synced[alloc] = host.disk[alloc]
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(FakeRecordStore, "sync", sync)
        sim.deploy(job("web", 1))
        assert not synced
        sim.submit(job("work", type="batch", EXIT_AFTER=600))
        sim.until(lambda: synced)
    (id,) = synced
    host.lose_power() if power_cut else host.kill_agent()
    host.disk.update(synced)
    host.start()
    sim.wait(10)
    starts = sum(process.spec.id == id for _, process in sim.rules.starts)
    expected = (0, "failed") if power_cut else (1, "running")
    assert (starts, sim.state.allocs.find(id).status) == expected


def test_a_task_gets_all_of_its_kill_timeout(sim):
    host = sim.join()
    sim.submit(read(task("main", "true", 'kill_timeout = "120s"')))
    sim.until(lambda: host.engine.live)
    (runner,) = host.agent.supervisor.runners()
    sim.rules.task_is_stopped = lambda *_: None  # the test stops the task, not the server
    runner.tasks["main"].stop()
    sim.until(lambda: runner.ended)
    (killing,) = (e for e in runner.tasks["main"].state.events if e.type == "Killing")
    assert killing.details == {"kill_timeout": "120s"}


def test_a_node_with_a_lower_max_kill_timeout_is_not_used(sim):
    capped = sim.join(max_kill_timeout=30 * SECOND)
    sim.submit(read(task("main", "true", 'kill_timeout = "120s"')))
    sim.wait(5)
    assert not capped.engine.live
    assert "max_kill_timeout is 30s" in str(sim.why("db"))
    enough = sim.join(max_kill_timeout=120 * SECOND)
    sim.until(lambda: enough.engine.live, within=5)
    sim.deploy(job("quick", 2))
    assert capped.engine.live
