"""Services and templates with the real Consul, which wants a token and a client certificate."""

import json
import sys
from contextlib import closing

import pytest

from tests.support import holds_for, wait_for
from tests.support.consul import MANAGEMENT_TOKEN, Consul
from tests.support.jobs import HTTP_PORT, SERVE, shell_job
from tests.support.tasks import alloc_dir, events, task_state

RULES = """
service_prefix "" { policy = "write" }
service "forbidden" { policy = "read" }
node_prefix "" { policy = "read" }
agent_prefix "" { policy = "read" }
key_prefix "app/" { policy = "read" }
"""
AGENT = """
consul {{
  address   = "https://{address}"
  token     = "{token}"
  ca_file   = "{certificates}/agent/ca.pem"
  cert_file = "{certificates}/agent/agent.pem"
  key_file  = "{certificates}/agent/agent-key.pem"
}}
client {{
  template {{ use_client_consul_token = true }}
}}
"""
QUICK = 'update { min_healthy_time = "10ms" }\nmigrate { min_healthy_time = "10ms" }\n'


def service(name, more=""):
    return f'service {{\n name = "{name}"\n port = "http"\n {more}\n }}\n'


def check(kind, more=""):
    return f'check {{\n type = "{kind}"\n interval = "1s"\n timeout = "1s"\n {more}\n }}\n'


def template(data, more='change_mode = "noop"'):
    return f'template {{\n destination = "local/out"\n data = {json.dumps(data)}\n {more}\n }}\n'


def said(cluster, job, kind):
    alloc = cluster.allocations(job)[0]
    return "\n".join(event["DisplayMessage"] for event in events(cluster, alloc, kind))


def output(cluster, job):
    return (alloc_dir(cluster, cluster.allocations(job)[0]) / "main/local/out").read_text()


def why(cluster, job):
    return " ".join(cluster.cli("why", job, code=None).stdout.split())


def reload(agent, hcl):
    before = agent.log.count("reloaded the configuration")
    agent.configure(hcl, "z-more")
    agent.reload()
    wait_for(lambda: agent.log.count("reloaded the configuration") > before)


@pytest.fixture(scope="module")
def consul(module_cluster):
    module_cluster.add_server()
    certificates = module_cluster.directory / "certificates"
    module_cluster.cli("init", "-server=127.0.0.1", certificates)
    directory = module_cluster.directory / "consul"
    with closing(Consul(directory, acls=True, certificates=certificates)) as consul:
        consul.start()
        consul.agent_token = consul.token("trimtab", RULES)
        hcl = AGENT.format(
            address=consul.tls_address, token=consul.agent_token, certificates=certificates
        )
        module_cluster.add_agents(2, hcl)
        yield consul


@pytest.fixture
def cluster(module_cluster, consul):
    yield module_cluster
    for job in module_cluster.api.get("/v1/jobs"):
        module_cluster.api.delete(f"/v1/job/{job['ID']}", purge="true")
    wait_for(lambda: not [id for id in consul.get("agent/services") if "_trimtab" in id])
    for daemon in module_cluster.daemons:
        assert consul.agent_token not in daemon.log
        assert "internal error" not in daemon.log


def test_a_service_is_registered_with_its_checks_and_mended(cluster, consul, tmp_path):
    flag = tmp_path / "well"
    script = check("script", f'task = "main"\n command = "/bin/test"\n args = ["-e", "{flag}"]')
    more = 'tags = ["a-${NOMAD_ALLOC_INDEX}"]\n meta { v = "1" }\n weights { passing = 3 }\n'
    web = service("web", more + check("http", 'path = "/"') + check("tcp") + script)
    own = service("own", 'provider = "nomad"')
    on_consul = 'constraint {\n attribute = "${attr.consul.datacenter}"\n value = "dc1"\n }'
    flag.touch()
    cluster.submit(shell_job("web", SERVE, job=on_consul, group=HTTP_PORT + web + own))
    (alloc,) = cluster.wait_running("web")
    (listed,) = wait_for(lambda: consul.passing("web"))
    assert f"{listed['Address']}:{listed['Port']}" == cluster.address(alloc)
    assert (listed["Tags"], listed["Meta"]["v"], listed["Weights"]["Passing"]) == (["a-0"], "1", 3)
    checks = consul.get("health/checks/web")
    assert sorted(each["Type"] for each in checks) == ["http", "tcp", "ttl"]
    assert "own" not in consul.get("catalog/services")

    flag.unlink()
    wait_for(lambda: not consul.passing("web"))
    consul.put("agent/service/register", {"ID": "by-hand", "Name": "other"})
    consul.put(f"agent/service/deregister/{listed['ID']}")
    flag.touch()
    wait_for(lambda: consul.passing("web"))
    assert "by-hand" in consul.get("agent/services")

    agent, index = cluster.agent_of(alloc), consul.passing("web")[0]["CreateIndex"]
    cluster.restart(agent)
    holds_for(lambda: consul.passing("web")[0]["CreateIndex"] == index, 1)


