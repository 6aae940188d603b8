"""Measured use, from real tasks to `top`, `recommend` and a move off a hot node."""

import re

import pytest

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.terminal import job, on_a_terminal, read

SPIN = "while :; do :; done"


@pytest.fixture(scope="module")
def real(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    return module_cluster


def measured(cluster, name):
    (row,) = [row for row in read(cluster, "top") if row["JobID"] == name]
    return row["CPU"] and row


def test_containers_and_processes_are_measured_and_shown(real, busybox):
    limited = "cpu_hard_limit = true"
    real.submit(shell_job("container", SPIN, image=busybox, cpu=100, config=limited))
    real.submit(shell_job("process", SPIN))
    (alloc,) = real.wait_running("container")
    assert 10 < wait_for(lambda: measured(real, "process"))["CPU"] <= 4000
    real.api.delete("/v1/job/process")
    wait_for(lambda: 50 < (measured(real, "container") or {"CPU": 0})["CPU"] < 150)
    assert re.search(r"container +main +1 +\d+/100 +█+░* +\d+% +\d+/32", real.cli("top").stdout)
    assert re.search(r"agent-1 +dc1 +[█░]+ +\d+% +\d%", real.cli("top", "-nodes").stdout)
    with on_a_terminal(real, "top") as (process, _, shows):
        shows("container")
        assert process.poll() is None

    routes = ("job/container", f"allocation/{alloc['ID']}", f"node/{alloc['NodeID']}")
    for route in routes:
        history = wait_for(lambda r=route: latest(real.api.get(f"/v1/{r}/use")))
        assert len(history["CPU"]) == 288
        assert history["CPU"][0] is None
    (task,) = read(real, "recommend", "container")["Tasks"]
    assert task["Evidence"]["Throttled"] > 0
    assert "too little history: 0 of 24 hours" in real.cli("recommend").stdout


def latest(reply):
    history = reply.get("Groups", {}).get("main", reply)
    return history["CPU"][-1] is not None and history


@pytest.mark.parametrize(
    ("name", "script"), [("killed", "exec tail /dev/zero"), ("child", "tail /dev/zero; sleep 999")]
)
def test_an_oom_kill_is_counted_once_and_more_memory_is_advised(real, busybox, name, script):
    once = NO_RESTART + "reschedule {\n attempts = 0\n unlimited = false\n}"
    real.submit(shell_job(name, f"sleep 2; {script}", image=busybox, group=once))
    wait_for(lambda: read(real, "recommend", name)["Tasks"][0]["Changes"])
    shown = real.cli("recommend", name).stdout
    assert "- memory = 32\n+ memory = 48  # it ran out of memory at a limit of 32 MB" in shown
    assert read(real, "recommend", name)["Tasks"][0]["OOMKills"] == 1


def test_samples_follow_a_heartbeat_interval_that_has_become_shorter(cluster):
    server = cluster.add_server('server { min_heartbeat_ttl = "1h" }')
    cluster.add_agent()
    cluster.submit(shell_job("first", "exec sleep 999"))
    (alloc,) = cluster.wait_running("first")
    cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")  # now the next is an hour away
    server.configure("")
    cluster.restart(server)
    cluster.submit(shell_job("second", "exec sleep 999"))
    wait_for(lambda: [row["Measured"] for row in read(cluster, "top")] == [1, 1])


def test_replayed_use_makes_a_node_hot_and_work_leaves_it(cluster, tmp_path):
    use = tmp_path / "use.csv"
    use.write_text("job,cpu_percent,memory_percent\nbusy,900,50\nquiet,10,50\n")
    cluster.add_server(
        'server {\n rebalance {\n hot = 0.8\n hot_for = "1s"\n enabled = false\n}\n}'
    )
    flags = f"-use={use}", "-cpu=1000"
    cluster.simulate(1, *flags)
    cluster.submit(job("busy", count=2, cpu=50))
    cluster.wait_running("busy", 2)
    wait_for(lambda: read(cluster, "top", "-nodes")[0]["Hot"])
    assert "uses 450 of its 50 MHz" in cluster.cli("why", "busy").stdout
    assert (
        "trimtab_nodes_hot 1" in cluster.api.request("GET", "/v1/metrics", format="prometheus").text
    )
    cluster.simulate(1, *flags)
    wait_for(lambda: "hot: its node is hot" in cluster.cli("rebalance", "-dry-run").stdout)
    assert re.search(r"\(hot\).* 90% → 45%", cluster.cli("rebalance").stdout)
    wait_for(lambda: [node["CPU"] for node in read(cluster, "top", "-nodes")] == [450, 450])

    use.write_text("job,cpu_percent,memory_percent\nbusy,1,1\nbusy,nan,1\n")
    assert "line 3: cpu_percent must be" in cluster.cli("simulate", *flags, code=1).stderr
