"""Work that has finished, or may not be retried or overlap, against all that can happen to it."""

import asyncio

import pytest

from tests.simulation.jobs import block, job, on_meta
from tests.simulation.rules import RuleBroken
from trimtab_server.control import collect, dispatch, jobs, nodes, periodic, snapshots
from trimtab_server.scheduler.reconcile import once
from trimtab_server.state.codec import encode_record

NO_RETRY = block("reschedule", attempts=0, unlimited=False)
ONE_RETRY = block("reschedule", attempts=1, interval="24h", delay="30s")
TEMPLATES = {
    "plain": "",
    "periodic": block("periodic", cron="@yearly", prohibit_overlap=True),
    "dispatched": "parameterized {}",
}
SHORT, LONG = 1, 100  # seconds of work: over before an event, and in the middle of it


class Work:
    """One run of a job, on the first host."""

    def __init__(self, sim, type="batch", launch="plain", seconds=LONG, policy=NO_RETRY, **env):
        self.sim = sim
        self.host = sim.join(memory=1000, meta={"tier": "a"})
        group = on_meta("tier", "a") + policy * (type == "batch")
        self.options = {"type": type, "job": TEMPLATES[launch], "group": group, "memory": 600}
        self.options |= {"EXIT_AFTER": seconds, **env}
        self.submit()
        if launch == "periodic":
            sim.do(periodic.force, "default", "work")
        elif launch == "dispatched":
            sim.do(dispatch.dispatch, "default", "work")
        sim.until(lambda: sim.rules.starts)
        self.id = sim.rules.starts[0][1].spec.job.id
        sim.wait(5)

    def submit(self, **changes):
        self.sim.submit(job("work", **self.options | changes))

    def starts(self, host=None):
        every = self.sim.rules.starts
        return sum(p.spec.job.id.startswith("work") and host in (None, h) for h, p in every)

    def spare_host(self):
        return self.sim.join(memory=1000, meta={"tier": "a"})


def restore(sim, packed):
    state = snapshots.prepare(packed, b"k" * 32, sim.server.plane.inputs())
    records = [record for table in state.tables.values() for record in table.values()]
    sim.server.replace_store(sorted(map(encode_record, records)))
    sim.until(lambda: sim.server.listening)


def collect_garbage(sim):
    sim.finish(collect.collect(sim.server.plane.writer, force=True))


def join(sim, work):
    sim.rebalance()


def drain(sim, work):
    sim.drain(work.host)
    sim.until(lambda: not work.host.node.drain)
    sim.do(nodes.set_eligibility, work.host.info.id, True)


def drain_deadline(sim, work):
    sim.drain(work.host, deadline=5)
    sim.until(lambda: not work.host.node.drain)
    sim.do(nodes.set_eligibility, work.host.info.id, True)


def eviction(sim, work):
    here = block("constraint", attribute="${node.unique.name}", value=work.host.name)
    sim.submit(job("urgent", type="batch", priority=90, memory=900, group=here, EXIT_AFTER=5))
    sim.wait(10)


def lost_node(sim, work):
    work.host.lose_power()


def purged_node(sim, work):
    work.host.lose_power()
    sim.do(nodes.forget, work.host.info.id)


def partition(sim, work):
    work.host.partition()
    sim.wait(60)
    work.host.heal()


def reboot(sim, work):
    work.host.lose_power()
    work.host.start()


def killed_agent(sim, work):
    work.host.kill_agent()
    sim.wait(5)
    work.host.start()


def wiped_agent(sim, work):
    work.host.lose_power()
    work.host.disk.clear()
    work.host.engine.processes.clear()
    work.host.start()


def killed_server(sim, work):
    sim.server.kill()
    sim.wait(30)
    sim.server.start()


def node_stops_suiting(sim, work):
    for tier in "ba":
        work.host.change(meta={"tier": tier})
        sim.wait(10)


def same_job_again(sim, work):
    work.submit()


