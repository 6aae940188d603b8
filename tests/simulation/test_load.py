"""A server with more to schedule than one commit holds. Effort takes time here."""

from unittest.mock import Mock

import pytest

from tests.simulation.clock import now
from tests.simulation.jobs import DISTINCT, START_FIRST, job
from tests.simulation.link import Pipe
from tests.simulation.simulation import Simulation
from trimtab_server.control import jobs, nodes, outbox
from trimtab_server.scheduler import schedule
from trimtab_server.scheduler.explain.preview import preview
from trimtab_server.scheduler.rebalance.layout import Layout, LayoutCache
from trimtab_server.scheduler.schedule import SchedulerLimits
from trimtab_server.state.errors import Unavailable
from trimtab_shared.link.messages import Assign


@pytest.fixture
def sliced():
    """Each visit is a commit of its own."""
    with Simulation(limits=SchedulerLimits(slice_effort=1, short_queue=0)) as simulation:
        yield simulation


def submit_at_once(sim, specs):
    sim.do(lambda txn: [jobs.register(txn, spec) for spec in specs])


def catch_up(sim):
    sim.until(lambda: not sim.server.plane.writer.is_behind)
    sim.wait(0.1)  # its last slice may be on its way to the disk


def restart(sim):
    sim.server.kill()
    sim.server.start()
    sim.until(lambda: sim.server.listening)


def fail_a_commit(sim):
    sim.server.disk_is_full = True
    sim.until(lambda: sim.server.plane.writer.failure)
    sim.server.disk_is_full = False


@pytest.mark.parametrize("fault", [lambda _: None, restart, fail_a_commit])
def test_jobs_take_turns_by_priority_and_age_with_system_jobs_first(sliced, fault):
    sliced.join(cpu=99_000, memory=99_000)
    priorities = {"a": 20, "b": 50, "c": 90, "d": 50, "e": 55}
    specs = [job(name, 14, priority=priority) for name, priority in priorities.items()]
    submit_at_once(sliced, [*specs, job("logs", type="system", priority=10)])
    sliced.until(lambda: sliced.wanted("c"))
    assert len(sliced.wanted("c")) < 14
    fault(sliced)
    sliced.rest()
    placed = [sliced.state.jobs[alloc.job].id for _, alloc in sorted(sliced.state.allocs.items())]
    assert placed == ["logs", *(name for name in "cebda" for _ in range(14))]


def test_a_large_job_is_not_read_again_for_each_slice_that_fills_it(sim, monkeypatch):
    for _ in range(10):
        sim.join(cpu=990_000, memory=990_000)
    reconcile = Mock(wraps=schedule.reconcile)
    monkeypatch.setattr(schedule, "reconcile", reconcile)
    commits = len(sim.rules.efforts)
    submit_at_once(sim, [job("large", 900)])
    sim.until(lambda: len(sim.wanted("large")) == 900)
    assert len(sim.rules.efforts) - commits > 4
    assert reconcile.call_count <= 3


@pytest.mark.parametrize("count", [0, 8, 100])
def test_a_job_that_changes_while_it_is_being_filled_follows_the_change(sliced, count):
    sliced.join(cpu=99_000, memory=99_000)
    submit_at_once(sliced, [job("web", 90)])
    sliced.until(lambda: len(sliced.wanted("web")) > 4)
    submit_at_once(sliced, [job("web", count)])
    created = len(sliced.state.allocs)
    assert created < 90
    sliced.rest()
    assert sorted(alloc.index for alloc in sliced.wanted("web")) == list(range(count))
    assert len(sliced.state.allocs) <= max(created, count)


def test_a_failed_commit_on_an_idle_server_heals_without_a_write(sim):
    sim.server.disk_is_full = True
    with pytest.raises(Unavailable):
        sim.submit(job("web", 1))
    writer = sim.server.plane.writer
    sim.wait(5)
    assert writer.failure == "the disk is full"
    sim.server.disk_is_full = False
    sim.until(lambda: not writer.failure, within=2)
    assert sim.job("web") is None


