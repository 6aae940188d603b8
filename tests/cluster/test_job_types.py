"""Each type of job from submit to completion, on two nodes."""

import pytest

from tests.support import NO_REBALANCE, holds_for, wait_for
from tests.support.jobs import NO_RESTART, shell_job


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agents(2)
    return module_cluster


def statuses(cluster, job):
    return [alloc["ClientStatus"] for alloc in cluster.allocations(job)]


def test_a_batch_job_runs_each_index_once(cluster, tmp_path):
    cluster.submit(
        shell_job("once", f"echo $NOMAD_ALLOC_INDEX >> {tmp_path}/ran", type="batch", count=3)
    )
    wait_for(lambda: cluster.api.get("/v1/job/once")["Status"] == "dead")
    assert statuses(cluster, "once") == ["complete"] * 3
    cluster.restart(cluster.server, *cluster.agents)
    holds_for(lambda: statuses(cluster, "once") == ["complete"] * 3, 2)
    assert sorted((tmp_path / "ran").read_text().split()) == ["0", "1", "2"]


def test_a_sysbatch_job_runs_once_on_each_node(cluster):
    cluster.submit(shell_job("sweep", "true", type="sysbatch"))
    wait_for(lambda: statuses(cluster, "sweep") == ["complete"] * 2)
    holds_for(lambda: statuses(cluster, "sweep") == ["complete"] * 2, 1)
    assert {a["NodeName"] for a in cluster.allocations("sweep")} == {"agent-1", "agent-2"}


def test_a_failed_allocation_is_rescheduled_on_another_node_until_its_attempts_run_out(cluster):
    policy = """
    reschedule {
      attempts       = 1
      interval       = "1h"
      unlimited      = false
      delay          = "5s"
      delay_function = "constant"
    }"""
    cluster.submit(shell_job("doomed", "exit 3", type="batch", group=NO_RESTART + policy))
    wait_for(lambda: statuses(cluster, "doomed") == ["failed"] * 2)
    wait_for(lambda: cluster.api.get("/v1/job/doomed")["Status"] == "dead")
    first, second = cluster.allocations("doomed")
    assert first["NodeID"] != second["NodeID"]
    assert second["CreateTime"] - first["CreateTime"] >= 5e9
    assert cluster.api.get(f"/v1/allocation/{second['ID']}")["PreviousAllocation"] == first["ID"]


def test_alloc_stop_puts_the_replacement_on_another_node(cluster):
    cluster.submit(shell_job("restless", group="update { max_parallel = 0 }"))
    (old,) = cluster.wait_running("restless")
    cluster.cli("alloc", "stop", old["ID"][:8])
    (new,) = cluster.wait_running("restless")
    assert new["Name"] == old["Name"]
    assert new["NodeID"] != old["NodeID"]
    assert not cluster.task_pids(cluster.agent_of(old))
    cluster.cli("job", "stop", "restless")


def test_a_service_is_scaled_updated_and_purged(cluster):
    quick = 'update { min_healthy_time = "100ms" }'

    def run(version, count):
        hcl = shell_job("app", f"echo {version}; exec sleep 3600", count=count, group=quick)
        cluster.cli("job", "run", cluster.job_file(hcl))
        return cluster.wait_running("app", count)

    (first,) = run("one", 1)
    cluster.cli("job", "scale", "app", "3")
    assert cluster.wait_running("app", 3)[0]["ID"] == first["ID"]
    updated = run("two", 2)
    assert sorted(alloc["Name"] for alloc in updated) == ["app.main[0]", "app.main[1]"]
    wait_for(lambda: all(cluster.cli("alloc", "logs", a["ID"]).stdout == "two\n" for a in updated))
    cluster.cli("job", "stop", "-purge", "app")
    assert cluster.api.request("GET", "/v1/job/app").status == 404
    wait_for(lambda: not cluster.task_pids())
