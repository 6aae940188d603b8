"""Settings from the file and from the API, over restarts and SIGHUP."""

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import NO_RESTART, shell_job

ROUTE = "/v1/operator/scheduler/configuration"


def scheduler(setting):
    return f"server {{\n default_scheduler_config {{ {setting} }}\n}}"


def settings(cluster):
    found = cluster.api.get(ROUTE)["SchedulerConfig"]
    names = ("SchedulerAlgorithm", "MemoryOversubscriptionEnabled", "RejectJobRegistration")
    return {name: found[name] for name in names} | found["PreemptionConfig"]


def nodes_used(cluster, name):
    """The nodes that two jobs use. One job would be spread out under either algorithm."""
    jobs = (f"{name}-1", f"{name}-2")
    for job in jobs:
        cluster.submit(shell_job(job))
    return len({cluster.wait_running(job)[0]["NodeID"] for job in jobs})


def test_an_algorithm_changed_in_the_file_applies_after_a_restart(cluster):
    server = cluster.add_server(scheduler('scheduler_algorithm = "spread"'))
    cluster.add_agents(2)
    assert nodes_used(cluster, "before") == 2

    server.configure(scheduler('scheduler_algorithm = "binpack"') + "\n" + NO_REBALANCE)
    assert server.stop() == 0
    cluster.start(server)
    assert settings(cluster)["SchedulerAlgorithm"] == "binpack"
    assert nodes_used(cluster, "after") == 1
    assert len(cluster.task_pids()) == 4


def test_a_post_changes_one_key_and_holds_until_the_file_changes_that_key(cluster):
    server = cluster.add_server(scheduler("memory_oversubscription_enabled = true"))
    expected = settings(cluster) | {"SchedulerAlgorithm": "binpack"}
    assert expected["MemoryOversubscriptionEnabled"]
    cluster.api.post(ROUTE, {"SchedulerAlgorithm": "binpack"})
    assert settings(cluster) == expected
    cluster.restart(server)
    assert settings(cluster) == expected

    server.configure(scheduler("memory_oversubscription_enabled = false"))
    server.reload()
    wait_for(lambda: settings(cluster) == expected | {"MemoryOversubscriptionEnabled": False})

    server.configure(scheduler('scheduler_algorithm = "spread"'))
    server.reload()
    wait_for(lambda: settings(cluster)["SchedulerAlgorithm"] == "spread")


def test_a_bad_file_on_sighup_keeps_the_old_settings(cluster):
    server = cluster.add_server(scheduler('scheduler_algorithm = "binpack"'))
    server.configure('server {\n join_token = "hunter2" oops\n}')
    server.reload()
    wait_for(lambda: "the old settings stay" in server.log)
    assert "test.hcl:" in server.log
    assert "hunter2" not in server.log
    assert settings(cluster)["SchedulerAlgorithm"] == "binpack"

    server.configure(scheduler('scheduler_algorithm = "spread"') + '\ndata_dir = "elsewhere"')
    server.reload()
    wait_for(lambda: settings(cluster)["SchedulerAlgorithm"] == "spread")
    assert "data_dir has changed, which takes effect at the next start" in server.log


def test_new_meta_on_sighup_places_the_work_that_waited_for_it(cluster):
    cluster.add_server()
    agent = cluster.add_agent()
    rack = 'constraint {\n attribute = "${meta.rack}"\n value = "r1"\n }'
    cluster.submit(shell_job("picky", job=rack))
    assert cluster.allocations("picky") == []
    agent.configure('client { meta { rack = "r1" } }')
    agent.reload()
    cluster.wait_running("picky")


def test_memory_max_is_the_hard_limit_only_with_oversubscription(cluster, docker_engine, busybox):
    cluster.add_server(client=True)
    hog = "dd if=/dev/zero of=/dev/null bs=64M count=1 && echo survived && exec sleep 3600"
    group = NO_RESTART + "reschedule {\n attempts = 0\n unlimited = false\n }"
    parts = {"image": busybox, "memory": 32, "resources": "memory_max = 128", "group": group}

    cluster.api.post(ROUTE, {"MemoryOversubscriptionEnabled": False})
    cluster.submit(shell_job("strict", hog, **parts))
    (failed,) = wait_for(lambda: cluster.allocations("strict", "failed"))
    assert any("OOM" in e["DisplayMessage"] for e in failed["TaskStates"]["main"]["Events"])

    cluster.api.post(ROUTE, {"MemoryOversubscriptionEnabled": True})
    cluster.submit(shell_job("roomy", hog, **parts))
    (alloc,) = cluster.wait_running("roomy")
    wait_for(lambda: cluster.cli("alloc", "logs", alloc["ID"]).stdout == "survived\n")
    (container,) = cluster.containers(docker_engine)
    limits = docker_engine.api.inspect_container(container)["HostConfig"]
    assert (limits["MemoryReservation"], limits["Memory"]) == (32 << 20, 128 << 20)
