"""An engine that stops answering. Its containers end with it, or live on as with live-restore."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.support import fetch, wait_for
from tests.support.engine_proxy import EngineProxy
from tests.support.jobs import shell_job, web_job

SERVICE = 'service {\n name = "%s"\n provider = "nomad"\n port = "http"\n }\n'
RESTART = 'restart {\n delay = "1s"\n }\n'


@pytest.fixture
def proxy(cluster, docker_engine):
    with closing(EngineProxy(cluster.directory / "sock")) as proxy:
        hcl = f'plugin "docker" {{\n config {{ endpoint = "{proxy.endpoint}" }}\n }}'
        cluster.add_server(hcl, client=True)
        yield proxy


@pytest.fixture
def run(cluster, proxy, docker_engine):
    """Runs a job, and gives its allocation and its container."""

    def run(name, hcl):
        cluster.submit(hcl)
        (alloc,) = cluster.wait_running(name)
        container = docker_engine.containers.get(f"main.{alloc['ID']}")
        cgroup = Path(f"/proc/{container.attrs['State']['Pid']}/cgroup")
        if not cgroup.exists() or container.id not in cgroup.read_text():
            pytest.skip("needs to see the processes of containers")
        return alloc, container

    return run


def status(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["ClientStatus"]


def test_only_containers_that_live_on_count_as_running(cluster, proxy, run, busybox):
    ended, container = run("ends", web_job("ends", busybox, group=SERVICE % "ends" + RESTART))
    lives, _ = run("lives", web_job("lives", busybox, group=SERVICE % "lives"))
    script = "trap 'exit 0' TERM; sleep 600 & wait"
    batch, work = run("batch", shell_job("batch", script, image=busybox, type="batch"))
    proxy.cut()
    container.kill()
    work.stop()
    wait_for(lambda: status(cluster, ended) == status(cluster, batch) == "pending")
    assert not cluster.api.get("/v1/service/ends")
    assert (status(cluster, lives), len(cluster.api.get("/v1/service/lives"))) == ("running", 1)
    assert fetch(cluster.address(lives)) == "I am lives.main[0]\n"
    proxy.mend()
    wait_for(lambda: (status(cluster, ended), status(cluster, batch)) == ("running", "complete"))
    assert len(cluster.allocations("batch")) == 1


@pytest.mark.soak
def test_a_service_fails_if_the_engine_stays_away_over_a_restart_of_the_agent(
    cluster, proxy, run, busybox
):
    alloc, container = run("web", web_job("web", busybox))
    proxy.cut()
    cluster.restart(cluster.server)
    container.kill()
    wait_for(lambda: status(cluster, alloc) == "failed", timeout=90)
    proxy.mend()
    wait_for(lambda: not container.client.containers.list(all=True, filters={"id": container.id}))
