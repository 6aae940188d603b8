"""Batch work that a restored state shows as waiting, and that may have run since."""

import pytest

from tests.simulation.jobs import block, job
from tests.simulation.test_older_store import put_back
from tests.simulation.test_once import NO_RETRY, ONE_RETRY, collect_garbage, restore
from trimtab_server.control import jobs, nodes, snapshots

RELEASE = "`trimtab job eval -force-reschedule work`"


@pytest.fixture(params=["snapshot", "copy"])
def back_up(request, sim):
    """A function that saves the state, and returns the function that goes back to it."""

    def save():
        if request.param == "copy":
            rows = sim.server.snapshot()
            return lambda: put_back(sim, rows)
        packed = sim.finish(snapshots.save(sim.server.plane))
        return lambda: restore(sim, packed)

    return save


def starts(sim):
    return sum(process.spec.job.id == "work" for _, process in sim.rules.starts)


def queue(sim, type="batch", policy=NO_RETRY, seconds=1):
    """The work waits, as its only node is ineligible."""
    host = sim.join()
    sim.do(nodes.set_eligibility, host.info.id, False)
    sim.submit(job("work", type=type, group=policy * (type == "batch"), EXIT_AFTER=seconds))
    sim.wait(1)
    return host


def reopen(sim, host):
    sim.do(nodes.set_eligibility, host.info.id, True)
    sim.wait(10)


def forget(sim, host):
    collect_garbage(sim)
    sim.until(lambda: not host.disk)
    host.kill_agent()
    host.start()


@pytest.mark.parametrize("seconds", [1, 100], ids=["succeeded", "running"])
@pytest.mark.parametrize("type", ["batch", "sysbatch"])
def test_work_that_an_agent_knows_is_not_repeated(sim, back_up, type, seconds):
    host = queue(sim, type, ONE_RETRY, seconds)
    go_back = back_up()
    reopen(sim, host)
    go_back()
    reopen(sim, host)
    sim.rest()
    assert (starts(sim), sim.job("work").status) == (1, "dead")
    assert f"has {'succeeded' if seconds == 1 else 'started'} on n1" in sim.why("work").notes[0]


def test_work_waits_for_an_agent_that_returns_late(sim, back_up):
    host = queue(sim, policy=ONE_RETRY)
    other = sim.join(wait=False, datacenter="dc1", memory=10)
    sim.until(lambda: other.node)
    go_back = back_up()
    other.kill_agent()  # so it sees nothing that the backup lacks
    reopen(sim, host)
    host.partition()
    go_back()
    other.change(memory_mb=4000)
    other.start()
    sim.wait(6)
    assert "until every ready node has reconnected" in sim.why("work").notes[0]
    host.heal()
    sim.rest()
    assert starts(sim) == 1


@pytest.mark.parametrize("type", ["batch", "sysbatch"])
def test_work_that_nobody_remembers_waits_for_an_operator(sim, back_up, type):
    host = queue(sim, type)
    go_back = back_up()
    reopen(sim, host)
    forget(sim, host)
    go_back()
    reopen(sim, host)
    collect_garbage(sim)
    sim.rest()
    assert (starts(sim), sim.job("work").status) == (1, "pending")
    assert RELEASE in sim.why("work").notes[0]
    sim.do(jobs.reevaluate, "default", "work", reschedule=True)
    sim.rest()
    assert (starts(sim), sim.job("work").status) == (2, "dead")


def test_work_that_may_be_retried_needs_no_operator(sim, back_up):
    host = queue(sim, policy=ONE_RETRY)
    go_back = back_up()
    sim.deploy(job("newer", 0))
    sim.do(nodes.apply_meta, host.info.id, {"newer": "yes"})
    sim.wait(1)
    go_back()
    reopen(sim, host)
    assert starts(sim) == 1


def test_the_last_retry_is_not_repeated(sim, back_up):
    host = sim.join()
    sim.submit(job("work", type="batch", group=ONE_RETRY, EXIT_AFTER=5))
    sim.until(lambda: host.engine.live)
    host.engine.end(host.engine.live[0], 1)
    sim.wait(2)
    go_back = back_up()
    sim.until(lambda: sim.job("work").status == "dead")
    forget(sim, host)
    go_back()
    sim.rest()
    assert starts(sim) == 2
    assert RELEASE in sim.why("work").notes[0]


def test_a_sysbatch_job_still_runs_on_a_new_node(sim, back_up):
    host = queue(sim, "sysbatch")
    go_back = back_up()
    reopen(sim, host)
    go_back()
    sim.wait(5)
    new = sim.join()
    sim.rest()
    assert [place for place, _ in sim.rules.starts] == [host, new]


def test_no_periodic_launch_is_repeated(sim, back_up):
    sim.join()
    sim.submit(job("work", type="batch", job=block("periodic", cron="* * * * *"), EXIT_AFTER=1))
    go_back = back_up()
    sim.until(lambda: sim.rules.starts)
    sim.wait(5)
    go_back()
    sim.wait(70)
    names = [process.name for _, process in sim.rules.starts]
    assert len(names) == len(set(names)) == 2
