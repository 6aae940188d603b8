"""An agent that cannot make cgroups."""

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.leftovers import names, task_processes

UNUSABLE = "cgroup.procs/tasks"  # below a file


def test_raw_exec_runs_without_limits_and_says_so_unless_the_config_names_a_parent(cluster):
    server = cluster.add_server(client=True, start=False)
    server.env["TRIMTAB_CGROUP_PARENT"] = UNUSABLE
    cluster.start(server)
    drivers = cluster.node(server)["Drivers"]
    assert "tasks have no limits" in drivers["raw_exec"]["HealthDescription"]
    assert "tasks have no limits" in server.log
    assert not drivers["exec"]["Healthy"]
    assert "needs cgroups" in drivers["exec"]["HealthDescription"]

    cluster.submit(shell_job("plain", "setsid sleep 3600 & exec sleep 3600"))
    (alloc,) = cluster.wait_running("plain")
    wait_for(lambda: names(task_processes(server.directory)) == ["sleep", "sleep"])
    used = cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["ResourceUsage"]
    assert used["MemoryStats"]["Usage"] > 0

    server.configure(f'client {{ cgroup_parent = "{UNUSABLE}" }}')
    cluster.restart(server)
    wait_for(lambda: not cluster.node(server)["Drivers"]["raw_exec"]["Healthy"])
    cluster.api.delete("/v1/job/plain")
    wait_for(lambda: not task_processes(server.directory))
