"""The commands that move work: drain, rebalance, and a node's settings."""

import re
import shutil
import signal
from contextlib import contextmanager
from subprocess import PIPE, STDOUT

import pytest

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import shell_job
from tests.support.terminal import job, read, started


def read_until(process, text):
    seen = b""
    while text.encode() not in seen:
        line = process.stdout.readline()
        assert line, seen + process.stderr.read()
        seen += line


@contextmanager
def restart_after_one_batch(cluster, *args):
    """Yield a function that resumes the restart, and returns its exit code and later output."""

    def go_on():
        out, _ = process.communicate(b"y\n" * 10, timeout=60)
        return process.returncode, out.decode()

    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "bufsize": 0}
    with started(cluster, "job", "restart", "-batch-wait=ask", *args, **streams) as process:
        read_until(process, ": 1 of ")
        yield go_on


def test_a_restart_skips_allocations_that_have_moved_or_stopped(cluster):
    cluster.add_server(NO_REBALANCE)
    old = cluster.add_agent()
    cluster.cli("run", cluster.job_file(job("web", count=3)))
    cluster.add_agent()
    with restart_after_one_batch(cluster, "web") as go_on:
        cluster.cli("node", "drain", "-enable", old.name)
        code, out = go_on()
        assert (code, out.count("needs no restart: moved to agent-2")) == (0, 2), out
    with restart_after_one_batch(cluster, "-reschedule", "web") as go_on:
        cluster.cli("job", "scale", "web", "2")
        code, out = go_on()
        assert (code, "the count was lowered" in out, "2 of 2" in out) == (0, True, True), out
    with restart_after_one_batch(cluster, "-reschedule", "web") as go_on:
        cluster.cli("stop", "web")
        code, out = go_on()
        assert (code, "Job 'web' was stopped" in out) == (1, True), out


def test_a_restart_ends_when_no_replacement_will_come(cluster):
    cluster.add_server()
    agents = cluster.add_agents(2)
    cluster.cli("run", cluster.job_file(job("logs", type="system")))
    cluster.wait_running("logs", 2)
    cluster.cli("node", "eligibility", "-disable", agents[0].name)
    out = cluster.cli("job", "restart", "-reschedule", "-yes", "logs", code=1).stdout
    assert "has no replacement" in out


def test_commands_that_wait_name_the_change_that_superseded_them(cluster):
    cluster.add_server()
    agent = cluster.add_agent(memory=1000)
    slow = cluster.job_file(job("slow", memory=600, healthy_after="4m"))
    with started(cluster, "run", slow) as run:
        read_until(run, "is running")
        cluster.cli("run", cluster.job_file(job("urgent", memory=600, job="priority = 90")))
        read_until(run, "memory")
        cluster.cli("stop", "slow")
        read_until(run, "cancelled: the job was stopped")
    cluster.cli("operator", "scheduler", "set-config", "-pause-eval-broker=true")
    with started(cluster, "job", "scale", "urgent", "2") as scale:
        read_until(scale, "pause_eval_broker")
    with started(cluster, "node", "drain", "-enable", agent.name) as drain:
        read_until(drain, "pause_eval_broker")
        cluster.cli("node", "purge", "-yes", agent.name)
        assert (drain.wait(), b"agent-1 was purged" in drain.stderr.read()) == (1, True)


@pytest.mark.parametrize("flags", [(), ("-purge",)])
def test_job_run_fails_if_its_job_is_stopped_before_it_is_placed(cluster, flags):
    cluster.add_server()
    cluster.cli("operator", "scheduler", "set-config", "-pause-eval-broker=true")
    with started(cluster, "run", cluster.job_file(job("web"))) as run:
        read_until(run, "pause_eval_broker")
        cluster.cli("stop", "-detach", *flags, "web")
        cluster.cli("operator", "scheduler", "set-config", "-pause-eval-broker=false")
        assert run.wait() == 1
        assert b"The job was stopped before all of it was placed" in run.stdout.read()


def test_a_drain_fails_when_its_node_is_purged_and_joins_again_unseen(cluster):
    cluster.add_server()
    agent = cluster.add_agent()
    cluster.cli("run", cluster.job_file(job("web")))
    with started(cluster, "node", "drain", "-enable", agent.name) as drain:
        read_until(drain, "Waiting: ")
        drain.send_signal(signal.SIGSTOP)
        cluster.cli("node", "purge", "-yes", agent.name)
        wait_for(lambda: cluster.api.get("/v1/nodes"))
        drain.send_signal(signal.SIGCONT)
        assert (drain.wait(), b"agent-1 was purged" in drain.stderr.read()) == (1, True)


def test_a_second_rebalance_follows_the_move_that_the_first_began(cluster):
    cluster.add_server(NO_REBALANCE)
    cluster.add_agent()
    slow_move = 'update { min_healthy_time = "100ms" }\nmigrate { min_healthy_time = "4m" }'
    cluster.cli("run", cluster.job_file(shell_job("web", "sleep 600", count=2, group=slow_move)))
    cluster.add_agent()
    cluster.cli("rebalance", "-detach")
    cluster.wait_running("web", 3)
    with started(cluster, "rebalance") as again:
        read_until(again, "agent-2: moving")


