"""Fills a real Nomad, imports it several times, and prints what happened. Run it isolated."""

import json
import sys
from pathlib import Path

from tests.support import Cluster
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.nomad_peer import nomad_agent
from tests.support.waiting import wait_for

SECRET = "correct horse"
# Nomad adds constraints to this one, for Consul and for the bridge.
WEB = shell_job(
    "web",
    image="example/web",
    count=2,
    job='namespace = "shop"\nupdate {\n max_parallel = 2\n auto_revert = true\n }',
    group='network {\n mode = "bridge"\n port "http" { to = 80 }\n }\n'
    'service {\n name = "web"\n port = "http"\n }',
)
JOBS = (
    WEB,
    shell_job("logs#1?", type="system", group=HTTP_PORT),
    shell_job("backup", type="batch", job='periodic { crons = ["0 3 1 1 *"] }'),
    shell_job("resize", type="batch", job="parameterized {}"),
    shell_job("idle", count=0),
    shell_job("once", type="batch"),
    shell_job("retired"),
    shell_job("jailed").replace("raw_exec", "qemu"),
    shell_job("payroll", job='namespace = "locked"'),
)
POLICIES = {
    "read": {"Rules": 'namespace "*" { policy = "read" }', "Description": "Look"},
    "web-keys": {
        "Rules": 'namespace "shop" {\n variables {\n'
        'path "keys/*" { capabilities = ["read"] }\n }\n }',
        "JobACL": {"Namespace": "shop", "JobID": "web", "Group": "main"},
    },
    "no-gpus": {"Rules": 'node_pool "gpu" { policy = "deny" }'},
    "anonymous": {"Rules": 'agent { policy = "read" }'},
}


def fill(nomad):
    # Nothing needs to run there to be copied.
    node = nomad.get("/v1/nodes")[0]["ID"]
    nomad.put(f"/v1/node/{node}/eligibility", {"Eligibility": "ineligible"})
    nomad.put("/v1/namespace/shop", {"Name": "shop", "Description": "Sales", "Meta": {"a": "b"}})
    only_raw_exec = {"EnabledTaskDrivers": ["raw_exec"]}
    nomad.put("/v1/namespace/locked", {"Name": "locked", "Capabilities": only_raw_exec})
    secret = {"Items": {"password": SECRET}}
    # Nomad makes its keyring in the background, and refuses variables until then.
    wait_for(lambda: nomad.put("/v1/var/nomad/jobs/web", secret, namespace="shop"))
    nomad.put("/v1/var/leader?lock-acquire", {"Items": {"who": "a"}, "Lock": {"TTL": "1h"}})
    for name, policy in POLICIES.items():
        nomad.put(f"/v1/acl/policy/{name}", {"Name": name} | policy)
    for hcl in JOBS:
        job = nomad.post("/v1/jobs/parse", {"JobHCL": hcl})
        nomad.post("/v1/jobs", {"Job": job, "Submission": {"Source": hcl, "Format": "hcl2"}})
    nomad.post("/v1/job/resize/dispatch", {})
    nomad.delete("/v1/job/retired")


def contents(api):
    """What a cluster holds, each with the index of its last change."""
    jobs, variables = (api.get(f"/v1/{kind}", namespace="*") for kind in ("jobs", "vars"))
    return {
        **{f"namespace {n['Name']}": n["ModifyIndex"] for n in api.get("/v1/namespaces")},
        **{f"policy {p['Name']}": p["ModifyIndex"] for p in api.get("/v1/acl/policies")},
        **{f"variable {v['Namespace']}/{v['Path']}": v["ModifyIndex"] for v in variables},
        **{f"job {j['Namespace']}/{j['ID']}": j["JobModifyIndex"] for j in jobs},
    }


def tour(nomad, cluster):
    seen, api = {}, cluster.api

    def run(name, *flags, **env):
        env = {"TRIMTAB_FROM_TOKEN": nomad.token, **env}
        done = cluster.cli("import", f"-from={nomad.url}", *flags, code=None, env=env)
        seen[name] = {"code": done.returncode, "out": done.stdout, "err": done.stderr}
        seen[name]["contents"] = contents(api)

    def password():
        return api.get("/v1/var/nomad/jobs/web", namespace="shop")["Items"]["password"]

    seen["nomad before"], seen["empty"] = contents(nomad), contents(api)
    run(
        "to nomad", TRIMTAB_ADDR="", TRIMTAB_TOKEN="", NOMAD_ADDR=nomad.url, NOMAD_TOKEN=nomad.token
    )
    run("no token", TRIMTAB_FROM_TOKEN="")
    reader = nomad.put("/v1/acl/token", {"Type": "client", "Policies": ["read"]})["SecretID"]
    run("reader", "-dry-run", TRIMTAB_FROM_TOKEN=reader)
    run("for people", "-dry-run")
    run("dry run", "-dry-run", "-json")
    run("no jobs", "-dry-run", "-json", "-no-jobs")
    run("one job", "-dry-run", "-json", "-job=web")
    run("no such job", "-job=web", "-job=wbe")
    run("first", "-json")
    seen["copied"] = {
        "password": password(),
        "policies": {name: api.get(f"/v1/acl/policy/{name}") for name in ("read", "web-keys")},
        "namespace": api.get("/v1/namespace/shop"),
        "source": api.get("/v1/job/web/submission", namespace="shop")["Source"],
        "plan": api.post(
            "/v1/job/web/plan",
            {"Job": api.post("/v1/jobs/parse", {"JobHCL": WEB}), "Diff": True},
            namespace="shop",
        ),
    }
    run("again", "-json")

    api.put("/v1/var/nomad/jobs/web", {"Items": {"password": "newer"}}, namespace="shop")
    api.post("/v1/job/web/scale", {"Count": 3, "Target": {"Group": "main"}}, namespace="shop")
    run("changed", "-json", "-namespace=shop")
    seen["changed"]["password"] = password()
    run("overwrite", "-json", "-namespace=shop", "-overwrite")
    seen["overwrite"]["password"] = password()
    seen["overwrite"]["job"] = api.get("/v1/job/web", namespace="shop")

    api.put("/v1/namespace/locked", {})
    run("unlocked", "-json", "-namespace=locked")
    seen["nomad after"] = contents(nomad)

    nomad.post("/v1/jobs", {"Job": nomad.post("/v1/jobs/parse", {"JobHCL": shell_job("web")})})
    run("two such jobs", "-job=web")
    return seen


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with (
        nomad_agent(directory, "-acl-enabled") as nomad,
        Cluster(directory / "cluster") as cluster,
    ):
        fill(nomad)
        cluster.add_server('region = "north"\nacl { enabled = true }')
        # The same secret as Nomad's, so that Nomad would accept it if it were sent there.
        cluster.api.put("/v1/acl/bootstrap", {"BootstrapSecret": nomad.token})
        cluster.api.token = cluster.env["TRIMTAB_TOKEN"] = nomad.token
        cluster.simulate(1, "-region=north")
        json.dump(tour(nomad, cluster), sys.stdout)
