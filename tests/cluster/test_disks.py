"""Ephemeral disks that pass from an allocation to the one that replaces it."""

import pytest

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.tasks import logs

# Its last words are written as it stops, so a disk that is taken too early lacks them.
DIARY = """
    cat ../alloc/data/diary local/diary 2>/dev/null
    trap 'sleep 0.3; echo $VERSION | tee -a ../alloc/data/diary >> local/diary; exit' INT
    echo ready; while :; do sleep 0.05; done
"""


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server("server {\n rebalance { enabled = false }\n}")
    # Whatever is not spared is deleted at once.
    module_cluster.add_agents(2, 'client {\n gc_interval = "20ms"\n gc_max_allocs = 0\n}')
    return module_cluster


def submit(cluster, job, version, disk, node=""):
    where = f'constraint {{\n attribute = "${{node.unique.name}}"\n value = "{node}"\n }}'
    group = f"ephemeral_disk {{\n {disk}\n }}\n update {{ max_parallel = 0 }}\n"
    env = f'env {{ VERSION = "{version}" }}'
    cluster.submit(shell_job(job, DIARY, group=group + (node and where), task=env))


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


def test_an_ordinary_disk_starts_empty(cluster):
    run(cluster, "plain", "one", "", "agent-1")
    assert run(cluster, "plain", "two", "", "agent-1")[1] == []