def garbage_collection(sim, work):
    collect_garbage(sim)


def restored_snapshot(sim, work):
    """The work ends after the snapshot, and both the server and the agent forget it."""
    packed = sim.finish(snapshots.save(sim.server.plane))
    sim.until(lambda: sim.job(work.id).status == "dead")
    collect_garbage(sim)
    sim.until(lambda: not work.host.disk)
    restore(sim, packed)


# Whether running work is cut off, or its outcome lost, so that its `reschedule` block decides.
EVENTS = {
    join: False,
    drain: False,
    drain_deadline: True,
    eviction: True,
    lost_node: True,
    purged_node: True,
    partition: True,
    reboot: True,
    killed_agent: False,
    wiped_agent: True,
    killed_server: False,
    node_stops_suiting: False,
    same_job_again: False,
    garbage_collection: False,
    restored_snapshot: True,
}
every_event = pytest.mark.parametrize("event", EVENTS, ids=lambda event: event.__name__)


@every_event
@pytest.mark.parametrize("seconds", [SHORT, LONG], ids=["finished", "running"])
@pytest.mark.parametrize(
    "launch", ["plain", "periodic", pytest.param("dispatched", marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("type", ["batch", "sysbatch"])
def test_work_that_may_not_be_retried_starts_once(sim, type, launch, seconds, event):
    work = Work(sim, type, launch, seconds)
    spare = work.spare_host()
    event(sim, work)
    sim.wait(LONG + 60)
    # A sysbatch job runs on a node that joins, unless it is a launch that has ended.
    on_spare = type == "sysbatch" and (launch == "plain" or seconds == LONG)
    assert (work.starts(work.host), work.starts(spare)) == (1, on_spare)
    assert sim.job(work.id) is None or sim.job(work.id).status == "dead"


@every_event
@pytest.mark.parametrize("seconds", [SHORT, LONG], ids=["finished", "running"])
def test_work_that_may_be_retried_is_retried_only_if_it_was_cut_off(sim, seconds, event):
    work = Work(sim, seconds=seconds, policy=ONE_RETRY)
    work.spare_host()
    event(sim, work)
    sim.wait(LONG + 60)
    assert work.starts() == 1 + (EVENTS[event] and seconds == LONG)


def test_a_deadline_uses_an_attempt_after_its_delay_and_then_the_work_has_failed(sim):
    work = Work(sim, policy=ONE_RETRY)
    drain_deadline(sim, work)
    sim.wait(25)
    assert (work.starts(), sim.job("work").status) == (1, "pending")
    assert "its deadline), and is rescheduled in 5 s" in sim.why("work").notes[0]
    sim.wait(10)
    drain_deadline(sim, work)
    sim.rest()
    last = sim.allocs("work")[-1]
    assert (work.starts(), last.status, sim.job("work").status) == (2, "failed", "dead")
    assert "no attempt left; `trimtab job eval -force-reschedule work`" in sim.why("work").notes[0]
    assert "no reschedule attempt left: its node's drain reached its deadline" in last.description


def test_evictions_use_no_attempt_and_give_none_back(sim):
    work = Work(sim, policy=ONE_RETRY)
    for _ in range(2):
        eviction(sim, work)
        sim.do(jobs.deregister, "default", "urgent")
    assert work.starts() == 3
    drain_deadline(sim, work)
    sim.until(lambda: work.starts() == 4)
    eviction(sim, work)
    sim.rest()
    assert (work.starts(), sim.allocs("work")[-1].status) == (4, "failed")


def test_work_that_is_cut_off_before_it_starts_still_runs(sim):
    host, sim.engine_seconds = sim.join(), 3
    sim.submit(job("work", type="batch", group=NO_RETRY, EXIT_AFTER=1))
    sim.join()
    sim.drain(host, deadline=-1)
    sim.rest()
    assert [place for place, _ in sim.rules.starts] == [sim.hosts[1]]


def test_work_that_finishes_while_its_stop_is_on_the_way_has_succeeded(sim):
    work = Work(sim, seconds=8, policy=ONE_RETRY)
    work.spare_host()
    work.host.partition()
    sim.drain(work.host, deadline=-1)
    sim.wait(5)
    work.host.heal()
    sim.rest()
    assert (work.starts(), [alloc.status for alloc in sim.allocs("work")]) == (1, ["complete"])


@pytest.mark.parametrize("event", [drain_deadline, eviction])
@pytest.mark.parametrize("policy", [NO_RETRY, ONE_RETRY], ids=["no retry", "one retry"])
def test_work_that_is_cut_off_while_it_waits_to_restart_has_not_succeeded(sim, policy, event):
    work = Work(sim, policy=policy, restarts=1)
    sim.wait(1)
    asyncio.get_running_loop().call_later(
        4 * (event is drain_deadline), work.host.engine.end, work.host.engine.live[0], 1
    )
    event(sim, work)
    sim.wait(LONG + 60)
    outcome = (1, "failed") if policy == NO_RETRY else (2, "complete")
    assert (len(sim.allocs("work")), sim.allocs("work")[-1].status) == outcome


SIDECAR = """
task "proxy" {
  driver = "raw_exec"
  config { command = "/bin/true" }
  lifecycle {
    hook    = "prestart"
    sidecar = true
  }
}
"""


@pytest.mark.parametrize("engine_seconds", [0, 0.4, 2])
@pytest.mark.parametrize("sidecar", ["", SIDECAR], ids=["alone", "with a sidecar"])
def test_work_that_finishes_while_its_agent_is_away_has_succeeded(sim, sidecar, engine_seconds):
    work = Work(sim, seconds=8, policy=ONE_RETRY + sidecar)
    work.spare_host()
    work.host.kill_agent()
    sim.drain(work.host, deadline=-1)
    sim.wait(5)
    sim.engine_seconds = engine_seconds
    work.host.start()
    sim.wait(60)
    assert [alloc.status for alloc in sim.allocs("work")] == ["complete"]


def test_work_that_exits_with_0_on_its_kill_signal_while_its_agent_is_away_runs_again(sim):
    work = Work(sim, policy=ONE_RETRY, STOP=3)
    work.spare_host()
    sim.drain(work.host, deadline=-1)
    sim.until(lambda: sim.rules.stops)
    killed_agent(sim, work)
    sim.wait(60)
    assert work.starts() == 2


def test_garbage_collection_keeps_what_prevents_a_rerun_while_the_job_goes_on(sim):
    hosts = [sim.join(memory=1000) for _ in range(3)]
    sim.submit(job("work", 3, type="batch", memory=600, group=NO_RETRY))
    sim.wait(5)
    sim.drain(hosts[0], deadline=-1)
    hosts[1].lose_power()
    sim.join(memory=2000)
    sim.wait(60)
    collect_garbage(sim)
    sim.do(jobs.reevaluate, "default", "work")
    sim.wait(60)
    assert len(sim.rules.starts) == 3
    assert sum("has no attempt left" in note for note in sim.why("work").notes) == 2


def stop_and_resubmit(sim, work):
    sim.do(jobs.deregister, "default", "work")
    sim.wait(1)
    work.submit()


def stop_and_resubmit_in_one_commit(sim, work, purge=False):
    def both(txn):
        jobs.deregister(txn, "default", "work", purge=purge)
        jobs.register(txn, job("work", **work.options))

    sim.do(both)


# Whether it reruns work that has succeeded, and work that has failed or was cut off.
CHANGES = {
    "nothing": (same_job_again, False, False),
    "count": (lambda sim, work: work.submit(count=2), False, False),
    "priority": (lambda sim, work: work.submit(priority=60), False, True),
    "constraint": (lambda sim, work: work.submit(group=NO_RETRY), False, True),
    "env": (lambda sim, work: work.submit(V=2), True, True),
    "resources": (lambda sim, work: work.submit(cpu=200), True, True),
    "meta": (lambda sim, work: work.submit(job=block("meta", run="2")), True, True),
    "stop": (stop_and_resubmit, True, True),
    "quick stop": (stop_and_resubmit_in_one_commit, True, True),
    "quick purge": (lambda *args: stop_and_resubmit_in_one_commit(*args, purge=True), True, True),
    "eval": (lambda sim, _: sim.do(jobs.reevaluate, "default", "work"), False, False),
    "force-reschedule": (
        lambda sim, _: sim.do(jobs.reevaluate, "default", "work", reschedule=True),
        False,
        True,
    ),
    "alloc stop": (
        lambda sim, _: sim.do(jobs.stop_allocation, sim.allocs("work")[0].id),
        True,
        True,
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cut off"])
def test_what_an_operator_does_to_run_work_again(sim, outcome, change):
    work = Work(sim, seconds=SHORT if outcome == "succeeded" else LONG)
    if outcome == "failed":
        work.host.engine.end(work.host.engine.live[0], 1)
    elif outcome == "cut off":
        drain_deadline(sim, work)
    sim.wait(1)
    act, reruns_success, reruns_failure = CHANGES[change]
    act(sim, work)
    sim.wait(LONG + 60)
    starts = sum(process.name == "work.main[0]" for _, process in sim.rules.starts)
    assert starts == 1 + (reruns_success if outcome == "succeeded" else reruns_failure)


def test_a_resubmitted_job_waits_for_its_stopped_run_to_exit(sim):
    work = Work(sim, STOP=30)
    work.spare_host()
    stop_and_resubmit(sim, work)
    sim.until(lambda: work.starts() == 2)
    assert len(sim.processes("work")) == 1


def every_minute(**env):
    schedule = block("periodic", cron="* * * * *", prohibit_overlap=True)
    return job("work", type="batch", job=schedule, **env)


@pytest.mark.parametrize("purge", [False, True])
def test_launches_do_not_overlap_after_their_job_was_stopped_and_collected(sim, purge):
    sim.join()
    sim.submit(every_minute())
    sim.until(lambda: sim.rules.starts)
    sim.do(jobs.deregister, "default", "work", purge=purge)
    collect_garbage(sim)
    sim.submit(every_minute())
    sim.wait(200)
    assert len(sim.rules.starts) == 1


def test_a_launch_does_not_overlap_one_that_a_restore_has_made_an_orphan(sim):
    sim.join()
    sim.submit(every_minute())
    packed = sim.finish(snapshots.save(sim.server.plane))
    sim.until(lambda: sim.rules.starts)
    restore(sim, packed)
    sim.wait(200)
    assert len(sim.rules.starts) == 1


def test_a_restore_repeats_no_launch(sim):
    sim.join()
    sim.submit(every_minute(EXIT_AFTER=1))
    packed = sim.finish(snapshots.save(sim.server.plane))
    sim.until(lambda: sim.rules.starts)
    sim.wait(5)
    restore(sim, packed)
    sim.wait(70)
    names = [process.name for _, process in sim.rules.starts]
    assert len(names) == len(set(names)) == 2


def test_the_simulation_catches_unfinished_work_that_counts_as_done(sim, monkeypatch):
    monkeypatch.setattr(once, "_has_finished", lambda _: True)
    drain_deadline(sim, Work(sim, policy=ONE_RETRY))
    with pytest.raises(RuleBroken, match="is complete, but unfinished"):
        sim.rest()


def test_the_simulation_catches_a_second_run(sim, monkeypatch):
    monkeypatch.setattr(once, "blocks_slot", lambda *_: False)
    work = Work(sim)
    work.spare_host()
    sim.drain(work.host, deadline=5)
    with pytest.raises(RuleBroken, match="a second time, though it may not be rescheduled"):
        sim.rest()
