"""What the server keeps of measured use."""

import numpy as np
import pytest

from tests.simulation.jobs import job
from trimtab_server.control import jobs
from trimtab_server.control.collect import collect
from trimtab_server.control.use.series import RECENT
from trimtab_shared.link.samples import OomKill


@pytest.fixture
def web(sim):
    sim.use.measured = True
    sim.join(), sim.join()
    sim.deploy(job("web", 2, cpu=500, memory=256, CPU=300, MEMORY=100))
    sim.wait(20)
    return sim.job("web").key


def test_the_latest_use_of_an_allocation_a_group_and_a_node(sim, web):
    use, host = sim.server.plane.use, sim.hosts[0]
    assert use.allocation(sim.wanted("web")[0]) == (300, 100)
    assert use.allocation(sim.wanted("web")[0], "other") is None
    assert use.group(web, "main") == ((600, 200), (1000, 512), 2, 0)
    assert use.node(host.node.key).share == pytest.approx((300 / 4000, 100 / 4000))
    sim.use.of_hosts[host] = 0.5
    sim.wait(6)
    assert use.node(host.node.key).share.cpu == pytest.approx(0.575)


def test_stale_use_is_unknown_and_leaves_a_gap_in_the_history(sim, web):
    use, node = sim.server.plane.use, sim.hosts[0].node.key
    sim.use.measured = False
    sim.wait(1000)
    assert use.group(web, "main") is use.node(node) is use.allocation(sim.wanted("web")[0]) is None
    sim.use.measured = True
    sim.use.of_slots["web.main[0]"] = 900, 150
    sim.wait(400)
    cpu = use.group_history(web, "main").used[:, 0]
    assert cpu[~np.isnan(cpu)].tolist() == pytest.approx([600, 1200, 1200], rel=0.001)
    assert np.isnan(cpu[-4:-2]).all()
    recent = use.node_history(node, RECENT)
    assert recent.reserved[-2].tolist() == [500, 256]
    assert 39 <= np.count_nonzero(~np.isnan(recent.used[:, 0])) <= 41


def test_a_summary_survives_a_restart_and_counts_each_oom_kill_once(sim, web):
    sim.wait(300)
    sim.use.of_slots["web.main[1]"] = 300, 240
    sim.use.oom_kills.append(OomKill(sim.wanted("web")[1].id, "main", sim.server.clock()))
    sim.wait(20)
    del sim.use.of_slots["web.main[1]"]
    sim.server.kill()
    sim.server.start()
    sim.wait(100)
    summary = sim.server.plane.use.summary(web, "main", "main")
    assert (summary.memory_peak, summary.days[0].cpu_p95) == (240, 300)
    assert 400 <= summary.seconds <= 450
    assert [kill.limit_mb for kill in summary.oom_kills] == [256]


def test_nothing_is_kept_of_a_deleted_job(sim, web):
    sim.wait(100)
    assert sim.state.use_summaries
    sim.do(jobs.deregister, "default", "web", purge=True)
    sim.wait(30)
    sim.finish(collect(sim.server.plane.writer, force=True))
    sim.wait(330)
    use = sim.server.plane.use
    assert sim.state.use_summaries == use.task_series == use.task_trends == use.summarizers == {}
