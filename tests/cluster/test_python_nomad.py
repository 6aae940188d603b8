"""The python-nomad library, unchanged, against a real agent."""

import nomad
import pytest

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.terminal import job


@pytest.fixture(scope="module")
def client(module_cluster):
    server = module_cluster.add_server(client=True)
    return nomad.Nomad(address=server.api.url, token="", namespace="", region="", timeout=30)


def test_a_job_from_parse_to_purge(client, module_cluster):
    web = {"Job": client.jobs.parse(job("web", "echo hello; exec sleep 600"))}
    assert not client.validate.validate_job(web).json()["ValidationErrors"]
    assert client.job.plan_job("web", web, diff=True)["Diff"]["Type"] == "Added"
    evaluation = client.jobs.register_job(web)["EvalID"]
    wait_for(lambda: client.job.get_deployment("web")["Status"] == "successful")
    client.job.register_job("web", web)

    assert "web" in client.jobs
    assert "none" not in client.job
    assert client.job.get_job("web")["Status"] == "running"
    assert client.job.get_summary("web")["Summary"]["main"]["Running"] == 1
    assert len(client.job.get_versions("web")["Versions"]) == 1
    assert client.job.evaluate_job("web")["EvalID"] in client.evaluations
    assert client.evaluation.get_evaluation(evaluation)["Status"] == "complete"
    assert [each["JobID"] for each in client.deployments.get_deployments()] == ["web"]

    alloc = client.job.get_allocations("web")[0]["ID"]
    assert [each["ID"] for each in client.allocations.get_allocations(prefix=alloc[:8])] == [alloc]
    stream = client.client.stream_logs.stream
    assert wait_for(lambda: stream(alloc, "main", "stdout", plain=True)) == "hello\n"
    assert client.client.cat.read_file(alloc, "alloc/logs/main.stdout.0") == "hello\n"
    assert "main" in client.client.allocation.read_allocation_stats(alloc)["Tasks"]
    client.client.allocation.restart_allocation(alloc)
    wait_for(lambda: client.allocation.get_allocation(alloc)["TaskStates"]["main"]["Restarts"])
    client.allocation.stop_allocation(alloc)
    assert module_cluster.wait_running("web")[0]["ID"] != alloc

    client.job.deregister_job("web", purge=True)
    assert client.system.initiate_garbage_collection()
    with pytest.raises(nomad.api.exceptions.URLNotFoundNomadException):
        client.job.get_job("web")


def test_children_and_events(client):
    hcl = shell_job("yearly", "true", type="batch", job='periodic { cron = "@yearly" }')
    index = client.jobs.register_job({"Job": client.jobs.parse(hcl)})["Index"]
    reader, stop, events = client.event.stream.get_stream(index=index + 1, topic="Job")
    reader.daemon = True
    reader.start()
    client.job.periodic_job("yearly")
    keys = (event["Key"] for _ in range(20) for event in events.get(timeout=30)["Events"])
    assert any(key.startswith("yearly/periodic-") for key in keys)
    stop.set()
    client.job.deregister_job("yearly")  # the reader notices that it should stop at its next line
    reader.join(30)


def test_variables_and_the_cluster(client):
    client.variable.create_variable("shop/db", {"Items": {"user": "shop"}})
    assert client.variable.get_variable("shop/db")["Items"] == {"user": "shop"}
    assert [each["Path"] for each in client.variables.get_variables(prefix="shop")] == ["shop/db"]
    with pytest.raises(nomad.api.exceptions.VariableConflict):
        client.variable.create_variable("shop/db", {"Items": {"user": "other"}}, cas=1)
    assert [each["Name"] for each in client.namespaces.get_namespaces()] == ["default"]
    assert client.status.leader.get_leader() in client.status.peers.get_peers()
    assert client.agent.get_members()["Members"][0]["Status"] == "alive"
    assert client.metrics.get_metrics()["Gauges"]


def test_eligibility_and_drain(client):
    (node,) = (each["ID"] for each in client.nodes.get_nodes())
    client.node.eligible_node(node, ineligible=True)
    assert client.node.get_node(node)["SchedulingEligibility"] == "ineligible"
    client.node.drain_node_with_spec(node, {"Deadline": 10**10})
    wait_for(lambda: client.node.get_node(node)["LastDrain"]["Status"] == "complete")
    client.node.drain_node_with_spec(node, None, mark_eligible=True)
    assert client.node.get_node(node)["SchedulingEligibility"] == "eligible"
