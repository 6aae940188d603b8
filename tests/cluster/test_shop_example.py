"""examples/shop.nomad.hcl: a database found by name, and a password from Vault that is rotated."""

import base64
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import wait_for
from tests.support.cluster import NO_REBALANCE
from tests.support.http import Http, fetch
from tests.support.name_server import Upstream
from tests.support.ports import bridge_dns_port
from tests.support.vault import Vault

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop.nomad.hcl"
STOCK = "12 kettles in stock\n"
AGENT = """
ports {{ dns = {dns} }}
client {{
  network_interface = "docker0"  # a container cannot reach a port on the host's loopback
  dns_recursors     = ["{upstream}"]
}}
vault {{
  enabled          = true
  address          = "{vault}"
  refresh_interval = "500ms"
}}
"""


@pytest.fixture
def vault(cluster, free_ports, tmp_path):
    """A Vault, and a cluster whose agent uses it and answers DNS."""
    server = cluster.add_server(NO_REBALANCE)
    with Vault(tmp_path) as vault, closing(Upstream(free_ports[1], {})) as upstream:
        vault.set_up_for(server)
        cluster.add_agent(
            AGENT.format(dns=free_ports[0], upstream=upstream.address, vault=vault.address)
        )
        yield vault


@pytest.fixture(scope="module", autouse=True)
def bridge(docker_engine, busybox):
    """Docker's bridge is up only while a container uses it."""
    with bridge_dns_port():
        container = docker_engine.containers.run(busybox, "sleep 3600", detach=True)
        try:
            yield
        finally:
            container.remove(force=True)


def test_the_password_is_rotated_while_the_shop_stays_open(cluster, vault, busybox, free_ports):
    def store(**passwords):
        vault.write("secret/data/default/shop/db", data=passwords)

    def addresses(service):
        return [f"{s['Address']}:{s['Port']}" for s in cluster.api.get(f"/v1/service/{service}")]

    def accepts(password):
        login = base64.b64encode(f"shop:{password}".encode()).decode()
        database = Http(f"http://{addresses('shop-db')[0]}")
        headers = {"Authorization": f"Basic {login}"}
        return database.request("GET", "/stock", headers=headers).status == 200

    def restarts():
        listed.append(len(addresses("shop")))
        tasks = [alloc["TaskStates"] for alloc in cluster.allocations("shop")]
        return sorted((name, task["Restarts"]) for each in tasks for name, task in each.items())

    store(password="first")
    values = {"image": busybox, "db_port": free_ports[2], "min_healthy_time": "1s"}
    said = cluster.cli("job", "run", *(f"-var={k}={v}" for k, v in values.items()), EXAMPLE)
    assert "warning" not in (said.stdout + said.stderr).lower()
    assert [fetch(address, "/cgi-bin/stock") for address in addresses("shop")] == [STOCK] * 2

    listed = []
    store(password="first", other="second")
    wait_for(lambda: accepts("second"))
    store(password="second", other="first")
    wait_for(lambda: restarts() == [("app", 1), ("app", 1), ("db", 0)] and listed[-1] == 2)
    assert min(listed) >= 1
    store(password="second")
    wait_for(lambda: not accepts("first"))
    assert [fetch(address, "/cgi-bin/stock") for address in addresses("shop")] == [STOCK] * 2
    assert restarts() == [("app", 1), ("app", 1), ("db", 0)]
