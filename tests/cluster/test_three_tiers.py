"""A stack of web, api and cache behind Traefik, in which each tier has the next one's addresses."""

import itertools
import json

import pytest

from tests.cluster.test_traefik import give_certificate, steady_load, traefik
from tests.support import NO_REBALANCE, fetch, trials, wait_for
from tests.support.jobs import HTTP_PORT, NO_RESTART
from tests.support.terminal import job

# It reads its addresses once, at its start, and tries them in turn. It ends at once on SIGTERM.
PROGRAM = """
import os, sys, http.client, http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body, status = os.environ.get("SECRET", "-").encode(), 200
        if self.path == "/" and "NEXT" in os.environ:
            status = 502
            for address in os.environ["NEXT"].split():
                try:
                    connection = http.client.HTTPConnection(address)
                    connection.request("GET", "/")
                    reply = connection.getresponse()
                    body, status = body + b" " + reply.read(), reply.status
                    break
                except (OSError, http.client.HTTPException):
                    pass
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

port = int(os.environ["NOMAD_PORT_http"])
http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""
SERVICE = """
shutdown_delay = "{delay}"
service {{
  name     = "{name}"
  provider = "nomad"
  port     = "http"
  tags     = {tags}
  check {{
    type     = "http"
    path     = "/health"
    interval = "1s"
    timeout  = "10s"
  }}
}}
"""
ROUTED = ["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"]


def template(destination, data, env):
    return f'template {{\n destination = "{destination}"\n data = {json.dumps(data)}\n {env}\n}}\n'


def tier(name, count, calls="", script="exec python3 -I local/tier.py", update=""):
    tags, delay = (ROUTED, "3s") if name == "web" else (["traefik.enable=false"], "200ms")
    task = template("local/tier.py", PROGRAM, "")
    if calls:
        addresses = f'{{{{ range nomadService "{calls}" }}}}{{{{ .Address }}}}:{{{{ .Port }}}} '
        secret = '{{ with nomadVar "nomad/jobs" }}{{ .secret }}{{ end }}'
        data = f'NEXT="{addresses}{{{{ end }}}}"\nSECRET={secret}'
        task += template("secrets/env", data, "env = true")
    group = HTTP_PORT + NO_RESTART + SERVICE.format(name=name, tags=json.dumps(tags), delay=delay)
    return job(name, script, count=count, group=group, task=task, update=update)


class ThreeTiers:
    def __init__(self, cluster):
        self.cluster = cluster
        self.counts = {"cache": 1, "api": 2, "web": 2}
        self.versions = itertools.count(1)
        self.set_secret("one")
        for name, calls in (("cache", ""), ("api", "cache"), ("web", "api")):
            cluster.cli("run", cluster.job_file(tier(name, self.counts[name], calls)))

    def set_secret(self, secret):
        self.cluster.api.put("/v1/var/nomad/jobs", {"Items": {"secret": secret}})

    def wait_until_settled(self):
        def settled():
            for name, count in self.counts.items():
                allocs = self.cluster.wait_running(name, count)
                assert {alloc["ClientDescription"] for alloc in allocs} == {"Tasks are running"}
                assert len(self.cluster.api.get(f"/v1/service/{name}")) == count
            return True

        wait_for(settled)

    def join_and_rebalance(self):
        self.cluster.add_agent()
        assert "restarts web.main (2)" in self.cluster.cli("rebalance", "-dry-run").stdout
        assert "Rebalanced in" in self.cluster.cli("rebalance").stdout

    def update(self, name, calls=""):
        script = f"VERSION={next(self.versions)} exec python3 -I local/tier.py"
        self.cluster.cli("run", self.cluster.job_file(tier(name, self.counts[name], calls, script)))

    def update_the_only_cache(self):
        self.update("cache")

    def update_during_a_drain(self):
        agent = self.cluster.agent_of(self.cluster.wait_running("cache")[0])
        plan = self.cluster.cli("node", "drain", "-dry-run", agent.name).stdout
        assert "Moving cache.main[0] restarts api.main (2)" in plan
        assert self.cluster.node(agent)["SchedulingEligibility"] == "eligible"
        self.cluster.cli("node", "drain", "-enable", "-detach", agent.name)
        self.update("api", "cache")
        wait_for(lambda: not self.cluster.node(agent)["DrainStrategy"], timeout=120)
        self.cluster.cli("node", "eligibility", "-enable", agent.name)

    def scale_in_during_a_rotation(self):
        self.cluster.cli("job", "scale", "cache", "2")
        self.counts["cache"] = 2
        self.wait_until_settled()
        self.set_secret("three")
        self.counts["cache"] = 1
        self.cluster.cli("job", "scale", "cache", "1")

    def drain_every_node(self):
        for agent in self.cluster.agents:
            self.cluster.cli("node", "drain", "-enable", agent.name)
            assert not self.cluster.task_pids(agent)
            self.cluster.cli("node", "eligibility", "-enable", agent.name)

    def rotate_secret(self):
        self.set_secret("two")
        for alloc in self.cluster.wait_running("web", 2) + self.cluster.wait_running("api", 2):
            address = self.cluster.address(alloc)
            wait_for(lambda address=address: fetch(address).startswith("two"))

    def scale(self):
        for name, count in (("api", 3), ("web", 3), ("api", 2), ("web", 2)):
            self.counts[name] = count
            self.cluster.cli("job", "scale", name, str(count))
            self.wait_until_settled()

    def fail_an_update(self):
        update = 'auto_revert = true\n healthy_deadline = "3s"\n progress_deadline = "4s"'
        self.cluster.submit(tier("web", 2, "api", script="exit 1", update=update))

        def reverted():
            deployments = self.cluster.api.get("/v1/job/web/deployments")
            newest = sorted(deployments, key=lambda each: each["CreateIndex"])[-2:]
            return [each["Status"] for each in newest] == ["failed", "successful"]

        wait_for(reverted)


@pytest.mark.soak
def test_no_request_is_lost_whatever_the_operator_does(cluster, free_ports):
    cluster.add_server(NO_REBALANCE)
    cluster.add_agent()
    stack = ThreeTiers(cluster)
    sample = [stack.join_and_rebalance, stack.rotate_secret]
    alone = [stack.drain_every_node, stack.scale, stack.fail_an_update, stack.update_the_only_cache]
    together = [stack.update_during_a_drain, stack.scale_in_during_a_rotation]
    steps = trials(sample, [*sample, *alone, *together])

    give_certificate(cluster.directory)
    with traefik(cluster, "polling", free_ports[0]) as address:
        wait_for(lambda: fetch(address) == "one one -")
        with steady_load(address) as (answers, failures):
            for step in steps:
                step()
                stack.wait_until_settled()
                assert not failures, step.__name__
    print(answers)
    assert not failures
    assert answers["two two -"]
