"""A task's secrets are in memory, and gone when its allocation ends."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.leftovers import remove_tasks
from tests.support.tasks import logs
from tests.unit.taskfiles.origin import serving

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")

TEMPLATE = """
template {
  data        = "{{ with nomadVar \\"nomad/jobs\\" }}{{ .word }}{{ end }}"
  destination = "secrets/word"
}
"""
SOON_AGAIN = 'restart {\n attempts = 5\n delay = "10ms"\n }\n'


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    module_cluster.api.put("/v1/var/nomad/jobs", {"Items": {"word": "sesame"}})
    return module_cluster


def mounts(directory):
    every = psutil.disk_partitions(all=True)
    return [mount for mount in every if Path(mount.mountpoint).is_relative_to(directory)]


def test_secrets_are_on_a_tmpfs_until_the_allocation_ends(cluster, busybox):
    script = "stat -f -c '%T %b' /secrets; cat /word; echo; exec sleep 3600"
    last = f"""task "last" {{
      driver = "docker"
      lifecycle {{ hook = "poststop" }}
      config {{
        image   = "{busybox}"
        args    = ["cp", "/main/word", "/alloc/data/seen"]
        volumes = ["../main/secrets:/main:ro"]
      }}
    }}"""
    parts = {"config": 'volumes = ["secrets/word:/word"]', "resources": "secrets = 2"}
    cluster.submit(shell_job("app", script, image=busybox, task=TEMPLATE, group=last, **parts))
    (alloc,) = cluster.wait_running("app")
    pages = (2 << 20) // os.sysconf("SC_PAGE_SIZE")
    wait_for(lambda: logs(cluster, alloc) == f"tmpfs {pages}\nsesame\n")

    cluster.api.delete("/v1/job/app")
    wait_for(lambda: cluster.allocations("app", "complete"))
    directory = cluster.agents[0].data_dir / "alloc" / alloc["ID"]
    assert mounts(directory) == []
    holders = [p for p in directory.rglob("*") if p.is_file() and b"sesame" in p.read_bytes()]
    assert {path.name for path in holders} == {"seen", "main.stdout.0"}  # the tasks' own copies


def test_after_a_reboot_they_are_restored_and_never_touch_the_disk(cluster, tmp_path):
    (agent,) = cluster.agents
    script = "cat secrets/word secrets/key; exec sleep 3600"
    with serving(tmp_path) as origin:
        origin.pages["/key"] = b" key\n"
        artifact = f'artifact {{\n source = "{origin.url}/key"\n destination = "secrets"\n }}'
        cluster.submit(shell_job("kept", script, task=TEMPLATE + artifact, group=SOON_AGAIN))
        (alloc,) = cluster.wait_running("kept")
        wait_for(lambda: logs(cluster, alloc) == "sesame key\n")
        secrets = agent.data_dir / "alloc" / alloc["ID"] / "main/secrets"

        agent.kill()
        remove_tasks(agent.directory)  # and its mounts, as a reboot does
        assert list(secrets.iterdir()) == []
        cluster.start(agent)
        wait_for(lambda: logs(cluster, alloc) == "sesame key\n" * 2)
    assert [mount.fstype for mount in mounts(secrets)] == ["tmpfs"]


def test_an_agent_that_may_not_mount_uses_shared_memory(cluster, docker_engine, busybox, tmp_path):
    cluster.agents[0].kill()
    agent = cluster.add_agent('client { node_class = "plain" }', start=False)
    agent.program = ["setpriv", "--bounding-set=-sys_admin", *agent.program]
    cluster.start(agent)
    script = "cat /word /secrets/key; stat -f -c %T /secrets; exec sleep 3600"
    place = 'constraint {\n attribute = "${node.class}"\n value = "plain"\n }\n'
    with serving(tmp_path) as origin:
        origin.pages["/key"] = b" key "
        artifact = f'artifact {{\n source = "{origin.url}/key"\n destination = "secrets"\n }}'
        task = f"{TEMPLATE}{artifact}\nidentity {{ file = true }}"
        parts = {"task": task, "config": 'volumes = ["secrets/word:/word"]'}
        cluster.submit(shell_job("plain", script, image=busybox, group=place + SOON_AGAIN, **parts))
        (alloc,) = cluster.wait_running("plain")
        wait_for(lambda: logs(cluster, alloc) == "sesame key tmpfs\n")
        in_memory = (agent.data_dir / "alloc" / alloc["ID"] / "main/secrets").readlink()
        assert (in_memory.is_relative_to("/dev/shm"), (in_memory / "nomad_token").exists()) == (
            True,
            True,
        )

        agent.kill()  # a reboot ends the agent and the container, and empties shared memory
        for container in cluster.containers(docker_engine):
            docker_engine.api.kill(container)
        wait_for(lambda: not cluster.containers(docker_engine))
        shutil.rmtree(in_memory.parent)
        cluster.start(agent)
        wait_for(lambda: logs(cluster, alloc) == "sesame key tmpfs\n" * 2)
    cluster.api.delete("/v1/job/plain")
    wait_for(lambda: cluster.allocations("plain", "complete"))
    assert not in_memory.parent.exists()
