"""`drain_on_shutdown`."""

import signal

import pytest

from tests.support.cluster import NO_REBALANCE
from tests.support.scale_in import node_names, requests_to, start_service, start_slow_exit
from tests.support.waiting import wait_for

LEAVES = 'leave_on_terminate = true\nclient {\n drain_on_shutdown { deadline = "5m" }\n }'


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agents(2, LEAVES)
    return module_cluster


def test_the_agent_heartbeats_until_its_drain_ends_and_takes_work_again_after(cluster):
    stays, agent = cluster.agents
    cluster.api.post("/v1/client/metadata", {"Meta": {"rack": "r1"}}, node_id=agent.node_id)
    # The delay is longer than the server waits for a heartbeat.
    start_service(cluster, "web", agent, delay="6s")
    with requests_to(cluster, "web", delay=6), cluster.quick_liveness():
        assert agent.stop() == 0
    assert [alloc["ClientStatus"] for alloc in cluster.allocations("web")] == [
        "complete",
        "running",
    ]
    assert not cluster.task_pids(agent)
    assert node_names(cluster) == {stays.name}
    assert cluster.api.request("GET", f"/v1/node/{agent.node_id}").status == 404
    assert f"{agent.name} missed its heartbeats" not in cluster.server.log

    cluster.start(agent)
    node = cluster.node(agent)
    assert (node["SchedulingEligibility"], node["Meta"]["rack"]) == ("eligible", "r1")


def test_a_node_that_an_operator_made_ineligible_stays_so(cluster):
    agent = cluster.agents[1]
    path = f"/v1/node/{agent.node_id}/eligibility"
    cluster.api.put(path, {"Eligibility": "ineligible"})
    assert agent.stop() == 0
    cluster.start(agent)
    assert cluster.node(agent)["SchedulingEligibility"] == "ineligible"
    cluster.api.put(path, {"Eligibility": "eligible"})


def test_a_cancelled_drain_lets_the_agent_exit_and_the_tasks_stay(cluster):
    agent = cluster.agents[1]
    exited = start_slow_exit(cluster, "rooted", agent, type="service")
    agent.process.send_signal(signal.SIGTERM)
    wait_for(lambda: cluster.node(agent)["Drain"])
    cluster.api.put(f"/v1/node/{agent.node_id}/drain", {"MarkEligible": True})
    assert agent.process.wait(60) == 0
    assert cluster.task_pids(agent)
    assert not exited.read_text()
