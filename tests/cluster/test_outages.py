"""Nodes and servers that go away, and come back."""

import shutil
import socket

import pytest

from tests.support import NO_REBALANCE, holds_for, wait_for
from tests.support.jobs import SLOW_TO_KILL, shell_job


def ids(allocations):
    return {alloc["ID"] for alloc in allocations}


@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_a_lost_nodes_work_is_replaced_and_the_extra_stops_when_it_returns(cluster, outage):
    cluster.add_server(NO_REBALANCE)
    lost, other = cluster.add_agents(2)
    cluster.submit(shell_job("web", count=2))
    cluster.wait_running("web", 2)
    (extra,) = cluster.task_pids(lost)

    lost.kill() if outage == "killed" else lost.pause()
    with cluster.quick_liveness():
        wait_for(lambda: cluster.node(lost)["Status"] == "down")
    wait_for(lambda: len(cluster.task_pids(other)) == 2)
    replaced = cluster.wait_running("web", 2)
    assert {alloc["NodeID"] for alloc in replaced} == {other.node_id}
    assert cluster.task_pids(lost) == {extra}

    cluster.start(lost) if outage == "killed" else lost.resume()
    wait_for(lambda: cluster.node(lost)["Status"] == "ready")
    wait_for(lambda: not cluster.task_pids(lost))
    assert ids(cluster.wait_running("web", 2)) == ids(replaced)
    assert len(cluster.api.get("/v1/nodes")) == 2


def test_a_server_that_was_down_for_longer_than_the_grace_period_moves_nothing(cluster):
    server = cluster.add_server()
    cluster.add_agent()
    cluster.submit(shell_job("web"))
    allocations, pids = ids(cluster.wait_running("web")), cluster.task_pids()
    with cluster.quick_liveness():
        server.pause()
        holds_for(lambda: cluster.task_pids() == pids, 5)
        server.resume()
        holds_for(lambda: ids(cluster.allocations("web", "running")) == allocations, 2)
    assert cluster.task_pids() == pids


def test_a_wiped_server_leaves_tasks_running_as_orphans_that_reserve_resources(cluster):
    server = cluster.add_server()
    agent = cluster.add_agent(memory=1000)
    cluster.submit(shell_job("old", memory=600))
    cluster.wait_running("old")
    pids = cluster.task_pids()

    server.kill()
    shutil.rmtree(server.data_dir)
    cluster.start(server)
    wait_for(lambda: "old" in cluster.cli("node", "orphans").stdout)
    assert cluster.api.get("/v1/jobs") == []
    cluster.submit(shell_job("new", memory=600))
    cluster.restart(agent)
    holds_for(lambda: cluster.task_pids() == pids and not cluster.allocations("new"), 3)

    cluster.cli("node", "orphans", "-stop")
    cluster.wait_running("new")
    assert not cluster.task_pids() & pids


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_process_with_both_roles_restarts_and_keeps_its_tasks(
    cluster, docker_engine, busybox, end
):
    both = cluster.add_server(client=True)
    cluster.submit(shell_job("boxed", image=busybox, count=2))
    cluster.submit(shell_job("bare"))
    cluster.wait_running("boxed", 2)
    (bare,) = cluster.wait_running("bare")

    def seen():
        allocations = {a["ID"]: a["ClientStatus"] for a in cluster.api.get("/v1/allocations")}
        return allocations, cluster.containers(docker_engine), cluster.task_pids()

    before = seen()
    assert getattr(both, end)() in (0, None)
    cluster.start(both)
    wait_for(lambda: cluster.cli("alloc", "logs", bare["ID"]))  # The agent is linked again.
    holds_for(lambda: seen() == before, 2)


def disconnect(**settings):
    return "disconnect {\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()) + "}\n"


def test_disconnect_blocks_decide_what_a_down_node_keeps(cluster):
    cluster.add_server(NO_REBALANCE)
    paused = cluster.add_agent()
    blocks = {
        "alone": disconnect(lost_after='"1h"', replace="false"),
        "original": disconnect(lost_after='"1h"', reconcile='"keep_original"'),
        "replacement": disconnect(lost_after='"1h"', reconcile='"keep_replacement"'),
    }
    for job, block in blocks.items():
        cluster.submit(shell_job(job, group=block))
    first = {job: ids(cluster.wait_running(job)) for job in blocks}
    other = cluster.add_agent()

    paused.pause()
    with cluster.quick_liveness():
        wait_for(lambda: cluster.node(paused)["Status"] != "ready")
    wait_for(lambda: all(ids(cluster.allocations(job, "unknown")) == first[job] for job in blocks))
    wait_for(lambda: len(cluster.task_pids(other)) == 2)
    second = ids(cluster.wait_running("replacement"))
    assert ids(cluster.allocations("alone")) == first["alone"]

    paused.resume()
    wait_for(lambda: (len(cluster.task_pids(paused)), len(cluster.task_pids(other))) == (2, 1))
    assert {job: ids(cluster.wait_running(job)) for job in blocks} == first | {
        "replacement": second
    }


def test_stop_on_client_after_stops_a_task_whose_agent_is_cut_off(cluster):
    server = cluster.add_server()
    agent = cluster.add_agent()
    cluster.submit(shell_job("steady"))
    cluster.wait_running("steady")
    steady = cluster.task_pids()
    cluster.submit(shell_job("careful", group=disconnect(stop_on_client_after='"1s"')))
    cluster.wait_running("careful")
    server.kill()
    wait_for(lambda: cluster.task_pids() == steady)
    assert agent.api.request("GET", "/v1/agent/health").status == 503
    assert agent.api.request("GET", "/v1/jobs").status == 503


def test_an_allocation_that_needs_a_lost_ones_port_waits_until_that_has_exited(cluster, tmp_path):
    cluster.add_server()
    agent = cluster.add_agent()
    script = f"""trap 'sleep 1; echo ends >> {tmp_path}/order; exit' INT
        echo starts >> {tmp_path}/order; while :; do sleep 0.05; done"""
    port = f'network {{\n port "http" {{ static = {agent.dynamic_ports[0]} }}\n }}'
    cluster.submit(shell_job("web", script, group=port, task=SLOW_TO_KILL))
    cluster.wait_running("web")
    wait_for((tmp_path / "order").exists)
    agent.pause()
    with cluster.quick_liveness():
        wait_for(lambda: cluster.allocations("web", "lost"))
    cluster.submit(shell_job("web", script, group=port, task='env { VERSION = "2" }'))
    agent.resume()
    wait_for(lambda: (tmp_path / "order").read_text().split() == ["starts", "ends", "starts"])


def test_an_agent_gets_past_addresses_that_refuse_it_or_never_answer(cluster, free_ports):
    server = cluster.add_server()
    agent = cluster.add_agent(start=False)
    mute, closed = (f"127.0.0.1:{port}" for port in free_ports[:2])
    config = agent.config_dir / "0-client.hcl"
    config.write_text(config.read_text().replace(server.rpc_address, mute))
    others = f'["{closed}", "127.0.0.1:{server.http_port}", "{server.rpc_address}"]'
    agent.configure(f"client {{\n server_join {{ retry_join = {others} }}\n}}")
    with socket.create_server(("127.0.0.1", free_ports[0])):
        cluster.start(agent)
    assert f"{mute}, and will keep trying: no answer" in agent.log
    assert f"{closed}, and will keep trying: Connection refused" in agent.log
    assert "is that the rpc port" in agent.log
