"""Guards that hold across a reload, a revert or an agent's absence."""

import shutil

import pytest

from tests.support import run_cli, wait_for
from tests.support.jobs import shell_job
from tests.support.postgres import add_server_on
from tests.support.tasks import logs


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_check_notices_a_lost_acl_block_beside_the_running_server(cluster, request, store):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else ""
    server = add_server_on(cluster, url, start=False)

    def check(acl, code):
        server.configure(acl, "acl")
        return run_cli(*server.args, "-check", env=server.env, code=code).stderr

    check("", 0)
    server.configure("acl { enabled = true }", "acl")
    cluster.start(server)
    server.api.post("/v1/acl/bootstrap")
    assert "but acl.enabled is not set" in check("", 1)
    check("acl { enabled = false }", 0)


def test_a_revert_is_held_to_the_servers_limits(cluster):
    server = cluster.add_server()
    for parts in ({"job": "priority = 71"}, {"count": 4}, {"count": 3}, {"count": 2}):
        cluster.submit(shell_job("web", **parts))
    server.configure("server {\n job_max_priority = 70\n job_max_count = 3\n }")
    cluster.restart(server)

    def revert(version):
        body = {"JobID": "web", "JobVersion": version}
        return cluster.api.request("PUT", "/v1/job/web/revert", body)

    for version, key in enumerate(("job_max_priority", "job_max_count")):
        refused = revert(version)
        assert (refused.status, key in refused.text) == (400, True)
    assert cluster.api.get("/v1/job/web")["Version"] == 3
    assert revert(2).status == 200


def test_each_deny_list_keeps_variables_from_a_task(cluster):
    cluster.add_server()
    agent = cluster.add_agent(
        'client { options {\n "env.denylist" = "T_A,T_B"\n "env.blacklist" = "T_C"\n } }\n'
        'plugin "raw_exec" { config { denied_envvars = ["T_D*"] } }',
        start=False,
    )
    agent.env |= {f"T_{name}": "1" for name in ("A", "B", "C", "DD", "E", "KEPT")}
    cluster.start(agent)
    script = "echo $(env | grep ^T_); exec sleep 3600"
    cluster.submit(shell_job("env", script, config='denied_envvars = ["T_E"]'))
    (alloc,) = cluster.wait_running("env")
    assert wait_for(lambda: logs(cluster, alloc)) == "T_KEPT=1\n"


@pytest.mark.parametrize(
    ("agent_down", "message"), [(False, "stdout cannot be written"), (True, "agent was down")]
)
def test_dropped_output_of_a_raw_exec_task_gets_an_event(cluster, agent_down, message):
    cluster.add_server()
    agent = cluster.add_agent()
    # More than a log file and the pipe hold, so the log has been rotated when `done` appears.
    script = "until [ -e go ]; do sleep 0.05; done; head -c 2000000 /dev/zero; >done; sleep 3600"
    cluster.submit(shell_job("loud", script, task="logs { max_file_size = 1 }"))
    (alloc,) = cluster.wait_running("loud")
    directory = agent.data_dir / "alloc" / alloc["ID"]
    if agent_down:
        agent.kill()
    obstacle = directory / "alloc/logs/main.stdout.1"
    obstacle.mkdir()
    (directory / "main/go").touch()
    wait_for((directory / "main/done").exists)
    if agent_down:
        shutil.rmtree(obstacle)
        cluster.start(agent)

    def drops():
        events = cluster.allocations("loud")[0]["TaskStates"]["main"]["Events"]
        return [event["DisplayMessage"] for event in events if event["Type"] == "Logs Dropped"]

    (said,) = wait_for(drops)
    assert message in said


def test_a_dispatch_is_held_to_the_servers_highest_priority(cluster):
    cluster.add_server("server {\n job_max_priority = 70\n }")
    cluster.submit(shell_job("report", type="batch", job="parameterized {}"))
    refused = cluster.api.request("PUT", "/v1/job/report/dispatch", {"Priority": 71})
    assert (refused.status, refused.text.strip()) == (400, "a priority is 1 to 70, not 71")
