"""A moved service waits for dependents that are signalled, and a waiting update is named."""

import pytest

from tests.cluster.test_steady_catalogue import peers, service
from tests.cluster.test_templates import cat
from tests.support import wait_for
from tests.support.jobs import span
from tests.support.terminal import job


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agents(2)
    return module_cluster


def test_why_tells_a_waiting_update_from_a_missing_allocation(cluster):
    cluster.submit(job("grows", count=2))
    cluster.wait_running("grows", 2)
    cluster.submit(job("grows", count=2, memory=9000, update="max_parallel = 2"))
    wait_for(lambda: cluster.api.get("/v1/job/grows")["Status"] == "pending")
    headline = 'Group "main": 2 of 2 placed, 2 waiting to be updated'
    assert headline in cluster.cli("why", "grows").stdout.splitlines()
    cluster.api.request("DELETE", "/v1/job/grows")


def test_the_source_of_a_move_runs_until_its_dependent_has_been_signalled(cluster):
    cluster.submit(job("backend", group=service("backend")))
    (source,) = cluster.wait_running("backend")
    elsewhere = f"""constraint {{
      attribute = "${{node.unique.id}}"
      operator  = "!="
      value     = "{source["NodeID"]}"
    }}"""
    # The template is slow, so a source that did not wait for it would stop first.
    slow = 'change_mode = "signal"\nchange_signal = "SIGHUP"\nwait {\nmin = "2s"\nmax = "2s"\n}'
    script = "trap 'cp local/out local/loaded' HUP; touch local/up; while :; do sleep 0.2; done"
    cluster.submit(job("proxy", script, group=elsewhere, task=peers("backend", slow)))
    (proxy,) = cluster.wait_running("proxy")
    wait_for(lambda: cat(cluster, proxy, "local/up") == "")

    cluster.cli("node", "drain", "-enable", "-yes", source["NodeID"])

    source, replacement = cluster.allocations("backend")
    (proxy,) = cluster.allocations("proxy")
    task = proxy["TaskStates"]["main"]
    (signalled,) = (event["Time"] for event in task["Events"] if event["Type"] == "Signaling")
    assert span(replacement)[0] < signalled < span(source)[1] < float("inf")
    assert task["Restarts"] == 0
    port = cluster.address(replacement).rpartition(":")[2]
    wait_for(lambda: cat(cluster, proxy, "local/loaded").split() == [port])