def test_under_long_scheduling_a_dead_node_is_down_on_time_and_no_healthy_one(sliced):
    hosts = [sliced.join() for _ in range(4)]
    sliced.server.seconds_per_effort = 1e-3  # as if the queue were a thousand times as long
    submit_at_once(sliced, [job(f"j{n}", 1, memory=5000 + n) for n in range(60)])
    for n in (1, 2):
        submit_at_once(sliced, [job(f"k{n}-{m}", 1, memory=6000 + m) for m in range(60)])
    hosts[0].lose_power()
    lost_at = now()
    sliced.until(lambda: hosts[0].node.status == "down")
    assert sliced.server.plane.writer.is_behind
    settings = sliced.server.settings
    assert now() - lost_at < 1.3 * (settings.heartbeat_interval + settings.heartbeat_grace) / 1e9
    catch_up(sliced)
    assert [host.node.status for host in hosts] == ["down", "ready", "ready", "ready"]


def test_why_and_plan_cost_the_writer_no_effort(sim):
    sim.join()
    sim.submit(job("large", 1, memory=5000))
    sim.rest()
    plane, large = sim.server.plane, job("new", 30)

    def plan(txn):
        jobs.register(txn, large)
        return preview(txn, large)

    before = plane.writer.effort, sim.state.index
    assert "memory" in str(sim.why("large"))
    assert sim.finish(plane.trials.run(plan)).groups["main"].place == 30
    assert (plane.writer.effort, sim.state.index) == before


def test_a_second_rebalance_plan_at_rest_reads_no_group(sim):
    for _ in range(3):
        sim.join()
    sim.deploy(*(job(f"j{n}", 2) for n in range(4)))
    sim.rest()
    cache = LayoutCache()

    def groups_read():
        trial = sim.server.plane.trials.run(lambda txn: Layout(txn, None, cache).groups_read)
        return sim.finish(trial)

    assert [groups_read(), groups_read()] == [4, 0]
    sim.deploy(job("j0", 3))
    assert groups_read() == 1


def test_the_snapshot_follows_commits_that_failed_and_trials_that_changed_it(sliced):
    host = sliced.join()
    sliced.submit(job("web", 3), job("large", 1, memory=5000))
    sliced.rest()
    submit_at_once(sliced, [job("web", 6, priority=70), job("urgent", 1, priority=90, memory=3800)])
    fail_a_commit(sliced)
    sliced.finish(sliced.server.plane.trials.run(nodes.forget, host.info.id))
    sliced.rest()  # which compares the snapshot with the state
    assert [len(sliced.wanted(name)) for name in ("urgent", "web")] == [1, 2]


def test_in_a_long_queue_freed_capacity_goes_to_the_priority_that_needs_a_move():
    with Simulation(limits=SchedulerLimits(short_queue=0)) as sim:
        for _ in range(2):
            sim.join(memory=1000)
        sim.deploy(job("gone", 2, memory=500, group=DISTINCT))
        sim.deploy(*(job(name, memory=500, group=START_FIRST) for name in "ab"))
        sim.submit(job("large", memory=1000, priority=55))
        sim.submit(*(job(f"run{n}", type="batch", memory=500) for n in range(3)))
        sim.wait(5)
        sim.do(jobs.deregister, "default", "gone")
        sim.until(lambda: sim.processes("large"), within=60)


def test_nodes_get_the_allocations_of_a_large_job_several_to_a_message(sliced, monkeypatch):
    for _ in range(30):
        sliced.join()
    sent, send = [], Pipe.send
    monkeypatch.setattr(Pipe, "send", lambda pipe, m: (sent.append(m), send(pipe, m)))
    monkeypatch.setattr(outbox, "NODES_WHILE_BUSY", 1)
    sliced.submit(job("web", 300, cpu=10, memory=10))
    sliced.until(lambda: len(sliced.processes("web")) == 300)
    assert sum(isinstance(message, Assign) for message in sent) < 100
