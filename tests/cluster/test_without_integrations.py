"""A cluster whose config has no DNS, Vault or Consul loads none of the code that reaches them."""

import re

from tests.support import wait_for
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.leftovers import dns_processes
from tests.support.tasks import alloc_dir

OPTIONAL = {
    "dns",
    "jwt",
    "trimtab_agent.consul",
    "trimtab_agent.credentials",
    "trimtab_agent.dns.resolver",
}
SERVICE = 'service {\n name = "web"\n port = "http"\n provider = "consul"\n }\n'
TEMPLATE = """
template {
  data        = "{{ range nodes }}{{ .Node }}:{{ len (node .Node).Services }} {{ end }}"
  destination = "local/out"
  change_mode = "noop"
}
"""


def test_the_catalogue_serves_consuls_services_and_nodes_and_nothing_more_is_loaded(cluster):
    daemons = cluster.add_server(start=False), cluster.add_agent(start=False)
    for daemon in daemons:
        daemon.env["PYTHONPROFILEIMPORTTIME"] = "1"  # each import is logged
        cluster.start(daemon)
    cluster.submit(shell_job("web", group=HTTP_PORT + SERVICE, task=TEMPLATE))
    (alloc,) = cluster.wait_running("web")
    out = alloc_dir(cluster, alloc) / "main/local/out"
    wait_for(lambda: out.read_text() == "agent-1:1 ")
    cluster.add_agent()
    wait_for(lambda: out.read_text() == "agent-1:1 agent-2:0 ")

    for daemon in daemons:
        imported = set(re.findall(r"^import time:.*\| +(\S+)$", daemon.log, re.MULTILINE))
        assert "aiohttp" in imported
        assert imported & OPTIONAL == set()
    assert dns_processes(cluster.directory) == []
