"""What an agent finds when it starts again, and what it garbage-collects while it runs."""

import shutil
import socket
from contextlib import suppress

import psutil
import pytest

from tests.support import holds_for, wait_for
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.leftovers import names
from tests.support.tasks import NO_RESCHEDULE, alloc_dir, events, logs, task_state

ONCE = NO_RESTART + NO_RESCHEDULE
SOON_AGAIN = 'restart {\n attempts = 5\n delay = "10ms"\n }\n'


@pytest.fixture(scope="module")
def agent(module_cluster):
    # However long the agent takes to restart on a busy machine, its node must not be down.
    module_cluster.add_server('server { heartbeat_grace = "5m" }')
    return module_cluster.add_agent('client {\n gc_interval = "200ms"\n gc_max_allocs = 3\n}')


@pytest.fixture
def cluster(module_cluster, agent):
    yield module_cluster
    if not agent.running:
        module_cluster.start(agent)
    for job in module_cluster.api.get("/v1/jobs"):
        module_cluster.api.delete(f"/v1/job/{job['ID']}", purge="true")
    wait_for(lambda: is_clean(module_cluster, agent))


def is_clean(cluster, agent):
    cluster.api.put("/v1/client/gc", node_id=agent.node_id)
    return not files(agent)


def files(agent):
    """All that the agent keeps for allocations."""
    patterns = ("alloc/[!.]*", "alloc/.raw_exec/[!.]*", "client/allocations/*.record")
    return [path for pattern in patterns for path in agent.data_dir.glob(pattern)]


def helpers(agent):
    """The agent's raw_exec shims and its log drainer."""
    root = str(agent.data_dir / "alloc/.raw_exec")
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if root in (process.info["cmdline"] or ()) or (process.info["cwd"] or "").startswith(root)
    ]


