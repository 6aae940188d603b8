"""Dynamic host volumes, from their creation to their deletion."""

import stat
from pathlib import Path

import pytest

from tests.support import Http, wait_for
from tests.support.jobs import shell_job
from tests.support.nomad_cli import with_nomad_cli

ACL = "acl { enabled = true }"
CREATE, REGISTER = "/v1/volume/host/create", "/v1/volume/host/register"
VOLUME = """
type      = "host"
name      = "%s"
plugin_id = "mkdir"
capacity_min = "1MiB"
parameters { mode = "0750" }
constraint {
  attribute = "${node.class}"
  value     = "storage"
}
"""


@pytest.fixture(scope="module")
def cluster(module_cluster):
    api = module_cluster.add_server(ACL).api
    api.token = api.put("/v1/acl/bootstrap")["SecretID"]
    module_cluster.env["NOMAD_TOKEN"] = api.token
    static = f'host_volume "static" {{ path = "{module_cluster.directory}" }}'
    module_cluster.add_agent(ACL)
    module_cluster.add_agent(f'{ACL}\nclient {{\n node_class = "storage"\n {static}\n }}')
    api.put("/v1/namespace/team", {"Name": "team"})
    return module_cluster


def named(cluster, name):
    stubs = cluster.api.get("/v1/volumes", type="host", namespace="*")
    return [cluster.api.get(f"/v1/volume/host/{v['ID']}") for v in stubs if v["Name"] == name]


def writer(name, busybox, **parts):
    volume = 'volume "v" {\n type = "host"\n source = "data"\n }\n'
    mount = 'volume_mount {\n volume = "v"\n destination = "/data"\n }\n'
    script = "echo row >> /data/rows; exec sleep 3600"
    return shell_job(name, script, image=busybox, group=volume, task=mount, **parts)


def test_a_volume_keeps_its_data_until_nothing_claims_it(cluster, busybox):
    api = cluster.api
    cluster.submit(writer("db", busybox))  # it waits for the volume
    cluster.cli("volume", "create", "-", input=VOLUME % "data")
    (volume,) = named(cluster, "data")
    path, route = Path(volume["HostPath"]), f"/v1/volume/host/{volume['ID']}"
    assert (volume["NodeID"], volume["State"]) == (cluster.agents[1].node_id, "ready")
    assert stat.S_IMODE(path.stat().st_mode) == 0o750
    wait_for((path / "rows").exists)
    assert "db.main[0]" in cluster.cli("volume", "status", "data").stdout
    assert "uses the volume" in api.request("DELETE", route).text

    job = api.put("/v1/jobs/parse", {"JobHCL": writer("other", busybox, job='namespace = "team"')})
    failures = api.put("/v1/job/other/plan", {"Job": job}, namespace="team")["FailedTGAllocs"]
    assert "host volume data" in str(failures)

    api.delete("/v1/job/db")
    wait_for(lambda: cluster.allocations("db", "complete"))
    cluster.restart(cluster.server, cluster.agents[1])
    (claim,) = api.get("/v1/volumes/claims")
    assert claim["VolumeID"] == volume["ID"]
    assert claim["ID"][:8] in cluster.cli("volume", "delete", "-yes", "data", code=1).stderr
    cluster.submit(writer("db", busybox))
    wait_for(lambda: (path / "rows").read_text() == "row\nrow\n")

    api.delete("/v1/job/db", purge="true")
    wait_for(lambda: not api.get(route)["Allocations"])
    cluster.cli("volume", "delete", "-yes", "data")
    assert (named(cluster, "data"), list(path.parent.glob(f"{path.name}*"))) == ([], [])


def test_printed_commands_work_outside_the_default_namespace(cluster, busybox):
    api, team = cluster.api, 'namespace = "team"'
    cluster.cli("volume", "create", "-namespace=team", "-", input=VOLUME % "data")
    cluster.submit(writer("db", busybox, job=team))
    wait_for((Path(named(cluster, "data")[0]["HostPath"]) / "rows").exists)
    api.delete("/v1/job/db", namespace="team")
    wait_for(lambda: not named(cluster, "data")[0]["Allocations"])
    delete = ("volume", "delete", "-yes", "-namespace=team", "data")
    (claim,) = api.get("/v1/volumes/claims", namespace="team")
    short = claim["ID"][:8]
    refusal = cluster.cli(*delete, code=1).stderr
    assert f"`trimtab volume claim delete -namespace=team {short}`" in refusal
    cluster.cli("volume", "claim", "delete", "-yes", short)  # an ID needs no namespace
    cluster.cli(*delete)

    parent = shell_job("report", "true", type="batch", job=f"{team}\nparameterized {{}}")
    said = cluster.cli("job", "run", cluster.job_file(parent)).stdout
    assert "trimtab job dispatch -namespace=team report" in said
    cluster.cli("job", "stop", "-namespace=team", "-purge", "-detach", "report")


