"""Nodes that go down, and servers that go away."""

import pytest

from tests.simulation.clock import now
from tests.simulation.jobs import ALONE, block, job, static_port
from trimtab_server.control.collect import collect
from trimtab_server.state.errors import Unavailable
from trimtab_shared.model.base import SECOND

YEAR = 365 * 24 * 3600


def cluster(sim, size, **info):
    hosts = [sim.join(**info) for _ in range(size)]
    sim.deploy(job("web", len(sim.hosts)))
    return hosts


def test_a_down_nodes_work_is_replaced_and_the_extra_stops_when_it_returns(sim):
    _, far = cluster(sim, 2)
    far.partition()
    sim.wait(9)
    assert far.node.status == "ready"
    sim.wait(8)
    assert (far.node.status, sim.spread()) == ("down", [2, 1])
    far.heal()
    sim.wait(5)
    assert sim.spread() == [2, 0]
    sim.rest()
    assert sim.spread() == [1, 1]


def test_work_that_could_not_be_replaced_runs_on_when_its_node_returns(sim):
    (only,) = cluster(sim, 1)
    before = sim.processes()
    only.partition()
    sim.wait(600)
    assert sim.job("web").status == "pending"
    only.heal()
    sim.rest()
    assert (sim.processes(), sim.job("web").status) == (before, "running")


def test_a_node_that_returns_stops_what_was_lost_before_its_port_is_used_again(sim):
    far = sim.join()
    sim.deploy(job("a", group=static_port(80), STOP=20))
    sim.join()
    far.partition()
    sim.until(lambda: sim.spread("a") == [1, 1])
    sim.submit(job("b", group=static_port(80)))
    far.heal()
    sim.until(lambda: sim.processes("b"))
    assert (sim.spread("a"), sim.spread("b")) == ([0, 1], [1, 0])


def test_a_group_that_must_be_alone_is_never_replaced(sim):
    far = sim.join()
    sim.deploy(job("leader", group=ALONE))
    sim.join()
    far.partition()
    sim.wait(2 * 3600)
    assert (sim.spread(), sim.wanted("leader")[0].status) == ([1, 0], "unknown")


@pytest.mark.parametrize(
    ("reconcile", "spread"), [("keep_original", [1, 0]), ("keep_replacement", [0, 1])]
)
def test_the_disconnect_block_says_which_allocation_stays(sim, reconcile, spread):
    far = sim.join()
    sim.deploy(job("web", group=block("disconnect", lost_after="1h", reconcile=reconcile)))
    sim.join()
    far.partition()
    sim.until(lambda: sim.spread() == [1, 1])
    far.heal()
    sim.wait(10)
    assert sim.spread() == spread


def test_a_site_whose_link_drops_and_returns_keeps_most_of_its_work(sim):
    sim.join()
    sim.join()
    for _ in range(6):
        sim.join()
    site = cluster(sim, 8, datacenter="far")
    before = set(sim.processes())
    for host in site:
        host.partition()
    sim.wait(20)
    assert set(sim.processes()) == before
    assert sim.server.plane.rebalancer.progress().paused == "many nodes are down"
    sim.wait(20)
    assert len(set(sim.processes()) - before) == 2  # one node every ten seconds
    for host in site:
        host.heal()
    sim.wait(10)
    assert len(before - set(sim.processes())) == 2


@pytest.mark.parametrize("away", [1, 3600])
def test_a_restart_of_the_server_moves_nothing(sim, away):
    cluster(sim, 2)
    sim.server.kill()
    sim.wait(away)
    sim.server.start()
    sim.rest()
    assert (len(sim.rules.starts), sim.rules.stops) == (2, [])


def test_a_stall_of_the_server_counts_against_no_node(sim):
    cluster(sim, 2)
    sim.freeze(120)
    sim.rest()
    assert (len(sim.rules.starts), sim.rules.stops) == (2, [])


def test_repeated_stalls_keep_no_dead_node_up_and_put_no_deadline_off(sim):
    live, dead = cluster(sim, 2)
    dead.partition()
    in_grace = []
    for _ in range(8):
        sim.freeze(9)
        sim.wait(4)
        assert live.node.status == "ready"
        in_grace.append(sim.server.plane.liveness.grace_left() > 4 * SECOND)
        if len(in_grace) == 4:
            assert dead.node.status == "down"
    assert set(in_grace[3:]) == {True, False}


def test_a_slow_commit_is_no_stall(sim):
    first, second, _ = cluster(sim, 3)
    sim.rest()
    sim.server.commit_seconds = 30
    first.partition()
    sim.wait(20)
    second.partition()
    sim.server.commit_seconds = 0.002
    sim.until(lambda: first.node.status == "down")
    sim.wait(2)
    assert second.node.status == "down"