def after(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def test_it_learns_how_tasks_exited_and_what_they_printed_while_it_was_stopped(
    cluster, agent, tmp_path
):
    for job, code in (("good", 0), ("bad", 9)):
        script = f"echo before; {after(tmp_path / 'go')}; echo after; exit {code}"
        cluster.submit(shell_job(job, script, type="batch", group=ONCE))
    (good,), (bad,) = cluster.wait_running("good"), cluster.wait_running("bad")
    wait_for(lambda: logs(cluster, good) == logs(cluster, bad) == "before\n")
    agent.kill()
    (tmp_path / "go").touch()
    wait_for(lambda: not cluster.task_pids())
    cluster.start(agent)
    wait_for(
        lambda: cluster.allocations("good", "complete") and cluster.allocations("bad", "failed")
    )
    assert events(cluster, bad, "Terminated")[0]["Details"]["exit_code"] == "9"
    assert logs(cluster, good) == logs(cluster, bad) == "before\nafter\n"


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_task_never_blocks_on_its_output_while_the_agent_is_stopped(
    cluster, agent, tmp_path, end
):
    script = (
        f"{after(tmp_path / 'go')}; seq 400000; touch {tmp_path}/written; n=400000; "
        f"until [ -e {tmp_path}/enough ]; do echo $((n += 1)); sleep 0.001; done; echo end $n"
    )
    cluster.submit(shell_job("chatty", script, type="batch", group=ONCE))
    (alloc,) = cluster.wait_running("chatty")
    getattr(agent, end)()
    (tmp_path / "go").touch()
    wait_for((tmp_path / "written").exists)
    cluster.start(agent)
    wait_for(lambda: set(names(helpers(agent))) == {"sh"})
    (tmp_path / "enough").touch()
    wait_for(lambda: cluster.allocations("chatty", "complete"))
    *numbers, _, last = logs(cluster, alloc).split()
    assert list(map(int, numbers)) == list(range(1, int(last) + 1))


@pytest.mark.parametrize("damage", ["garbled", "deleted"])
def test_with_damaged_state_it_is_the_same_node_and_adopts_its_tasks(
    cluster, agent, docker_engine, busybox, damage
):
    cluster.submit(shell_job("boxed", image=busybox))
    cluster.submit(shell_job("bare", "echo once; exec sleep 999"))
    (boxed,), (bare,) = cluster.wait_running("boxed"), cluster.wait_running("bare")
    wait_for(lambda: logs(cluster, bare) == "once\n")

    def seen():
        allocations = {a["ID"]: a["ClientStatus"] for a in cluster.api.get("/v1/allocations")}
        return allocations, cluster.containers(docker_engine, stopped=True), cluster.task_pids()

    before = seen()
    agent.kill()
    if damage == "deleted":
        shutil.rmtree(agent.data_dir / "client")
    for path in (agent.data_dir / "client").rglob("*"):
        if path.is_file():
            path.write_bytes(b"\xc1junk")
    cluster.start(agent)
    wait_for(lambda: logs(cluster, bare) == "once\n" and logs(cluster, boxed) == "")
    holds_for(lambda: seen() == before, 1)
    assert [node["ID"] for node in cluster.api.get("/v1/nodes")] == [bare["NodeID"]]


def test_a_task_that_vanished_fails_and_the_rest_are_adopted(
    cluster, agent, docker_engine, busybox
):
    cluster.submit(shell_job("gone", image=busybox, group=ONCE))
    (gone,) = cluster.wait_running("gone")
    (container,) = cluster.containers(docker_engine)
    cluster.submit(shell_job("kept"))
    (kept,) = cluster.wait_running("kept")
    pids = cluster.task_pids()
    agent.kill()
    docker_engine.api.remove_container(container, force=True)
    cluster.start(agent)
    wait_for(lambda: cluster.allocations("gone", "failed"))
    assert events(cluster, gone, "Failed Restoring Task")
    assert (cluster.task_pids(), task_state(cluster, kept)["State"]) == (pids, "running")


def test_a_hung_docker_engine_blocks_no_join_and_stops_no_container(
    cluster, agent, docker_engine, busybox
):
    cluster.submit(shell_job("boxed", image=busybox, type="system"))
    (alloc,), containers = cluster.wait_running("boxed"), cluster.containers(docker_engine)
    path = cluster.directory / "mute"
    agent.configure(f'plugin "docker" {{\n config {{ endpoint = "unix://{path}" }}\n}}', "mute")
    agent.kill()
    shutil.rmtree(agent.data_dir / "client/allocations")  # so that only the engine could tell
    with socket.create_server(str(path), family=socket.AF_UNIX):
        agent.start()
        wait_for(lambda: agent.api.get("/v1/agent/health"))
        assert not cluster.node(agent)["Drivers"]["docker"]["Healthy"]
        holds_for(lambda: cluster.allocations("boxed", "running"), 1)
        assert agent.stop() == 0
    agent.configure("", "mute")
    cluster.start(agent)
    assert [one["ID"] for one in cluster.wait_running("boxed")] == [alloc["ID"]]
    assert cluster.containers(docker_engine) == containers


def test_after_a_reboot_tasks_start_again_in_place(cluster, agent):
    cluster.submit(shell_job("web", "echo up; exec sleep 999", group=SOON_AGAIN))
    (alloc,) = cluster.wait_running("web")
    wait_for(lambda: logs(cluster, alloc) == "up\n")
    (pid,) = cluster.task_pids()
    agent.pause()
    for process in (*helpers(agent), psutil.Process(pid)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    agent.kill()
    cluster.start(agent)
    wait_for(lambda: logs(cluster, alloc) == "up\nup\n")
    exits = wait_for(lambda: events(cluster, alloc, "Terminated"))  # logs come before the report
    assert "exit code is unknown" in exits[0]["DisplayMessage"]


def test_ended_allocations_are_pruned_while_it_runs(cluster, agent):
    cluster.submit(shell_job("lasting"))
    (lasting,) = cluster.wait_running("lasting")
    cluster.submit(shell_job("brief", "echo done", type="batch", count=8))
    wait_for(lambda: len(cluster.allocations("brief", "complete")) == 8)

    def kept():
        return {path.name for path in agent.data_dir.glob("alloc/[!.]*")}

    wait_for(lambda: len(kept()) == 3)
    pruned = next(alloc for alloc in cluster.allocations("brief") if alloc["ID"] not in kept())
    assert cluster.api.request("GET", f"/v1/client/fs/ls/{pruned['ID']}").status == 404

    (agent.data_dir / "alloc" / pruned["ID"]).mkdir()  # as a crash in mid-deletion would leave it
    cluster.api.put("/v1/client/gc", node_id=agent.node_id)
    wait_for(lambda: kept() == {lasting["ID"]})
    wait_for(lambda: len(files(agent)) == 3)  # its directory, its run and its record
    assert alloc_dir(cluster, lasting).exists()
    assert len(cluster.allocations("brief")) == 8
