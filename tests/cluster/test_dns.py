"""DNS on a real agent: from the host, from containers, and while parts of the cluster are down."""

import os
from contextlib import closing

import pytest

from tests.support import PortBlock, wait_for
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.leftovers import dns_processes, task_containers
from tests.support.name_server import Upstream, ask, rcode, records
from tests.support.ports import bridge_dns_port

AGENT = """
ports {{ dns = {port} }}
client {{ dns_recursors = ["127.0.0.1:{closed}", "{upstream}"] }}
plugin "docker" {{
  config {{ infra_image = "{image}" }}
}}
"""
SERVICE = """
service {{
  name     = "{name}"
  provider = "nomad"
  port     = "http"
  tags     = ["primary"]
  {more}
}}
"""


def service_job(name, more="", **parts):
    return shell_job(name, group=HTTP_PORT + SERVICE.format(name=name, more=more), **parts)


@pytest.fixture(scope="module")
def ports():
    with closing(PortBlock()) as block:
        yield block.ports


@pytest.fixture(scope="module")
def upstream(ports):
    names = {"example.test": "203.0.113.7", "legacy.service.consul": "203.0.113.8"}
    with closing(Upstream(ports[1], names)) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def port(ports):
    return ports[0]


@pytest.fixture(scope="module")
def bridge_lock():
    with bridge_dns_port():
        yield


@pytest.fixture(scope="module")
def cluster(bridge_lock, module_cluster, ports, upstream, busybox, podman):
    module_cluster.add_server()
    hcl = AGENT.format(port=ports[0], closed=ports[2], upstream=upstream.address, image=busybox)
    module_cluster.add_agent(hcl + podman.plugin())
    module_cluster.submit(service_job("db", 'address = "192.0.2.10"', count=2))
    wait_for(lambda: len(records(ask(ports[0], "db.service.nomad", "SRV"))) == 2)
    return module_cluster


@pytest.mark.parametrize("tcp", [False, True])
def test_a_service_has_addresses_and_ports_and_no_other_name_is_resolved(
    cluster, port, upstream, tcp
):
    assert records(ask(port, "primary.db.service.nomad", tcp=tcp)) == ["192.0.2.10"]
    listed = sorted(
        f"1 1 {s['Port']} c000020a.addr.consul." for s in cluster.api.get("/v1/service/db")
    )
    assert records(ask(port, "_db._tcp.service.consul", "SRV", tcp=tcp)) == listed
    assert rcode(ask(port, "only.from.the.host.test", tcp=tcp)) == "REFUSED"
    assert "only.from.the.host.test" not in upstream.asked


def test_only_an_allocation_whose_checks_pass_is_listed(cluster, port, tmp_path):
    flag = tmp_path / "well"
    check = f"""check {{
      type     = "script"
      task     = "main"
      command  = "/bin/test"
      args     = ["-e", "{flag}"]
      interval = "1s"
      timeout  = "1s"
    }}"""
    cluster.api.post("/v1/namespace/shop", {"Name": "shop"})
    job = service_job("cart", check, job='namespace = "shop"').replace('provider = "nomad"', "")
    cluster.submit(job)
    allocations = lambda: cluster.api.get("/v1/job/cart/allocations", namespace="shop")  # noqa: E731
    wait_for(lambda: allocations()[0]["ClientStatus"] == "running")
    assert rcode(ask(port, "cart.shop.service.nomad")) == "NXDOMAIN"
    flag.touch()
    wait_for(lambda: records(ask(port, "cart.shop.service.nomad")) == ["127.0.0.1"])
    assert rcode(ask(port, "cart.service.nomad")) == "NXDOMAIN"
    flag.unlink()
    wait_for(lambda: rcode(ask(port, "cart.shop.service.nomad")) == "NXDOMAIN")


def test_a_taken_port_stops_the_start(cluster, port):
    second = cluster.add_agent(f"ports {{ dns = {port} }}", start=False)
    second.start()
    assert second.process.wait(60) == 1
    assert f"Cannot listen for DNS on 127.0.0.1:{port}: Address already in use" in second.log


def test_a_process_that_is_killed_is_replaced(cluster, port):
    (process,) = dns_processes(cluster.agents[0].directory)
    process.kill()
    wait_for(lambda: dns_processes(cluster.agents[0].directory) not in ([], [process]))
    wait_for(lambda: records(ask(port, "db.service.nomad")) == ["192.0.2.10"])


