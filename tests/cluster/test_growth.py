"""A server's memory and disk under endless work, and with no disk left."""

import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.support import holds_for, trials, wait_for
from tests.support.jobs import shell_job
from tests.support.load import WriteLoad
from trimtab_server.store.snapshot import unpack

MIB = 1 << 20


def memory(daemon):
    return psutil.Process(daemon.process.pid).memory_info().rss


def disk(server):
    return sum(file.stat().st_size for file in (server.data_dir / "server").iterdir())


def records(server):
    """By kind, without the history's, which grow until they reach a bound of their own."""
    counts = unpack(server.api.checked("GET", "/v1/operator/snapshot").body).meta.records
    return {kind: count for kind, count in counts.items() if kind != "HistoryEntry"}


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_job_that_is_registered_without_end_leaves_memory_and_disk_flat(cluster):
    server = cluster.add_server()
    cluster.simulate(2)
    job = server.api.post("/v1/jobs/parse", {"JobHCL": shell_job("churn", count=2)})

    def register(numbers):
        for number in numbers:
            job["TaskGroups"][0]["Tasks"][0]["Env"] = {"NUMBER": str(number)}
            server.api.put("/v1/jobs", {"Job": job})
        return memory(server), disk(server)

    warm = register(range(400))  # fills the history of events, and SQLite's log
    end = register(range(400, trials(700, 10_000)))
    print(f"memory and disk in MiB: {[round(size / MIB, 1) for size in warm + end]}")
    assert end[0] - warm[0] < 8 * MIB
    assert end[1] - warm[1] < MIB
    wait_for(lambda: sum(records(server).values()) < 150)  # once the nodes have caught up

    server.api.delete("/v1/job/churn")
    wait_for(lambda: not cluster.allocations("churn", "running"))
    wait_for(lambda: cluster.cli("system", "gc") and "Job" not in records(server))
    assert (
        records(server).keys().isdisjoint({"JobVersion", "Allocation", "Evaluation", "Deployment"})
    )


@pytest.fixture(scope="module")
def running(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    return module_cluster


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_task_that_crashes_without_end_leaves_memory_and_disk_flat(running):
    server, (agent,) = running.server, running.agents
    restart = 'restart {\n attempts = 100000\n interval = "24h"\n delay = "1ms"\n }'
    running.submit(shell_job("crash", "exit 1", group=restart))

    wait_for(lambda: running.allocations("crash")[0]["TaskStates"])

    def after(restarts):
        def reached():
            return running.allocations("crash")[0]["TaskStates"]["main"]["Restarts"] >= restarts

        wait_for(reached, timeout=1500)
        stored = unpack(server.api.checked("GET", "/v1/operator/snapshot").body).rows
        return memory(server), memory(agent), sum(len(body) for _, _, body in stored)

    warm, end = after(trials(10, 600)), after(trials(40, 2000))
    running.api.delete("/v1/job/crash")
    print(f"the server's memory, the agent's, and the stored bytes: {warm} {end}")
    assert end[0] - warm[0] < 4 * MIB
    assert end[1] - warm[1] < 4 * MIB
    assert end[2] - warm[2] < 2000


def test_readers_that_never_read_hold_up_nobody_and_take_no_memory(running):
    server = running.server
    running.submit(shell_job("loud", "yes | head -c 60000000; touch local/done; exec sleep 3600"))
    (alloc,) = running.wait_running("loud")
    wait_for(lambda: server.api.get(f"/v1/client/fs/stat/{alloc['ID']}", path="main/local/done"))
    logs = f"/v1/client/fs/logs/{alloc['ID']}?task=main&type=stdout&follow=true"
    job = server.api.post("/v1/jobs/parse", {"JobHCL": shell_job("large", count=0)})
    before = memory(server)

    with ExitStack() as readers:
        for path in [logs, "/v1/event/stream"] * 10:
            reader = readers.enter_context(
                socket.create_connection(("127.0.0.1", server.http_port))
            )
            reader.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert reader.recv(12) == b"HTTP/1.1 200"
        for number in range(100):
            server.api.put("/v1/jobs", {"Job": job | {"Meta": {"text": f"{number:100000}"}}})
        # The readers have yet to read 600 MB of logs and 100 MB of events.
        holds_for(lambda: memory(server) - before < 60 * MIB, 1)
        print(f"grew by {(memory(server) - before) / MIB:.1f} MiB")
        assert running.cli("alloc", "logs", "-tail", "-n=1", alloc["ID"]).stdout == "y\n"
    running.api.delete("/v1/job/loud")
    wait_for(lambda: not running.task_pids())


def test_with_a_full_disk_writes_are_refused_until_space_is_freed(running):
    server, (agent,) = running.server, running.agents
    running.submit(shell_job("steady"))
    (alloc,), pids = running.wait_running("steady"), running.task_pids()
    process = psutil.Process(server.process.pid)
    roomy = process.rlimit(resource.RLIMIT_FSIZE)

    with running.quick_liveness(), WriteLoad([server.api] * 2, pause=0.02) as load:
        wait_for(lambda: load.acknowledged)
        process.rlimit(resource.RLIMIT_FSIZE, (0, roomy[1]))
        wait_for(lambda: load.refusals)
        refused = server.api.request("PUT", "/v1/var/a", {"Items": {"k": "v"}})
        assert (refused.status, "state.db" in refused.text) == (503, True)
        assert load.lost(server.api) == set()

        # Its new meta cannot be stored, so the agent is refused for longer than the grace period.
        agent.configure('client { meta { rack = "r1" } }')
        agent.kill()
        agent.start()
        wait_for(lambda: "refused: " in agent.log_since_start)
        holds_for(lambda: running.task_pids() == pids, 6)
        so_far = len(load.acknowledged)
        process.rlimit(resource.RLIMIT_FSIZE, roomy)
        wait_for(lambda: len(load.acknowledged) > so_far)

    wait_for(lambda: running.node(agent)["Meta"]["rack"] == "r1")
    running.restart(server)
    assert load.lost(server.api) == set()
    assert load.refusals == {503}
    assert [each["ID"] for each in running.allocations("steady")] == [alloc["ID"]]
    assert running.task_pids() == pids
