"""The server's background loops: they work in bounded commands, and outlive their faults."""

from types import SimpleNamespace

import pytest

from tests.simulation.jobs import block, job
from trimtab_server.control import collect, jobs, nodes, periodic, sessions
from trimtab_server.state.changes import evaluate
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord

HOURLY = block("periodic", cron="0 * * * *")


@pytest.fixture
def errors(sim):
    """What the server logs as errors, which would otherwise end the simulation."""
    logged = []
    sim.rules.fault = lambda context: logged.append(context["message"])
    return logged


def count_in_each_commit(sim, counts_as):
    counts = []
    sim.server.plane.subscribe(lambda plan: counts.append(sum(counts_as(*c) for c in plan.changes)))
    return counts


def test_a_fault_in_the_reports_loop_closes_no_session_and_loses_no_report(
    sim, errors, monkeypatch
):
    host = sim.join()
    sim.until(lambda: len(sim.server.plane.sessions))
    streams = sim.server.plane.sessions.streams(host.node.key)
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "_store_reports", lambda *_: 1 / 0)
        sim.submit(job("report", type="batch", EXIT_AFTER=1))
        sim.wait(5)
    assert "the reports loop failed, and will be started again" in errors
    sim.until(lambda: sim.job("report").status == "dead", within=2)
    assert sim.server.plane.sessions.streams(host.node.key) is streams


def test_a_bad_report_is_dropped_alone(sim, errors, monkeypatch):
    def apply_but_for_one(txn, alloc, said, apply=nodes._apply_report):
        apply(txn, alloc, said)
        if alloc.index == 0:
            raise ValueError

    sim.join()
    sim.join()
    monkeypatch.setattr(nodes, "_apply_report", apply_but_for_one)
    sim.submit(job("web", 4))
    sim.wait(2)
    statuses = {alloc.index: alloc.status for alloc in sim.allocs("web")}
    assert statuses == {0: "pending", 1: "running", 2: "running", 3: "running"}
    assert errors[0].startswith("dropped a report of node n")


def test_a_fault_in_garbage_collection_ends_no_other_loop(sim, errors, monkeypatch):
    host = sim.join()
    monkeypatch.setattr(collect, "_down_nodes", lambda _: 1 / 0)
    sim.wait(130)
    assert errors.count("the garbage collection loop failed, and will be started again") == 2
    host.partition()
    sim.until(lambda: host.node.status == "down", within=20)


def test_reports_are_stored_in_bounded_commands(sim, monkeypatch):
    monkeypatch.setattr(sessions, "REPORTS_PER_COMMAND", 5)
    sim.join()
    reported = count_in_each_commit(
        sim, lambda old, new: isinstance(old, Allocation) and old.tasks != new.tasks
    )
    sim.deploy(job("web", 23))
    assert max(reported) == 5


def test_a_steady_stream_of_reports_shares_few_commits(sim):
    host = sim.join()
    sim.wait(1)
    commits = count_in_each_commit(sim, lambda *_: 1)
    for number in range(500):
        host.change(meta={"number": str(number)})
        sim.wait(0.01)
    sim.wait(0.2)
    assert host.node.meta == {"number": "499"}
    assert len(commits) < 60


def test_a_broadcast_reaches_every_agent_in_bounded_turns(sim, monkeypatch):
    monkeypatch.setattr(sessions, "SENDS_PER_TURN", 2)
    sent = []
    sessions._send_to_all([SimpleNamespace(send=sent.append)] * 5, "message")
    assert len(sent) == 2
    sim.wait(0.1)
    assert len(sent) == 5


def test_a_large_job_is_collected_in_bounded_commands_and_does_not_run_again(sim, monkeypatch):
    monkeypatch.setattr(collect, "CHANGES_PER_COMMAND", 5)
    sim.join()
    sim.submit(job("report", 23, type="batch", EXIT_AFTER=1))
    sim.until(lambda: sim.job("report").status == "dead")
    deleted = count_in_each_commit(sim, lambda old, new: isinstance(old, Allocation) and not new)
    sim.wait(5 * 3600)
    assert (len(sim.state.jobs), len(sim.state.allocs), len(sim.rules.starts)) == (0, 0, 23)
    assert max(deleted) <= 10  # the scheduler trims a stopped job's history too


def test_a_job_that_waits_to_be_scheduled_is_not_collected(sim):
    sim.join()
    sim.submit(job("report", type="batch", EXIT_AFTER=1), job("cron", type="batch", job=HOURLY))
    sim.do(jobs.deregister, "default", "cron")
    sim.until(lambda: sim.job("report").status == sim.job("cron").status == "dead")
    keys = [sim.job("report").key, sim.job("cron").key]

    def collect_before_scheduling(txn):
        evaluate(txn, keys[0], "job-register")
        jobs.register(txn, job("cron", type="batch", job=HOURLY))
        collect._collect_piece(txn, collect._collect_job, keys, force=True)
        return sorted(txn.state.jobs)

    assert sim.finish(sim.server.plane.trials.run(collect_before_scheduling)) == keys


def test_periodic_jobs_that_are_due_together_launch_in_bounded_commits(sim, monkeypatch):
    monkeypatch.setattr(periodic, "LAUNCHES_PER_COMMIT", 3)
    sim.submit(*(job(f"cron{n}", type="batch", job=HOURLY) for n in range(8)))
    launched = count_in_each_commit(sim, lambda old, new: not old and isinstance(new, JobRecord))
    sim.until(lambda: sum(launched) == 8, within=3700)
    assert max(launched) == 3