@pytest.fixture
def network(cluster, docker_engine):
    """The name of a user-defined bridge network."""
    made = docker_engine.networks.create(f"trimtab-test-{cluster.agents[0].node_id}")
    yield made.name
    made.reload()
    for container in made.containers:
        container.remove(force=True)
    made.remove()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to listen on port 53")
def test_containers_resolve_services_and_other_names_whatever_is_down(
    cluster, port, busybox, docker_engine, upstream, network
):
    agent = cluster.agents[0]
    bridge = cluster.node(agent)["Attributes"]["driver.docker.bridge_ip"]
    jobs = {
        "plain": {},
        "shared": {"group": 'network { mode = "bridge" }'},
        "host": {"config": 'network_mode = "host"'},
        "custom": {"config": f'network_mode = "{network}"'},
        "own": {"config": 'dns_servers = ["127.0.0.9"]'},
    }
    for name, parts in jobs.items():
        cluster.submit(shell_job(name, image=busybox, **parts))
    allocs = {name: cluster.wait_running(name)[0]["ID"] for name in jobs}
    found = task_containers(docker_engine, cluster.directory)
    ids = {n: c["Id"] for n, id in allocs.items() for c in found if id in c["Names"][0]}

    def run(job, *command):
        return docker_engine.containers.get(ids[job]).exec_run(command).output.decode()

    def all_resolve():
        for job in ("plain", "shared", "host", "custom"):
            assert "192.0.2.10" in run(job, "nslookup", "db.service.nomad.")
            assert "203.0.113.7" in run(job, "nslookup", "example.test.")
        return True

    assert all_resolve()
    assert "203.0.113.8" in run("plain", "nslookup", "legacy.service.consul.")
    assert "NXDOMAIN" in run("plain", "nslookup", "absent.service.nomad.")
    assert "absent.service.nomad" not in upstream.asked
    assert "nameserver 127.0.0.9" in run("own", "cat", "/etc/resolv.conf")
    assert records(ask(53, "example.test", host=bridge, tcp=True)) == ["203.0.113.7"]
    with pytest.raises((ConnectionError, EOFError)):  # from an address that is no container's
        ask(53, "example.test", host=bridge, tcp=True, source="127.0.0.2")

    (first,) = dns_processes(agent.directory)
    cluster.server.kill()
    agent.kill()
    assert all_resolve()

    agent.start()
    wait_for(lambda: len(now := dns_processes(agent.directory)) == 1 and now != [first])
    assert all_resolve()

    cluster.start(cluster.server)
    for name in jobs:
        cluster.api.delete(f"/v1/job/{name}")
    wait_for(lambda: not task_containers(docker_engine, cluster.directory, stopped=False))
    for name in jobs:
        cluster.wait_running(name, 0)


def test_podmans_containers_resolve_names_too(cluster, podman, busybox):
    jobs = {
        "pod": {},
        "pod-shared": {"group": 'network { mode = "bridge" }'},
        "pod-host": {"config": 'network_mode = "host"'},
    }
    for name, parts in jobs.items():
        cluster.submit(shell_job(name, image=podman.image, driver="podman", **parts))
    cluster.submit(shell_job("beside", image=busybox))
    allocs = {name: cluster.wait_running(name)[0]["ID"] for name in (*jobs, "beside")}

    def run(job, script):
        return cluster.cli("alloc", "exec", allocs[job], "sh", "-c", script).stdout

    assert "10.88.0.1" not in run("pod-host", "cat /etc/resolv.conf")
    (first,) = dns_processes(cluster.agents[0].directory)
    cluster.restart(cluster.agents[0])
    wait_for(lambda: not first.is_running() or first.status() == "zombie")
    for job in ("pod", "pod-shared", "beside"):
        said = run(job, "nslookup db.service.nomad. && nslookup example.test.")
        assert "192.0.2.10" in said
        assert "203.0.113.7" in said

    for name in allocs:
        cluster.api.delete(f"/v1/job/{name}")
    for name in allocs:
        cluster.wait_running(name, 0)


def test_the_last_catalogue_is_answered_from_after_a_restart_without_the_server(cluster, port):
    agent = cluster.agents[0]
    cluster.server.kill()
    assert agent.stop() == 0
    wait_for(lambda: not dns_processes(agent.directory), "the process to exit, as none needs it")
    agent.start()
    wait_for(lambda: records(ask(port, "db.service.nomad")) == ["192.0.2.10"])

    cluster.start(cluster.server)
    cluster.api.delete("/v1/job/db")
    wait_for(lambda: rcode(ask(port, "db.service.nomad")) == "NXDOMAIN")
