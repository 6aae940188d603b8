"""Which changes to a batch job run its finished work again. As a program, it asks Nomad."""

import json
import sys
from pathlib import Path

from tests.support.jobs import shell_job
from tests.support.nomad_peer import nomad_agent
from tests.support.waiting import wait_for

CHANGES = {
    "nothing": {},
    "count": {"count": 2},
    "priority": {"job": "priority = 60"},
    "constraint": {
        "group": 'constraint {\n attribute = "${attr.kernel.name}"\n value = "linux"\n}'
    },
    "kill_timeout": {"task": 'kill_timeout = "9s"'},
    "env": {"task": 'env { V = "2" }'},
    "meta": {"job": 'meta { run = "2" }'},
    "resources": {"cpu": 60},
    "stop": {},
    "purge": {},
}


def reruns(api):
    """The names of the changes after which index 0 has a new allocation."""

    def submit(name, **parts):
        hcl = shell_job(name, "true", type="batch", **parts)
        reply = api.post("/v1/jobs", {"Job": api.post("/v1/jobs/parse", {"JobHCL": hcl})})
        wait_for(lambda: api.get(f"/v1/evaluation/{reply['EvalID']}")["Status"] == "complete")

    def first_index(name):
        allocs = api.get(f"/v1/job/{name}/allocations")
        return {a["ID"]: a["ClientStatus"] for a in allocs if a["Name"].endswith("[0]")}

    def runs_again(name):
        wait_for(lambda: list(first_index(name).values()) == ["complete"])
        before = first_index(name)
        if name in ("stop", "purge"):
            api.delete(f"/v1/job/{name}", purge=str(name == "purge").lower())
        submit(name, **CHANGES[name])
        return bool(first_index(name).keys() - before.keys())

    for name in CHANGES:
        submit(name)
    return list(filter(runs_again, CHANGES))


if __name__ == "__main__":
    with nomad_agent(Path(sys.argv[1])) as nomad:
        print(json.dumps(reruns(nomad)))