def test_a_move_waits_for_consul_and_leaves_it_before_the_task_is_stopped(
    cluster, consul, tmp_path
):
    # At its kill signal, the task notes which services Consul has.
    url = f"{consul.api.url}/v1/agent/services?token={MANAGEMENT_TOKEN}"
    fetch = f"import urllib.request as r; r.urlretrieve('{url}', '{tmp_path}/$NOMAD_ALLOC_ID')"
    script = (
        f'note() {{ {sys.executable} -c "{fetch}"; exit; }}; trap note INT TERM; sleep 3600 & wait'
    )
    group = HTTP_PORT + QUICK + service("api")
    cluster.submit(shell_job("api", script, group=group, task='kill_timeout = "30s"'))
    (source,) = cluster.wait_running("api")
    wait_for(lambda: cluster.api.get("/v1/job/api/deployment")["Status"] == "successful")

    consul.kill()
    drain = f"/v1/node/{source['NodeID']}/drain"
    cluster.api.post(drain, {"DrainSpec": {"Deadline": 0}})
    _, replacement = cluster.wait_running("api", 2)
    (event,) = wait_for(lambda: events(cluster, replacement, "Consul"))
    assert f'"api": Consul at https://{consul.tls_address}' in event["DisplayMessage"]
    holds_for(lambda: cluster.allocations("api")[0]["DesiredStatus"] == "run", 1)

    consul.start()
    wait_for(lambda: cluster.allocations("api")[0]["ClientStatus"] == "complete")
    at_the_signal = (tmp_path / source["ID"]).read_text()
    assert replacement["ID"] in at_the_signal
    assert source["ID"] not in at_the_signal
    cluster.api.post(drain, {"DrainSpec": None, "MarkEligible": True})


def test_a_template_follows_keys_and_services_through_a_restart_of_consul(cluster, consul):
    data = '{{ key "app/a b?" }} {{ keyOrDefault "app/c" "none" }} {{ len (service "db") }}'
    consul.put("kv/app/c", b"c1")  # first: a change that is seen late would be a second restart
    cluster.submit(shell_job("reader", task=template(data, "splay = 0")))
    wait_for(lambda: 'Waiting for Consul key "app/a b?"' in said(cluster, "reader", "Template"))
    consul.put("kv/app/a%20b%3F", b"a1")
    wait_for(lambda: output(cluster, "reader") == "a1 c1 0")
    (alloc,) = cluster.wait_running("reader")
    consul.put("agent/service/register", {"ID": "db", "Name": "db"})
    wait_for(lambda: output(cluster, "reader") == "a1 c1 1")
    wait_for(lambda: "1" in str(task_state(cluster, alloc)["Restarts"]))

    consul.kill()
    wait_for(lambda: consul.tls_address in said(cluster, "reader", "Template"))
    cluster.restart(cluster.agent_of(alloc))
    assert output(cluster, "reader") == "a1 c1 1"
    assert task_state(cluster, alloc)["State"] == "running"
    consul.start()
    consul.put("kv/app/c", b"c2")
    wait_for(lambda: output(cluster, "reader") == "a1 c2 1")


