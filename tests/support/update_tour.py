"""Which changes to a running service replace its allocation. As a program, it asks Nomad."""

import copy
import json
import sys
from pathlib import Path

from tests.support.jobs import shell_job
from tests.support.nomad_peer import nomad_agent
from tests.support.waiting import wait_for

SECOND = 10**9
_GROUP = """
network {
  port "a" {}
  port "b" {}
}
meta { shadowed = "1" }
task "other" {
  driver = "raw_exec"
  config {
    command = "/bin/sleep"
    args    = ["3600"]
  }
  meta { shadowed = "2" }
}
"""
_TASK = """
meta { shadowed = "2" }
template {
  data        = "a"
  destination = "local/a"
}
"""
_LINUX = {"LTarget": "${attr.kernel.name}", "RTarget": "linux", "Operand": "="}
_SERVICE = {"Name": "web", "Provider": "nomad", "PortLabel": "a"}
_PORTS = "group.Networks.0.DynamicPorts"
# A path in the job's JSON, perhaps with a remark, and a new value or a function of the old.
CHANGES = {
    "job.Name": "renamed",
    "job.Priority": 60,
    "job.Datacenters": ["dc1", "dc2"],
    "job.NodePool": "all",
    "job.Meta": {"a": "1"},
    "job.Constraints": [_LINUX],
    "job.Affinities": [_LINUX | {"Weight": 50}],
    "job.Spreads": [{"Attribute": "${node.datacenter}", "Weight": 50}],
    "group.Count": 2,
    "group.Meta.a": "1",
    "group.Meta.shadowed": "3",
    "group.Meta.trimtab_move": "never",
    "group.Constraints": [_LINUX],
    "group.Constraints unmet": [_LINUX | {"RTarget": "plan9"}],
    "group.Affinities": [_LINUX | {"Weight": 50}],
    "group.Spreads": [{"Attribute": "${node.datacenter}", "Weight": 50}],
    "group.Services": [_SERVICE],
    "group.Tasks order": lambda tasks: tasks[::-1],
    "group.Tasks fewer": lambda tasks: tasks[:1],
    "group.ShutdownDelay": SECOND,
    "group.RestartPolicy": {"Attempts": 7},
    "group.ReschedulePolicy": {"Delay": 40 * SECOND},
    "group.Update": {"MaxParallel": 3},
    "group.Migrate": {"MaxParallel": 3},
    "group.Disconnect": {"LostAfter": 600 * SECOND},
    "group.Scaling": {"Min": 1, "Max": 3},
    "group.EphemeralDisk size": {"SizeMB": 400},
    "group.EphemeralDisk sticky": {"Sticky": True},
    "group.EphemeralDisk migrate": {"Migrate": True},
    "group.Networks.0.Mode": "host",
    "group.Networks.0.MBits": 5,
    "group.Networks.0.DNS": {"Servers": ["127.0.0.1"]},
    f"{_PORTS} order": lambda ports: ports[::-1],
    f"{_PORTS} fewer": lambda ports: ports[:1],
    f"{_PORTS}.0.Label": "c",
    f"{_PORTS}.0.To": 80,
    "task.Name": "renamed",
    "task.User": "nobody",
    "task.Config.args": ["-c", "sleep 60"],
    "task.Env": {"A": "1"},
    "task.Env empty": {},
    "task.Meta.a": "1",
    "task.Resources.CPU": 60,
    "task.Resources.MemoryMB": 64,
    "task.Resources.MemoryMaxMB": 128,
    "task.Resources.SecretsMB": 2,
    "task.Constraints": [_LINUX],
    "task.Affinities": [_LINUX | {"Weight": 50}],
    "task.Services": [_SERVICE],
    "task.Leader": True,
    "task.Lifecycle": {"Hook": "prestart", "Sidecar": True},
    "task.RestartPolicy": {"Attempts": 7},
    "task.RestartPolicy render": {"RenderTemplates": True},
    "task.KillSignal": "SIGHUP",
    "task.KillTimeout": 9 * SECOND,
    "task.ShutdownDelay": SECOND,
    "task.LogConfig files": {"MaxFiles": 3},
    "task.LogConfig size": {"MaxFileSizeMB": 3},
    "task.LogConfig disabled": {"Disabled": True},
    "task.Templates.0.EmbeddedTmpl": "b",
    "task.Templates.0.ChangeMode": "noop",
    "task.Templates.0.Splay": SECOND,
    "task.Templates.0.Perms": "0600",
    "task.Artifacts": [{"GetterSource": "http://127.0.0.1:1/a"}],
    "task.Actions": [{"Name": "hello", "Command": "/bin/true"}],
    "task.Identities": [{"Name": "other", "Audience": ["a"]}],
    "task.Consul": {},
}


def _changed(job, change):
    job = copy.deepcopy(job)
    group = job["TaskGroups"][0]
    root, *path, last = change.split()[0].split(".")
    target = {"job": job, "group": group, "task": group["Tasks"][-1]}[root]
    for key in path:
        target = target[int(key) if key.isdigit() else key]
    value = CHANGES[change]
    target[last] = value(target[last]) if callable(value) else value
    return job


def replacing(api):
    """The changes whose plan stops the allocation that runs."""
    hcl = shell_job("web", group=_GROUP, task=_TASK)
    job = api.post("/v1/jobs/parse", {"JobHCL": hcl})
    api.post("/v1/jobs", {"Job": job})
    wait_for(lambda: api.get("/v1/job/web/allocations")[0]["ClientStatus"] == "running")

    def replaces(change):
        plan = api.post("/v1/job/web/plan", {"Job": _changed(job, change), "Diff": True})
        updates = plan["Annotations"]["DesiredTGUpdates"]["main"]
        return updates["DestructiveUpdate"] or updates["Stop"]

    try:
        return list(filter(replaces, CHANGES))
    finally:
        api.delete("/v1/job/web")
        wait_for(lambda: api.get("/v1/job/web/allocations")[0]["ClientStatus"] == "complete")


if __name__ == "__main__":
    with nomad_agent(Path(sys.argv[1])) as nomad:
        print(json.dumps(replacing(nomad)))
