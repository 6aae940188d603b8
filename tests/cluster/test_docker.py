"""Docker tasks on a real agent: the jobs in examples/, and what an operator sees of failures."""

import base64
import re
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import Http, fetch, holds_for, wait_for
from tests.support.engine_proxy import EngineProxy
from tests.support.jobs import NO_RESTART, shell_job, web_job
from tests.support.registry import Registry
from tests.support.tasks import logs

EXAMPLES = Path(__file__).parents[2] / "examples"
AGENT = """
client {{
  host_volume "data" {{ path = "{directory}/data" }}
  host_volume "backups" {{ path = "{directory}/backups" }}
  host_network "side" {{ cidr = "127.0.0.1/32" }}
}}
plugin "docker" {{
  config {{
    endpoint    = "{endpoint}"
    infra_image = "{image}"
  }}
}}
"""


@pytest.fixture(scope="module")
def proxy(module_cluster, docker_engine):
    with closing(EngineProxy(module_cluster.directory / "sock")) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def started(module_cluster, proxy, busybox):
    directory = module_cluster.directory
    for name in ("data", "backups"):
        (directory / name).mkdir()
    (directory / "config.json").write_text("{}")
    hcl = AGENT.format(directory=directory, endpoint=proxy.endpoint, image=busybox)
    server = module_cluster.add_server(hcl, client=True, start=False)
    server.env["DOCKER_CONFIG"] = str(directory)
    module_cluster.start(server)
    return module_cluster


@pytest.fixture
def cluster(started, docker_engine):
    yield started
    for job in started.api.get("/v1/jobs"):
        started.api.delete(f"/v1/job/{job['ID']}", purge="true", no_shutdown_delay="true")
    label = {"label": f"trimtab.node={started.server.node_id}"}
    wait_for(lambda: not docker_engine.api.containers(all=True, filters=label))


@pytest.fixture
def run_example(cluster, busybox):
    def run(name, *flags):
        file = EXAMPLES / f"{name}.nomad.hcl"
        said = cluster.cli("job", "run", f"-var=image={busybox}", *flags, file)
        assert "warning" not in (said.stdout + said.stderr).lower()

    return run


def listed(cluster, service):
    return [f"{one['Address']}:{one['Port']}" for one in cluster.api.get(f"/v1/service/{service}")]


def test_the_website_example(cluster, run_example):
    for release in ("1", "2"):
        run_example("website", f"-var=release={release}", "-var=min_healthy_time=100ms")
        pages = [fetch(address) for address in listed(cluster, "website")]
        assert pages == [f"<h1>Release {release}</h1>\n<p>Served from server-1</p>\n"] * 2


def test_the_sidecar_example(cluster, run_example):
    cluster.api.put("/v1/var/nomad/jobs/wiki", {"Items": {"user": "ada", "password": "sesame"}})
    run_example("sidecar", "-detach")
    (address,) = wait_for(lambda: listed(cluster, "wiki"))
    wiki = Http(f"http://{address}")
    assert wait_for(lambda: wiki.request("GET", "/")).status == 401
    login = {"Authorization": f"Basic {base64.b64encode(b'ada:sesame').decode()}"}
    assert wiki.request("GET", "/", headers=login).text == "Welcome\n"


def test_the_backup_example(cluster, run_example):
    data, backups = cluster.directory / "data", cluster.directory / "backups"
    (data / "precious").touch()
    for day in (1, 2):
        (backups / f"data-2001010{day}-033000.tar.gz").touch()
    run_example("backup", "-var=keep=2")
    cluster.api.post("/v1/job/backup/periodic/force")
    wait_for(lambda: not (backups / "data-20010101-033000.tar.gz").exists())
    _, newest = sorted(backups.iterdir())
    with tarfile.open(newest) as archive:
        assert "./precious" in archive.getnames()


def test_the_exporter_example(cluster, run_example):
    run_example("exporter", "-detach")
    (address,) = wait_for(lambda: listed(cluster, "exporter"))
    assert re.fullmatch(r"node_load1 [\d.]+\n", fetch(address, "/cgi-bin/metrics"))


def test_why_a_container_failed_is_shown(cluster, busybox):
    once = {"image": busybox, "group": NO_RESTART}
    cluster.submit(shell_job("hungry", "exec dd if=/dev/zero of=/dev/null bs=200M", **once))
    cluster.submit(shell_job("bold", config="privileged = true", **once))
    (alloc, *_) = wait_for(lambda: cluster.allocations("hungry", "failed"))
    assert "OOM Killed" in cluster.cli("alloc", "status", alloc["ID"]).stdout
    assert not cluster.allocations("bold")
    assert "allow_privileged = true" in cluster.cli("why", "bold").stdout


def test_an_unreachable_docker_engine_stops_no_task(cluster, proxy, docker_engine, busybox):
    def healthy():
        return cluster.node(cluster.server)["Drivers"]["docker"]["Healthy"]

    hcl = web_job("steady", busybox).replace('"http" {}', '"http" { host_network = "side" }')
    cluster.submit(hcl)
    (alloc,) = cluster.wait_running("steady")
    wait_for(lambda: fetch(cluster.address(alloc)) and logs(cluster, alloc))
    containers = cluster.containers(docker_engine)
    proxy.cut()
    try:
        cluster.restart(cluster.server)
        wait_for(lambda: not healthy())
        holds_for(lambda: len(cluster.allocations("steady", "running")) == 1, 1)
    finally:
        proxy.mend()
    wait_for(healthy)
    (after,) = cluster.allocations("steady")
    assert (after["ClientStatus"], after["TaskStates"]["main"]["Restarts"]) == ("running", 0)
    assert cluster.containers(docker_engine) == containers
    assert fetch(cluster.address(alloc)) == "I am steady.main[0]\n"
    echoed = cluster.cli(
        "alloc", "exec", alloc["ID"], "sh", "-c", "cat; exit 3", input="in", code=3
    )
    assert echoed.stdout == "in"
    assert cluster.cli("alloc", "logs", alloc["ID"]).stdout == "I am steady.main[0]\n"


def test_a_nodes_gc_removes_an_image_that_the_agent_pulled(cluster, docker_engine):
    def collected():
        cluster.api.get("/v1/client/gc", node_id=cluster.server.node_id)
        return not docker_engine.images.list(image)

    with closing(Registry()) as registry:
        image = registry.publish()  # it has no shell, so the task fails once it is pulled
        cluster.submit(shell_job("pulled", image=image, group=NO_RESTART))
        wait_for(lambda: cluster.allocations("pulled", "failed"))
    assert docker_engine.images.list(image)
    wait_for(collected)
