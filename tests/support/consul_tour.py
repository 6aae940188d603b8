"""Moves a job from Nomad to trimtab beside one Consul, and prints what it saw. Run it isolated."""

import json
import sys
from contextlib import closing
from pathlib import Path

from tests.support import Cluster
from tests.support.consul import Consul
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.nomad_peer import nomad_agent
from tests.support.soak import trials
from tests.support.waiting import wait_for

# Without a constraint of its own on Consul's version, Nomad adds one that 1.7.3 does not meet.
ANY_CONSUL = 'constraint {\n attribute = "${attr.consul.version}"\n operator = "is_set"\n }\n'
WEB = shell_job(
    "web", group=ANY_CONSUL + HTTP_PORT + 'service {\n name = "web"\n port = "http"\n }'
)
# Each line uses one of Consul's functions. Nomad's output is the standard.
TEMPLATE = """
{{ key "app/name" }} {{ keyOrDefault "app/none" "d" }} {{ keyOrDefault "app/empty" "d" }}
{{ keyExists "app/empty" }} {{ keyExists "app/none" }} {{ key "/app/name@dc1" }}
{{ range ls "app" }}{{ .Key }}={{ .Value }} {{ .Path }};{{ end }}
{{ range tree "app/" }}{{ .Key }}={{ .Value }} {{ .Path }};{{ end }}
{{ range service "db" }}{{ .ID }} {{ .Node }} {{ .NodeAddress }} {{ .Address }}:{{ .Port }} {{ .Tags }} {{ .Status }} {{ .ServiceMeta.role }} {{ .Weights.Passing }};{{ end }}
{{ range service "db" "any" }}{{ .ID }} {{ .Status }};{{ end }} {{ len (service "b.db|critical") }}
{{ range services }}{{ if eq .Name "db" }}{{ .Tags }}{{ end }}{{ end }}
{{ range nodes }}{{ .Node }} {{ .Address }} {{ .Datacenter }} {{ .TaggedAddresses.lan }};{{ end }}
{{ with node }}{{ .Node.Node }}{{ range .Services }}{{ if eq .Service "db" }} {{ .ID }}:{{ .Port }}{{ end }}{{ end }}{{ end }}
{{ sockaddr "GetAllInterfaces | include \\"type\\" \\"ipv4\\" | attr \\"address\\"" }}
"""  # noqa: E501
READER = shell_job(
    "reader", task=f'template {{\n destination = "local/out"\n data = {json.dumps(TEMPLATE)}\n }}'
)
NOMAD = """
consul {{ address = "{address}" }}
client {{
  options = {{ "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault" }}
}}
"""


def fill(consul):
    for key, value in {"name": b"shop", "empty": b"", "db/port": b"5432", "dir/": b""}.items():
        consul.put(f"kv/app/{key}", value)
    well = {"ID": "db-1", "Name": "db", "Port": 1, "Tags": ["z", "a"], "Meta": {"role": "main"}}
    consul.put("agent/service/register", well)
    failing = {"ID": "db-2", "Name": "db", "Port": 2, "Tags": ["b"], "Check": {"TTL": "1h"}}
    consul.put("agent/service/register", failing)


def submit(api, hcl):
    job = api.post("/v1/jobs/parse", {"JobHCL": hcl})
    api.post("/v1/jobs", {"Job": job})


def rendered(api):
    alloc = api.get("/v1/job/reader/allocations")[0]["ID"]
    assert api.get(f"/v1/allocation/{alloc}")["ClientStatus"] == "running"
    return api.checked("GET", f"/v1/client/fs/cat/{alloc}", path="main/local/out").text


def tour(nomad, cluster, consul):
    def listed():
        return sorted(id.split("-")[0] for id in consul.get("agent/services") if "-task-" in id)

    seen = {}
    for name, api in (("nomad", nomad), ("trimtab", cluster.api)):
        submit(api, READER)
        seen[name] = wait_for(lambda api=api: rendered(api))
    submit(nomad, WEB)
    wait_for(lambda: listed() == ["_nomad"])
    cluster.cli("import", f"-from={nomad.url}", "-job=web")
    wait_for(lambda: listed() == ["_nomad", "_trimtab"])
    seen["both"] = len(wait_for(lambda: consul.passing("web")[1:] and consul.passing("web")))

    # Each removes a stale entry of its own kind, which shows that it has compared with Consul.
    (ours,) = (s for s in consul.get("agent/services").values() if "_trimtab" in s["ID"])
    stale = {"ID": "_trimtab-task-stale", "Name": "stale", "Meta": ours["Meta"]}
    consul.put("agent/service/register", stale)
    wait_for(lambda: stale["ID"] not in consul.get("agent/services"))
    seen["after trimtab's pass"] = listed()
    cluster.agents[0].pause()  # so that it cannot put back what Nomad removes
    if trials(sample=False, full=True):  # Nomad removes what it does not know only after a minute
        consul.put("agent/service/register", {"ID": "_nomad-task-stale", "Name": "stale"})
    nomad.delete("/v1/job/web")
    wait_for(lambda: "_nomad" not in listed(), timeout=120)
    seen["after Nomad's pass"] = listed()
    return seen


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with closing(Consul(directory / "consul")) as consul:
        consul.start()
        fill(consul)
        (directory / "nomad.hcl").write_text(NOMAD.format(address=consul.address))
        with (
            nomad_agent(directory, f"-config={directory / 'nomad.hcl'}") as nomad,
            Cluster(directory / "cluster") as cluster,
        ):
            cluster.add_server()
            cluster.add_agent(f'consul {{ address = "{consul.address}" }}')
            json.dump(tour(nomad, cluster, consul), sys.stdout)