def test_nomads_commands_and_a_registered_path(cluster, tmp_path):
    nomad, agent = with_nomad_cli(cluster), cluster.agents[0]
    nomad.env["NOMAD_TOKEN"] = cluster.api.token
    (tmp_path / "kept").touch()
    nomad.cli("volume", "create", cluster.job_file(VOLUME % "made"))
    spec = f'type = "host"\nname = "own"\nnode_id = "{agent.node_id}"\nhost_path = "{tmp_path}"'
    nomad.cli("volume", "register", cluster.job_file(spec))
    assert "made" in nomad.cli("volume", "status").stdout
    (made,), (own,) = named(cluster, "made"), named(cluster, "own")
    assert str(tmp_path) in nomad.cli("volume", "status", own["ID"][:8]).stdout

    cluster.cli("volume", "create", "-id=made", "-", input=VOLUME.replace("750", "755") % "made")
    assert stat.S_IMODE(Path(made["HostPath"]).stat().st_mode) == 0o755
    for volume in (made, own):
        nomad.cli("volume", "delete", "-type=host", volume["ID"][:8])
    assert ((tmp_path / "kept").exists(), Path(made["HostPath"]).exists()) == (True, False)


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        (CREATE, {"Name": "../a"}, "name has"),
        (CREATE, {"Name": "static"}, "has a volume of that name"),
        (CREATE, {"PluginID": "lvm"}, "only plugin"),
        (CREATE, {"Namespace": "none"}, "does not exist"),
        (CREATE, {"NodePool": "gpu"}, "not in the pool"),
        (CREATE, {"Parameters": {"mode": "rwx"}}, "octal mode"),
        (CREATE, {"RequestedCapacityMaxBytes": 1}, "capacity_max"),
        (CREATE, {"RequestedCapacityMinBytes": 2**60}, "bytes free"),
        (CREATE, {"RequestedCapabilities": [{"AttachmentMode": "block-device"}]}, "can enforce"),
        (CREATE, {"ID": "../a"}, "not found"),
        (REGISTER, {"HostPath": "relative"}, "absolute"),
        (REGISTER, {"HostPath": "/no/such/path"}, "No such file"),
    ],
)
def test_a_wrong_volume_is_refused(cluster, route, fields, cause):
    volume = {"Name": "wrong", "PluginID": "mkdir", "NodeID": cluster.agents[1].node_id} | fields
    reply = cluster.api.request("PUT", route, {"Volume": volume})
    assert (reply.status // 100, cause in reply.text, named(cluster, "wrong")) == (4, True, [])


def test_a_token_that_may_write_jobs_may_create_but_not_register(cluster):
    api = cluster.api
    api.put("/v1/acl/policy/team", {"Rules": 'namespace "team" { policy = "write" }'})
    token = api.put("/v1/acl/token", {"Type": "client", "Policies": ["team"]})["SecretID"]
    team, volume = Http(api.url, token), {"Name": "ours", "PluginID": "mkdir", "Namespace": "team"}
    ours = team.put(CREATE, {"Volume": volume})["Volume"]
    theirs = api.put(CREATE, {"Volume": {"Name": "theirs", "PluginID": "mkdir"}})["Volume"]
    assert [each["Name"] for each in team.get("/v1/volumes", namespace="*")] == ["ours"]
    for method, route, body in (
        ("PUT", CREATE, volume | {"Namespace": "default"}),
        ("PUT", CREATE, volume | {"ID": theirs["ID"], "Name": "theirs"}),
        ("PUT", REGISTER, volume | {"NodeID": ours["NodeID"], "HostPath": str(cluster.directory)}),
        ("GET", f"/v1/volume/host/{theirs['ID']}", None),
        ("DELETE", f"/v1/volume/host/{ours['ID']}", None),
    ):
        assert team.request(method, route, body and {"Volume": body}).status == 403
    wait_for(lambda: "host volumes: ours" in api.request("DELETE", "/v1/namespace/team").text)

    Path(ours["HostPath"]).rmdir()
    api.put(CREATE, {"Volume": {"Name": "next", "PluginID": "mkdir", "NodeID": ours["NodeID"]}})
    assert team.get(f"/v1/volume/host/{ours['ID']}")["State"] == "unavailable"
    api.delete(f"/v1/volume/host/{ours['ID']}")


@pytest.mark.soak
def test_volumes_outlive_the_servers_data_and_an_orphan_keeps_its_own(cluster, busybox):
    api = cluster.api
    cluster.cli("volume", "create", "-", input=VOLUME % "data")
    cluster.submit(writer("db", busybox))
    (before,) = named(cluster, "data")
    wait_for(Path(before["HostPath"], "rows").exists)

    cluster.server.configure(f'server {{ data_dir = "{cluster.directory}/empty" }}\n{ACL}')
    api.token = ""
    cluster.restart(cluster.server)
    api.token = api.put("/v1/acl/bootstrap")["SecretID"]
    (after,) = wait_for(lambda: named(cluster, "data"))
    assert (after["ID"], after["Allocations"]) == (before["ID"], [])
    assert "uses the volume" in api.request("DELETE", f"/v1/volume/host/{after['ID']}").text
