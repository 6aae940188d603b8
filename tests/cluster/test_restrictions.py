"""What the config of a server or an agent forbids does not run."""

import os

import pytest

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job

ONCE = {"type": "batch", "group": NO_RESTART + "reschedule { attempts = 0 }"}
RAW_EXEC = 'plugin "raw_exec" { config { %s } }'
TEMPLATE = (
    'template {\n data = "{{ if false }}{{ sprig_upper `a` }}{{ end }}"\n destination = "a"\n }'
)


@pytest.fixture(scope="module")
def host(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    return module_cluster


def reconfigure(cluster, label, hcl):
    (agent,) = cluster.agents
    agent.configure(f'{hcl}\nclient {{ meta {{ label = "{label}" }} }}')
    agent.reload()
    wait_for(lambda: cluster.api.get(f"/v1/node/{agent.node_id}")["Meta"]["label"] == label)
    return cluster.api.get(f"/v1/node/{agent.node_id}")


def failure_of(cluster, name, **parts):
    cluster.submit(shell_job(name, "true", **ONCE, **parts))
    (failed,) = wait_for(lambda: cluster.allocations(name, "failed"))
    assert "Started" not in [event["Type"] for event in failed["TaskStates"]["main"]["Events"]]
    return " ".join(event["DisplayMessage"] for event in failed["TaskStates"]["main"]["Events"])


@pytest.mark.parametrize(
    ("key", "hcl", "task"),
    [
        ("denied_host_uids", RAW_EXEC % f'denied_host_uids = "{os.geteuid()}"', ""),
        ("denied_host_gids", RAW_EXEC % 'denied_host_gids = "7,100-200"', 'user = "4321:150"'),
        ("user.denylist", 'client { options { "user.denylist" = "root" } }', 'user = "0"'),
        ("function_denylist", 'client { template { function_denylist = ["sprig_*"] } }', TEMPLATE),
    ],
)
def test_a_denied_task_fails_before_it_starts(host, key, hcl, task):
    reconfigure(host, key, hcl)
    assert f"node's {key} denies" in failure_of(host, key, task=task)


def test_a_container_must_name_a_user_that_is_not_denied(host, busybox):
    reconfigure(host, "users", 'client { options { "user.checked_drivers" = "docker" } }')
    assert "must name its user" in failure_of(host, "unnamed", image=busybox)
    assert "denies the user" in failure_of(host, "root", image=busybox, task='user = "00:5"')
    host.submit(shell_job("unchecked", "true", **ONCE))
    wait_for(lambda: host.allocations("unchecked", "complete"))


def test_a_uid_does_not_get_a_container_past_a_denied_name(host, busybox):
    reconfigure(host, "users", 'client { options { "user.denylist" = "nobody" } }')
    assert "as a name too" in failure_of(host, "uid", image=busybox, task='user = "65534"')


@pytest.mark.parametrize("key", ["driver.denylist", "driver.allowlist"])
def test_a_denied_driver_is_not_offered(host, key):
    name = "raw_exec" if "deny" in key else "docker"
    node = reconfigure(host, key, f'client {{ options {{ "{key}" = "{name}" }} }}')
    assert not node["Drivers"]["raw_exec"]["Detected"]


def test_the_servers_limits_hold_for_submits_and_scaling(cluster):
    limits = 'job_max_priority = 70\njob_max_count = 3\njob_max_source_size = "0"'
    api = cluster.add_server(f"server {{ {limits} }}").api

    def submit(**parts):
        text = shell_job("web", **parts)
        job = api.post("/v1/jobs/parse", {"JobHCL": text})
        return api.request("PUT", "/v1/jobs", {"Job": job, "Submission": {"Source": text}})

    assert "above server.job_max_priority, 70" in submit(job="priority = 71").text
    assert "above server.job_max_count, 3" in submit(count=4).text
    assert submit(count=3, job="priority = 70").status == 200
    assert api.request("GET", "/v1/job/web/submission", version=0).status == 404
    scaled = api.request("PUT", "/v1/job/web/scale", {"Count": 4, "Target": {"Group": "main"}})
    assert (scaled.status, "job_max_count" in scaled.text) == (400, True)

    assert "memory_max" not in submit(resources="memory_max = 256").text
    api.post("/v1/operator/scheduler/configuration", {"MemoryOversubscriptionEnabled": False})
    assert "memory_max has no effect" in submit(resources="memory_max = 256").text
