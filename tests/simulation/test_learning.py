"""Placement learns from failures: a group avoids nodes, and a node is suspended."""

from itertools import pairwise

import pytest

from tests.simulation.jobs import block, job, on_meta
from trimtab_server.control import nodes

QUICKLY = block("reschedule", delay="5s", delay_function="constant")


def tries(sim, name):
    return [host.name for host, process in sim.rules.starts if process.spec.job.id == name]


def test_the_third_try_is_on_the_busy_node_where_it_works(sim):
    sim.join("busy", meta={"busy": "yes"})
    sim.deploy(job("other", memory=3000, group=on_meta("busy", "yes")))
    for name in "ab":
        sim.join(name).engine.broken.add("web")
    sim.submit(job("web"))
    sim.until(lambda: any(alloc.healthy for alloc in sim.wanted("web")))
    assert tries(sim, "web") == ["a", "b", "busy"]


def test_a_job_that_fails_everywhere_is_still_tried_on_every_node(sim):
    for _ in range(3):
        sim.join()
    sim.submit(job("web", group=QUICKLY, BROKEN=1))
    sim.wait(300)
    assert sorted(tries(sim, "web")[:3]) == ["n1", "n2", "n3"]
    assert set(tries(sim, "web")[3:]) == {"n1", "n2", "n3"}


def test_allocations_that_fail_together_count_as_one_failure(sim):
    host = sim.join()
    sim.deploy(job("web", 8))
    for process in host.engine.live:
        host.engine.end(process, 137)
    sim.wait(5)
    assert [backoff.failures for backoff in sim.state.backoffs.values()] == [1]


def test_a_failure_soon_after_a_move_backs_off_as_a_failed_move_does(sim):
    sim.join()
    sim.deploy(job("web", 2, group=QUICKLY))
    bad, arrivals = sim.join(), []
    while len(arrivals) < 5:
        sim.until(lambda: sim.spread() == [1, 1] and not sim.state.moves)
        (process,) = bad.engine.live
        arrivals.append(process.since)
        sim.wait(6)
        bad.engine.end(process, 1)
    for number, (earlier, later) in enumerate(pairwise(arrivals)):
        assert later - earlier > 30 << number


def test_a_crash_does_not_keep_a_drain_from_the_only_other_node(sim):
    first, second = sim.join(), sim.join()
    sim.deploy(job("web", 2, group=QUICKLY))
    second.engine.end(second.engine.live[0], 1)
    sim.until(lambda: sim.spread() == [2, 0])
    sim.drain(first)
    sim.until(lambda: sim.spread() == [1, 1] or sim.state.moves, within=2)


def suspend(sim, count=1):
    sim.join("good", meta={"good": "yes"})
    sim.deploy(job("other", memory=2000, cpu=2000, group=on_meta("good", "yes")))
    bad = sim.join("bad")
    bad.engine.broken |= set("abc")
    sim.submit(*(job(name, count, group=QUICKLY) for name in "abc"))
    sim.until(lambda: bad.node.suspended_until, within=60)
    return bad


@pytest.mark.parametrize("count", [1, 2])
def test_a_node_on_which_every_start_fails_gets_no_new_work_for_a_while(sim, count):
    bad = suspend(sim, count)
    sim.submit(job("small"), job("large", memory=3000), job("logs", type="system", BROKEN=1))
    sim.wait(200)
    assert (tries(sim, "small"), tries(sim, "large")) == (["good"], [])
    assert "bad" in tries(sim, "logs")
    assert any("failed to start" in verdict.detail for verdict in sim.why("large").nodes)
    sim.server.kill()
    sim.server.start()
    sim.until(lambda: tries(sim, "large") == ["bad"], within=110)
    assert not bad.node.suspended_until


def test_batch_work_that_started_long_ago_ends_no_suspension(sim):
    bad = sim.join("bad")
    sim.submit(job("report", type="batch"))
    sim.wait(400)
    (report,) = bad.engine.live
    sim.join("good", meta={"good": "yes"})
    sim.deploy(job("other", memory=2000, cpu=2000, group=on_meta("good", "yes")))
    bad.engine.broken |= set("abc")
    sim.submit(*(job(name, 2, group=QUICKLY) for name in "abc"))
    sim.until(lambda: bad.node.suspended_until, within=60)
    bad.engine.end(report, 0)
    sim.wait(10)
    assert [alloc.status for alloc in sim.allocs("report")] == ["complete"]
    assert bad.node.suspended_until


def test_an_operator_ends_a_suspension(sim):
    bad = suspend(sim)
    sim.submit(job("large", memory=3000))
    sim.do(nodes.set_eligibility, bad.info.id, True)
    sim.until(lambda: tries(sim, "large") == ["bad"], within=5)


def test_jobs_that_work_nowhere_suspend_no_node(sim):
    hosts = [sim.join(), sim.join()]
    sim.submit(*(job(name, group=QUICKLY, BROKEN=1) for name in "abcde"))
    sim.wait(100)
    assert not any(host.node.suspended_until for host in hosts)
