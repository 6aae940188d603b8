"""One script of requests, for any server of Nomad's API that has one node with raw_exec.

Run as a module, it takes Nomad through the script and prints the answers.
"""

import json
import sys
from pathlib import Path

from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.nomad_peer import nomad_agent
from tests.support.waiting import wait_for

UNKNOWN = "00000000-0000-0000-0000-000000000000"
# Nomad reuses its answer to a heartbeat for some node routes. Only this much is about the request.
_NODE_RECEIPT = ("EvalIDs", "EvalCreateIndex", "NodeModifyIndex", "Index")

_WEB = """
update {
  min_healthy_time = "100ms"
  canary           = 1
}
scaling {
  min = 1
  max = 5
}
service {
  name     = "web"
  provider = "nomad"
  port     = "http"
  tags     = ["front"]
}
"""


class Tour:
    def __init__(self, api):
        self.api = api
        self.answers = {}  # the name of a step -> its status, and its JSON if it has any
        self.ids = {"unknown": UNKNOWN}

    def run(self):
        self.cluster()
        self.submit()
        self.read()
        self.on_the_node()
        self.mistakes()
        self.update()
        self.unplaced()
        self.children()
        self.variables_and_namespaces()
        self.stop()
        self.drain()
        return self.answers

    def ask(self, request, body=None, case="", keep=None):
        """`request` is a method and a path, in which `{name}` stands for one of `self.ids`."""
        method, path = request.split()
        response = self.api.request(method, "/v1" + path.format(**self.ids), body)
        document = response.json() if response.status in (200, 409) and _is_json(response) else None
        document = {key: document[key] for key in keep} if keep else document
        step = f"{request} ({case})" if case else request
        assert step not in self.answers, step
        self.answers[step] = [response.status, document]
        return document

    def parse(self, hcl):
        return self.api.post("/v1/jobs/parse", {"JobHCL": hcl})

    def web(self, script="exec sleep 600", **parts):
        return self.parse(shell_job("web", script, count=1, group=HTTP_PORT + _WEB, **parts))

    def deployment(self):
        return self.api.get("/v1/job/web/deployment") or {}

    def cluster(self):
        self.ids["node"] = self.ask("GET /nodes")[0]["ID"]
        for path in (
            *("/status/leader", "/status/peers", "/regions", "/agent/health", "/agent/members"),
            *("/node/{node}", "/nodes?resources=true", "/node/pools", "/node/pool/default"),
        ):
            self.ask(f"GET {path}")
        settings = self.ask("GET /operator/scheduler/configuration")["SchedulerConfig"]
        self.ask("PUT /operator/scheduler/configuration", settings)
        self.ask("PUT /operator/scheduler/configuration?cas=999999", settings)

    def submit(self):
        self.ask("POST /jobs/parse", {"JobHCL": shell_job("web")})
        job = self.web()
        self.ask("PUT /validate/job", {"Job": job})
        self.ask("PUT /job/web/plan", {"Job": job, "Diff": True})
        source = {"Source": "job {}", "Format": "hcl2"}
        self.ids["eval"] = self.ask("PUT /jobs", {"Job": job, "Submission": source})["EvalID"]
        wait_for(lambda: self.deployment()["Status"] == "successful")
        self.ids["deployment"] = self.deployment()["ID"]
        self.ids["alloc"] = self.api.get("/v1/allocations")[0]["ID"]
        self.ids["policy"] = self.api.get("/v1/scaling/policies")[0]["ID"]

    def read(self):
        for path in (
            *("/jobs", "/jobs?prefix=we&per_page=1", "/job/web", "/job/web/summary"),
            *("/job/web/versions", "/job/web/submission?version=0", "/job/web/allocations"),
            *("/job/web/evaluations", "/job/web/deployments", "/job/web/deployment"),
            *("/job/web/scale", "/job/web/services", "/scaling/policies"),
            *("/scaling/policy/{policy}", "/allocations", "/allocations?resources=true"),
            *("/allocation/{alloc}", "/node/{node}/allocations", "/evaluations"),
            *("/evaluations/count", "/evaluation/{eval}", "/evaluation/{eval}/allocations"),
            *("/deployments", "/deployment/{deployment}", "/deployment/allocations/{deployment}"),
            *("/services", "/service/web", "/jobs?index=1&wait=1s&stale="),
            "/jobs?filter=Periodic%20is%20nil",
        ):
            self.ask(f"GET {path}")
        self.ask("PUT /search", {"Prefix": "we", "Context": "all"})
        self.ask("PUT /search/fuzzy", {"Text": "we", "Context": "jobs"})

    def on_the_node(self):
        wait_for(lambda: self.api.get(f"/v1/client/allocation/{self.ids['alloc']}/stats")["Tasks"])
        for path in (
            *("/stats?node_id={node}", "/metadata?node_id={node}", "/allocation/{alloc}/stats"),
            *("/allocation/{alloc}/checks", "/fs/ls/{alloc}?path=alloc"),
            *("/fs/stat/{alloc}?path=alloc/logs/main.stdout.0", "/fs/stat/{alloc}?path=none"),
            *("/fs/cat/{alloc}?path=alloc/logs/main.stdout.0", "/fs/cat/{alloc}"),
            *("/fs/logs/{alloc}?task=none&type=stdout", "/fs/ls/{unknown}"),
        ):
            self.ask(f"GET /client{path}")
        self.ask("POST /client/metadata", {"NodeID": self.ids["node"], "Meta": {"rack": "r1"}})
        self.ask("PUT /client/allocation/{alloc}/signal", {"Signal": "SIGCONT"})

    def mistakes(self):
        for path in (
            *("/job/none", "/job/none/summary", "/job/none/versions", "/job/none/allocations"),
            *("/job/none/evaluations", "/job/none/deployment", "/job/none/scale"),
            *("/job/web/submission?version=9", "/allocation/{unknown}", "/allocation/abc"),
            *("/allocations?prefix=abc", "/evaluation/{unknown}", "/node/{unknown}"),
            *("/evaluation/{unknown}/allocations", "/node/{unknown}/allocations"),
            *("/deployment/{unknown}", "/scaling/policy/{unknown}", "/service/none"),
            *("/jobs?wait=5", "/jobs?index=abc", "/jobs?filter=ID%20%3D", "/jobs?region=other"),
            *("/jobs?filter=Nope%20%3D%3D%201", "/nothing"),
        ):
            self.ask(f"GET {path}")
        job = self.web()
        self.ask("DELETE /job/none")
        self.ask("DELETE /jobs")
        self.ask("PUT /jobs", b"{", "not JSON")
        self.ask("PUT /jobs", {}, "no job")
        self.ask("PUT /jobs", {"Job": {"ID": "empty"}}, "invalid")
        self.ask("PUT /jobs", {"Job": job | {"Namespace": "none"}}, "unknown namespace")
        self.ask("PUT /jobs", {"Job": job, "EnforceIndex": True, "JobModifyIndex": 1}, "old index")
        self.ask("PUT /job/other", {"Job": job})
        self.ask("PUT /validate/job", {"Job": {"ID": "empty"}}, "invalid")
        self.ask("POST /jobs/parse", {"JobHCL": "job {"}, "invalid")
        self.ask("PUT /job/web/revert", {"JobID": "web", "JobVersion": 0}, "current")
        too_many = {"Count": 9, "Target": {"Group": "main"}}
        self.ask("PUT /job/web/scale", too_many, "over max")
        self.ask("PUT /job/web/scale", too_many | {"PolicyOverride": True}, "over max, override")
        self.ask("PUT /job/web/scale", {"Count": 1, "Target": {"Group": "none"}}, "unknown group")
        self.ask("PUT /deployment/fail/{deployment}", case="over")
        self.ask("PUT /node/{node}/eligibility", {"Eligibility": "maybe"}, "invalid")

    def update(self):
        job = self.web("exec sleep 601")
        self.ask("PUT /job/web/plan", {"Job": job, "Diff": True}, "update")
        self.ask("POST /job/web", {"Job": job})
        wait_for(lambda: self.deployment()["JobVersion"] == 1)
        wait_for(lambda: self.deployment()["TaskGroups"]["main"]["HealthyAllocs"])
        about = {"DeploymentID": self.deployment()["ID"]}
        self.ids["canary"] = about["DeploymentID"]
        self.ask("PUT /deployment/pause/{canary}", about | {"Pause": True})
        self.ask("PUT /deployment/pause/{canary}", about | {"Pause": False}, "resume")
        self.ask("PUT /deployment/promote/{canary}", about | {"All": True})
        wait_for(lambda: self.deployment()["Status"] == "successful")
        self.ask("GET /job/web/versions?diffs=true")
        self.ask("PUT /job/web/stable", {"JobID": "web", "JobVersion": 0, "Stable": True})
        self.ask("PUT /job/web/scale", {"Count": 2, "Target": {"Group": "main"}})
        self.ask("GET /job/web/scale", case="with an event")
        self.ask("PUT /job/web/evaluate")
        self.ask("PUT /job/web/revert", {"JobID": "web", "JobVersion": 0})
        self.ask("PUT /allocation/{alloc}/stop")

    def unplaced(self):
        job = self.parse(shell_job("huge", memory=9_000_000))
        self.ask("PUT /job/huge/plan", {"Job": job})
        self.ids["failed"] = self.api.put("/v1/jobs", {"Job": job})["EvalID"]
        wait_for(lambda: self.api.get(f"/v1/evaluation/{self.ids['failed']}")["BlockedEval"])
        self.ask("GET /evaluation/{failed}?related=true")

    def children(self):
        for name, block in (
            ("task", "parameterized {}"),
            ("cron", 'periodic { cron = "@yearly" }'),
        ):
            job = self.parse(shell_job(name, "true", type="batch", job=block))
            self.ask("PUT /jobs", {"Job": job}, name)
        self.ids["child"] = self.ask("PUT /job/task/dispatch", {"JobID": "task"})["DispatchedJobID"]
        self.ask("GET /job/{child}/summary")
        self.ask("PUT /job/cron/periodic/force")

    def variables_and_namespaces(self):
        self.ask("PUT /namespace", {"Name": "team"})
        self.ask("GET /namespaces")
        self.ask("GET /namespace/none")
        self.ask("PUT /var/a/b?cas=0", {"Items": {"key": "value"}})
        self.ask("PUT /var/a/b?cas=0", {"Items": {"key": "other"}}, "conflict")
        self.ask("GET /var/a/b")
        self.ask("GET /vars")
        self.ask("DELETE /var/a/b")
        self.ask("GET /var/a/b", case="deleted")

    def stop(self):
        self.ask("DELETE /job/web")
        self.ask("DELETE /job/huge?purge=true")
        self.ask("PUT /system/gc")

    def drain(self):
        self.ask("PUT /node/{node}/evaluate", keep=_NODE_RECEIPT)
        self.ask("PUT /node/{node}/eligibility", {"Eligibility": "ineligible"})
        self.ask("PUT /node/{node}/drain", {"DrainSpec": {"Deadline": 10**10}})
        wait_for(lambda: not self.api.get(f"/v1/node/{self.ids['node']}")["Drain"])
        self.ask("GET /node/{node}", case="drained")
        self.ask("PUT /node/{node}/drain", {"MarkEligible": True}, "disable")
        self.ask("PUT /node/{node}/purge", keep=_NODE_RECEIPT)


def _is_json(response):
    return response.headers.get_content_type() == "application/json"


if __name__ == "__main__":
    with nomad_agent(Path(sys.argv[1])) as nomad:
        json.dump(Tour(nomad).run(), sys.stdout)
