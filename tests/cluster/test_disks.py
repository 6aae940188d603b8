"""Ephemeral disks that pass from an allocation to the one that replaces it."""

import pytest

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import SLOW_TO_KILL, shell_job
from tests.support.tasks import alloc_dir, events, logs

# Its last words are written as it stops, so a disk that is taken too early lacks them.
DIARY = """
    cat ../alloc/data/diary local/diary 2>/dev/null
    trap 'sleep 0.3; echo $VERSION | tee -a ../alloc/data/diary >> local/diary; exit' INT
    echo ready; while :; do sleep 0.05; done
"""


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    # Any directory that is not kept for a replacement is deleted at once.
    module_cluster.add_agents(2, 'client {\n gc_interval = "20ms"\n gc_max_allocs = 0\n}')
    return module_cluster


def submit(cluster, job, version, disk, node="", more=""):
    where = f'constraint {{\n attribute = "${{node.unique.name}}"\n value = "{node}"\n }}'
    group = f"ephemeral_disk {{\n {disk}\n }}\n update {{ max_parallel = 0 }}\n{more}\n"
    env = f'env {{ VERSION = "{version}" }}'
    cluster.submit(shell_job(job, DIARY, group=group + (node and where), task=SLOW_TO_KILL + env))


def inherited(cluster, job):
    (alloc,) = cluster.wait_running(job)
    wait_for(lambda: "ready" in logs(cluster, alloc))
    return alloc, logs(cluster, alloc).split()[:-1]


def run(cluster, job, *settings):
    submit(cluster, job, *settings)
    return inherited(cluster, job)


def test_a_sticky_disk_stays_on_its_node_through_an_update(cluster):
    old, _ = run(cluster, "sticky", "one", "sticky = true")
    new, found = run(cluster, "sticky", "two", "sticky = true")
    assert (new["NodeID"], found) == (old["NodeID"], ["one", "one"])
    assert new["ID"] != old["ID"]


def test_a_migrating_disk_follows_to_another_node(cluster):
    disk = "sticky = true\n migrate = true"
    run(cluster, "nomadic", "one", disk, "agent-1")
    new, found = run(cluster, "nomadic", "two", disk, "agent-2")
    assert (new["NodeName"], found) == ("agent-2", ["one", "one"])


def test_a_migration_outlasts_a_restart_of_the_server(cluster):
    disk = "sticky = true\n migrate = true"
    old, _ = run(cluster, "patient", "one", disk, "agent-1")
    source, destination = cluster.agents
    destination.pause()
    submit(cluster, "patient", "two", disk, "agent-2")
    wait_for(lambda: cluster.allocations("patient", "complete"))
    source.pause()
    destination.resume()
    wait_for(lambda: f"Fetching the disk of allocation {old['ID'][:8]}" in destination.log)
    cluster.server.kill()
    source.resume()
    cluster.start(cluster.server)
    assert inherited(cluster, "patient")[1] == ["one", "one"]


def move_and_kill_old_agent(cluster, job, more=""):
    """Move a job, and kill the agent that holds its disk before the disk is fetched."""
    run(cluster, job, "one", "migrate = true", "agent-1", more)
    source, destination = cluster.agents
    destination.pause()
    submit(cluster, job, "two", "migrate = true", "agent-2", more)
    wait_for(lambda: cluster.allocations(job, "complete"))
    source.kill()
    destination.resume()


def wait_for_note(cluster, job, version, text):
    def noted():
        alloc = cluster.allocations(job)[-1]
        return alloc["JobVersion"] == version and text in str(events(cluster, alloc, "Task Setup"))

    wait_for(noted)


def test_a_migration_waits_for_the_old_node_even_through_another_update(cluster):
    move_and_kill_old_agent(cluster, "stranded")
    waiting = "Waiting for the disk: the agent of agent-1 is not connected"
    wait_for_note(cluster, "stranded", 1, waiting)
    submit(cluster, "stranded", "three", "migrate = true", "agent-2")
    wait_for_note(cluster, "stranded", 2, waiting)
    cluster.start(cluster.agents[0])
    assert inherited(cluster, "stranded")[1] == ["one", "one"]


def test_a_migration_stops_waiting_for_a_lost_node_only_if_there_is_no_claim(cluster):
    no_claim = 'meta { trimtab_move = "stop_first" }\n disconnect { lost_after = "1s" }'
    move_and_kill_old_agent(cluster, "bereft", no_claim)
    assert inherited(cluster, "bereft")[1] == []
    wait_for_note(cluster, "bereft", 1, "the node that holds it has been given up")
    cluster.start(cluster.agents[0])


def test_a_claimed_disk_whose_files_are_missing_is_waited_for(cluster):
    old, _ = run(cluster, "missing", "one", "sticky = true")
    cluster.api.delete("/v1/job/missing")
    wait_for(lambda: cluster.allocations("missing", "complete"))
    directory = alloc_dir(cluster, old)
    aside = directory.rename(directory.with_name(".aside"))
    submit(cluster, "missing", "two", "sticky = true")
    wait_for_note(cluster, "missing", 2, "trimtab volume claim delete")
    aside.rename(directory)
    assert inherited(cluster, "missing")[1] == ["one", "one"]


def test_an_ordinary_disk_starts_empty(cluster):
    run(cluster, "plain", "one", "", "agent-1")
    assert run(cluster, "plain", "two", "", "agent-1")[1] == []


def test_a_drained_node_may_go_as_soon_as_its_drain_is_complete(cluster):
    for job in cluster.api.get("/v1/jobs"):  # they are tied to their nodes, and would hold it up
        cluster.api.delete(f"/v1/job/{job['ID']}")
    quick = 'migrate { min_healthy_time = "100ms" }'
    old, _ = run(cluster, "drained", "one", "migrate = true", "", quick)
    source = cluster.agent_of(old)
    cluster.cli("node", "drain", "-enable", "-yes", "-detach", source.node_id)
    wait_for(lambda: cluster.node(source)["LastDrain"]["Status"] == "complete")
    source.kill()
    assert inherited(cluster, "drained")[1] == ["one", "one"]
    cluster.start(source)
    cluster.cli("node", "eligibility", "-enable", source.node_id)


def test_a_drain_names_the_data_of_a_stopped_job_that_is_left_on_its_node(cluster):
    for job in cluster.api.get("/v1/jobs"):
        cluster.api.delete(f"/v1/job/{job['ID']}")
    alloc, _ = run(cluster, "left", "one", "sticky = true")
    cluster.api.delete("/v1/job/left")
    (claim,) = cluster.api.get("/v1/volumes/claims", job_id="left")
    said = cluster.cli("node", "drain", "-enable", "-yes", alloc["NodeID"]).stdout
    assert f"left.main[0] (ephemeral disk) is still on {claim['NodeName']}" in said
    assert f"`trimtab volume claim delete {claim['ID'][:8]}`" in said
    cluster.cli("node", "eligibility", "-enable", alloc["NodeID"])
