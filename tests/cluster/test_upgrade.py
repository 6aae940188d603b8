"""An upgrade from the last release, in the manual's order: the server, and then the agent."""

import shutil
import subprocess

import pytest

from tests.support import fetch, holds_for, wait_for
from tests.support.daemon import TRIMTAB
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.release import release_program, release_source
from tests.support.tasks import alloc_dir, logs, task_state

GROUP = """
ephemeral_disk {{ sticky = true }}
update {{ min_healthy_time = "100ms" }}
service {{
  name     = "{name}"
  provider = "nomad"
  port     = "http"
  check {{
    type     = "tcp"
    interval = "1s"
    timeout  = "5s"
  }}
}}
"""
# A change to the first would restart the task.
TEMPLATES = """
template {{
  destination = "local/peers"
  data        = "{{{{ range nomadService `peer` }}}}{{{{ .Port }}}}{{{{ end }}}}"
  splay       = "0s"
}}
template {{
  destination = "local/index.html"
  data        = "{{{{ with nomadVar `nomad/jobs` }}}}{{{{ .word }}}}{{{{ end }}}}"
  change_mode = "noop"
}}
env {{ VERSION = "{version}" }}
"""
SCRIPT = (
    'echo "$NOMAD_ALLOC_ID" >> "$NOMAD_ALLOC_DIR/data/starts"; '
    'while sleep 0.2; do cat "$NOMAD_TASK_DIR/index.html"; echo; done & '
    'exec {busybox} httpd -f -h "$NOMAD_TASK_DIR" -p "{address}$NOMAD_PORT_http"'
)
# A restart on a busy machine must not count as an outage.
LONG_GRACE = 'server { heartbeat_grace = "120s" }\n'


def job(name, image=None, version=1):
    script = SCRIPT.format(
        busybox="" if image else shutil.which("busybox"), address="" if image else "127.0.0.1:"
    )
    return shell_job(
        name,
        script,
        image=image,
        config='ports = ["http"]' if image else "",
        group=HTTP_PORT + GROUP.format(name=name),
        task=TEMPLATES.format(version=version),
    )


PEER = shell_job(
    "peer", group=HTTP_PORT + 'service {\n name = "peer"\n provider = "nomad"\n port = "http"\n }\n'
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    source = release_source(tmp_path_factory.mktemp("release"))
    program = release_program(source)
    where = (*program[:-2], "-c", "import trimtab_agent; print(trimtab_agent.__file__)")
    assert subprocess.check_output(where, text=True).startswith(str(source))
    return program


def upgrade(cluster, daemon):
    assert daemon.stop() == 0
    daemon.program = TRIMTAB
    cluster.start(daemon)


def set_word(cluster, word):
    cluster.api.put("/v1/var/nomad/jobs", {"Items": {"word": word}})


def starts(cluster, alloc):
    """The allocation of each start that has used this disk."""
    return (alloc_dir(cluster, alloc) / "alloc/data/starts").read_text().split()


def deploy(cluster, hcl, name):
    cluster.submit(hcl)
    version = cluster.api.get(f"/v1/job/{name}")["Version"]

    def is_deployed():
        deployment = cluster.api.get(f"/v1/job/{name}/deployment") or {}
        assert (deployment["JobVersion"], deployment["Status"]) == (version, "successful")
        return True

    wait_for(is_deployed, f"version {version} of {name}")
    return cluster.wait_running(name)[0]


def assert_served(cluster, allocs, word):
    """The templates, the ports, the logs and the catalogue all follow a new value."""
    set_word(cluster, word)
    for alloc in allocs:
        address, service = cluster.address(alloc), f"/v1/service/{alloc['JobID']}"
        wait_for(lambda address=address: fetch(address) == word)
        wait_for(lambda alloc=alloc: word in logs(cluster, alloc))
        wait_for(lambda s=service, a=alloc: [i["AllocID"] for i in cluster.api.get(s)] == [a["ID"]])


def update(cluster, alloc, image=None):
    """Deploy a second version, which must take over the disk."""
    name = alloc["JobID"]
    later = deploy(cluster, job(name, image, version=2), name)
    assert starts(cluster, later) == [alloc["ID"], later["ID"]]
    return later


def test_tasks_keep_running_through_the_upgrade_of_the_server_and_then_of_their_agent(
    cluster, release, docker_engine, busybox
):
    cluster.program = release
    server, agent = cluster.add_server(LONG_GRACE), cluster.add_agent()
    images = {"plain": None, "container": busybox}
    set_word(cluster, "released")
    cluster.submit(PEER)
    wait_for(lambda: cluster.api.get("/v1/service/peer"))
    allocs = [deploy(cluster, job(name, image), name) for name, image in images.items()]
    changing = deploy(cluster, job("changing"), "changing")
    assert_served(cluster, allocs, "released")

    def running():
        """What a replacement or a restart would change."""
        return (
            {(a["ID"], a["DesiredStatus"]) for name in images for a in cluster.allocations(name)},
            [(starts(cluster, a), task_state(cluster, a)["StartedAt"]) for a in allocs],
            cluster.containers(docker_engine),
        )

    def assert_kept(word):
        assert_served(cluster, allocs, word)
        for name, image in images.items():  # the same files, read by the new parser
            cluster.submit(job(name, image))
        holds_for(lambda: running() == before, 2)

    before = running()
    upgrade(cluster, server)
    wait_for(lambda: agent.log.count("joined the server") >= 2)
    assert_kept("new-server")

    def claimed():
        return {(c["JobID"], c["AllocID"]) for c in cluster.api.get("/v1/volumes/claims")}

    wait_for(lambda: claimed() == {(a["JobID"], a["ID"]) for a in [*allocs, changing]})

    changed = update(cluster, changing)  # the old agent also takes new work
    upgrade(cluster, agent)
    assert_kept("new-agent")
    assert_served(cluster, [changed], "adopted")
    assert starts(cluster, changed) == [changing["ID"], changed["ID"]]

    for alloc in allocs:
        update(cluster, alloc, images[alloc["JobID"]])
    assert "Traceback" not in server.log + agent.log


@pytest.mark.soak
def test_an_older_database_stops_no_task_of_a_released_agent_that_has_restarted(cluster, release):
    server = cluster.add_server(LONG_GRACE)
    cluster.program = release
    agent = cluster.add_agent()
    server.kill()
    copy = shutil.copytree(server.data_dir, cluster.directory / "copy")
    cluster.start(server)
    cluster.submit(shell_job("later"))
    cluster.wait_running("later")
    pids = cluster.task_pids()
    agent.kill()
    server.kill()
    shutil.rmtree(server.data_dir)
    copy.rename(server.data_dir)
    cluster.start(server, agent)
    wait_for(lambda: cluster.node(agent)["Orphans"])
    holds_for(lambda: cluster.task_pids() == pids, 2)