def test_a_stuck_drain_says_why_survives_a_server_restart_and_ends_once_work_fits(cluster):
    cluster.add_server()
    first = cluster.add_agent()
    cluster.cli("run", cluster.job_file(job("web")))
    own = ("-self", f"-address={first.api.url}")
    with started(cluster, "node", "drain", "-enable", "-no-deadline", first.name) as drain:
        read_until(drain, "Waiting: ")
        assert "Drain Waits For" in cluster.cli("node", "status", *own).stdout
        cluster.cli("node", "drain", "-disable", first.name)
        assert (drain.wait(), b"was cancelled" in drain.stderr.read()) == (1, True)
    with started(cluster, "node", "drain", "-enable", "-yes", *own) as drain:
        read_until(drain, "Waiting: ")
        cluster.server.kill()
        read_until(drain, "Trying again")
        cluster.start(cluster.server)
        cluster.add_agent()
        read_until(drain, "is drained")
        assert drain.wait() == 0
    assert not cluster.task_pids(first)
    (moved,) = cluster.wait_running("web")
    assert re.search(r"Move Reason += .*drain", cluster.cli("alloc", "status", moved["ID"]).stdout)


def test_a_drain_fails_when_its_node_goes_down(cluster):
    cluster.add_server()
    agent = cluster.add_agent()
    cluster.cli("run", cluster.job_file(job("web")))
    with started(cluster, "node", "drain", "-enable", agent.name) as drain:
        read_until(drain, "Waiting: ")
        agent.kill()
        with cluster.quick_liveness():
            assert (drain.wait(), b"missed its heartbeats" in drain.stderr.read()) == (1, True)
    cluster.cli("node", "purge", agent.name)
    assert cluster.cli("node", "status").stdout == "No nodes\n"


def test_rebalance_meta_and_eligibility(cluster):
    cli = cluster.cli
    cluster.add_server(NO_REBALANCE)
    cluster.add_agent()
    cli("run", cluster.job_file(job("web", count=4)))
    second = cluster.add_agent()

    cli("node", "eligibility", "-disable", second.node_id[:8])
    assert "Nothing to move" in cli("rebalance").stdout
    cli("node", "eligibility", "-enable", second.name)
    planned = cli("rebalance", "-dry-run").stdout
    assert len(re.findall(r"web\.main\[\d\] +agent-1 +agent-2", planned)) == 2
    assert re.search(r"agent-2 +dc1 +0 → 2", planned)
    assert "Rebalanced in 2 moves" in cli("rebalance", "-job=web").stdout
    cluster.wait_running("web", 4)
    assert len(re.findall(r"ready +2\n", cli("node", "status", "-allocs", "-os").stdout)) == 2
    assert "64 of 4096 MiB" in cli("node", "status", "-stats", "-verbose", second.name).stdout

    node = f"-node-id={second.name}"
    cli("node", "meta", "apply", node, "rack=r2", "url=a=b")
    cli("node", "meta", "apply", f"-address={second.api.url}", "-unset=rack")
    meta = read(cluster, "node", "meta", "read", node)["Meta"]
    assert (meta["url"], "rack" in meta) == ("a=b", False)
    assert "url" in cli("node", "meta", "read", node).stdout


def test_a_plan_names_moves_and_evictions_and_an_evicted_allocation_names_the_cause(cluster):
    cli = cluster.cli
    cluster.add_server(NO_REBALANCE)
    cluster.add_agents(2, memory=1000)
    for name in ("left", "right"):
        may_move = 'meta { trimtab_move = "start_first" }\n'
        cli("run", cluster.job_file(job(name, memory=400, group=may_move)))

    large = cluster.job_file(job("large", memory=900))
    assert re.search(r"Moves that make room\n.*\n(left|right)", cli("plan", large, code=1).stdout)
    assert "is successful" in cli("run", large).stdout

    (victim,) = cluster.wait_running("large")
    urgent = cluster.job_file(job("urgent", memory=900, job="priority = 90"))
    planned = cli("plan", urgent, code=1).stdout
    assert re.search(r"are moved or evicted.\s+Preemptions\n.*\n.*large\.main\[0\]", planned)
    cli("run", urgent)
    assert re.search(r"Evicted By += .*urgent\.main\[0\]", cli("status", victim["ID"]).stdout)


def test_orphans_are_listed_and_stopped(cluster):
    server = cluster.add_server()
    cluster.add_agent()
    cluster.cli("run", cluster.job_file(job("web")))
    assert cluster.cli("node", "orphans").stdout == "No orphans\n"
    server.kill()
    shutil.rmtree(server.data_dir)
    cluster.start(server)
    wait_for(lambda: "web.main[0]" in cluster.cli("node", "orphans").stdout)
    assert cluster.task_pids()
    cluster.cli("node", "orphans", "-stop")
    wait_for(lambda: not cluster.task_pids())