def test_what_the_token_may_not_do_is_named_and_no_default_is_used(cluster, consul):
    consul.put("kv/private/key", b"x")
    cluster.submit(shell_job("spy", task=template('{{ keyOrDefault "private/key" "d" }}')))
    times = 'min_healthy_time = "10ms"\n healthy_deadline = "1s"\n progress_deadline = "0s"'
    soon = f"update {{\n {times}\n }}\n"
    cluster.submit(shell_job("named", group=HTTP_PORT + soon + service("forbidden")))
    refused = f"Consul at https://{consul.tls_address} answered 403"
    wait_for(lambda: f'key "private/key": {refused}' in said(cluster, "spy", "Template"))
    wait_for(lambda: f'service "forbidden": {refused}' in said(cluster, "named", "Consul"))
    assert cluster.allocations("spy")[0]["ClientStatus"] == "pending"
    wait_for(lambda: '"forbidden" is not registered' in said(cluster, "named", "Alloc Unhealthy"))
    wait_for(lambda: 'has failed: Cannot register the service "forbidden"' in why(cluster, "named"))


def test_templates_get_the_agents_token_only_if_it_is_lent(cluster, consul):
    consul.put("kv/app/list/one", b"1")
    for agent in cluster.agents:
        reload(agent, "client {\n template { use_client_consul_token = false }\n }")
    cluster.submit(shell_job("lister", task=template('{{ len (ls "app/list") }}')))
    wait_for(lambda: "use_client_consul_token" in said(cluster, "lister", "Template"))
    assert cluster.allocations("lister")[0]["ClientStatus"] == "pending"
    for agent in cluster.agents:
        reload(agent, "")
    wait_for(lambda: output(cluster, "lister") == "1")


def test_a_wrong_certificate_is_named(cluster, consul):
    for agent in cluster.agents:
        reload(agent, 'consul { ca_file = "" }')
    cluster.submit(shell_job("web", group=HTTP_PORT + service("web")))
    wait_for(lambda: "its certificate is not trusted" in said(cluster, "web", "Consul"))
    cause = 'the deployment of version 0 is waiting: Cannot register the service "web"'
    wait_for(lambda: cause in why(cluster, "web"))
    for agent in cluster.agents:
        reload(agent, "")
    wait_for(lambda: consul.passing("web"))
    wait_for(lambda: said(cluster, "web", "Consul").endswith('Registered the service "web"'))
    assert "Cannot" not in why(cluster, "web")


@pytest.mark.parametrize("consul_block", ["", "wrong"])
def test_no_job_runs_on_a_default_without_consul(cluster, consul_block):
    # The wrong address is that of a server that answers 404, as Consul does for an absent key.
    address = cluster.api.url.removeprefix("http://")
    name = f"without-{consul_block or 'any'}"
    agent = cluster.add_agent(consul_block and f'consul {{ address = "{address}" }}', name=name)
    here = f'constraint {{\n attribute = "${{node.unique.name}}"\n value = "{name}"\n }}'
    cluster.submit(shell_job("app", job=here, task=template('{{ keyOrDefault "app/c" "d" }}')))
    expected = f"Consul at {address} answered 404" if consul_block else "consul.address"
    wait_for(lambda: expected in said(cluster, "app", "Template"))
    assert cluster.allocations("app")[0]["ClientStatus"] == "pending"
    if not consul_block:
        data = "{{ range nodes }}{{ .Node }} {{ end }}/ {{ with node }}{{ .Node.Address }}{{ end }}"
        cluster.submit(shell_job("nodes", job=here, task=template(data)))
        wait_for(lambda: output(cluster, "nodes") == f"agent-1 agent-2 {name} / 127.0.0.1")
    cluster.api.post(f"/v1/node/{agent.node_id}/eligibility", {"Eligibility": "ineligible"})


def test_an_agents_stop_is_not_reported_as_an_outage_of_consul(cluster, consul):
    hcl = f'consul {{\n address = "{consul.address}"\n token = "{consul.agent_token}"\n}}\n'
    hcl += "client {\n template { use_client_consul_token = true }\n}"
    agent = cluster.add_agent(hcl, name="stopping")
    here = 'constraint {\n attribute = "${node.unique.name}"\n value = "stopping"\n }'
    consul.put("kv/app/stop", b"1")
    cluster.submit(shell_job("app", job=here, task=template('{{ key "app/stop" }}')))
    cluster.wait_running("app")
    consul.put("kv/app/stop", b"2")
    wait_for(lambda: output(cluster, "app") == "2")
    holds_for(lambda: agent.running, 0.5)  # until its next blocking query has begun
    assert agent.stop() == 0
    assert "Cannot read" not in agent.log