@pytest.mark.parametrize("step", [2 * YEAR, -2 * YEAR])
def test_a_step_of_the_servers_clock_marks_no_node_down(sim, step):
    first, _ = cluster(sim, 2)
    sim.server.clock.step(step)
    sim.wait(300)
    first.kill_agent()
    first.start()
    sim.deploy(job("next", 2))
    assert (sim.state.down, sim.rules.stops) == (set(), [])


def test_a_clock_that_steps_back_delays_no_deadline(sim):
    host = sim.join()
    sim.deploy(job("web"))
    sim.drain(host, deadline=60)
    began = now()
    sim.server.clock.step(-YEAR)
    sim.until(lambda: not sim.processes(), within=120)
    assert now() - began > 55


def test_a_clock_that_steps_ahead_hastens_no_deadline(sim):
    host = sim.join()
    sim.deploy(job("web"))
    sim.drain(host, deadline=3600)
    sim.server.clock.step(YEAR)
    sim.wait(3000)
    assert sim.spread() == [1]


def test_an_agent_that_restarts_adopts_its_tasks_and_learns_how_others_exited(sim):
    host = sim.join()
    sim.deploy(job("web"))
    sim.submit(job("report", type="batch", EXIT_AFTER=3))
    sim.wait(1)
    host.kill_agent()
    sim.wait(5)
    host.start()
    sim.rest()
    assert (len(sim.rules.starts), sim.job("report").status) == (2, "dead")


def test_a_wiped_server_stops_no_task_and_counts_the_orphans_reservations(sim):
    host = sim.join(memory=1000)
    sim.deploy(job("web", 2, memory=400))
    sim.server.replace_store([])
    sim.until(lambda: host.node)
    sim.submit(job("web", 2, memory=400))
    sim.rest()
    assert (len(host.node.orphans), sim.rules.stops) == (2, [])
    assert "with the orphans on n1 stopped, 2 more would be placed" in sim.why("web").remedies


def test_a_server_restored_from_an_old_snapshot_stops_no_task(sim):
    host = sim.join()
    sim.deploy(job("old"))
    snapshot = sim.server.snapshot()
    sim.deploy(job("new"))
    sim.server.replace_store(snapshot)
    sim.rest()
    assert [orphan.name for orphan in host.node.orphans] == ["new.main[0]"]
    assert (len(sim.rules.starts), sim.rules.stops) == (2, [])


def test_with_a_full_disk_writes_are_refused_and_nothing_is_lost(sim):
    cluster(sim, 2)
    sim.server.disk_is_full = True
    with pytest.raises(Unavailable, match="the disk is full"):
        sim.submit(job("next"))
    sim.wait(120)
    assert sim.job("next") is None
    sim.server.disk_is_full = False
    sim.deploy(job("next"))
    assert (sim.state.down, sim.rules.stops) == (set(), [])


def test_a_clock_that_is_set_back_while_the_server_is_away_delays_no_retry(sim):
    sim.join()
    sim.submit(job("web", BROKEN=1))
    sim.wait(5)
    sim.server.kill()
    sim.server.clock.step(-YEAR)
    sim.server.start()
    sim.until(lambda: len(sim.rules.starts) == 2, within=40)


def test_an_orphan_that_nobody_has_a_record_of_frees_its_resources_when_it_exits(sim):
    host = sim.join()
    sim.submit(job("report", type="batch", EXIT_AFTER=60))
    sim.wait(1)
    host.kill_agent()
    host.disk.clear()
    sim.server.replace_store([])
    host.start()
    sim.until(lambda: host.node and host.node.orphans)
    sim.rest()
    assert (host.node.orphans, sim.rules.stops) == ((), [])


def test_a_group_that_must_not_overlap_waits_even_if_a_lost_replacement_is_collected(sim):
    source = sim.join()
    sim.deploy(job("only", 1, group=ALONE))
    destination = sim.join()
    source.partition()
    destination.partition()
    sim.drain(source)
    sim.until(lambda: len(sim.state.down) == 2)
    sim.finish(collect(sim.server.plane.writer, force=True))
    assert len(sim.allocs("only")) == 1
    third = sim.join()
    sim.wait(120)
    assert [host for host, _ in sim.processes("only")] == [source]
    source.heal()
    sim.until(lambda: [host for host, _ in sim.processes("only")] == [third])


def test_a_hosts_clock_that_steps_back_does_not_prolong_a_restart_delay(sim):
    host = sim.join()
    sim.deploy(job("web", 1, restarts=1))
    host.engine.end(host.engine.live[0], 1)
    sim.wait(1)
    host.kill_agent()
    host.clock.step(-YEAR)
    host.start()
    sim.until(lambda: host.engine.live, within=30)
