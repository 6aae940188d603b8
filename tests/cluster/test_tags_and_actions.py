"""Version tags and actions, through this command line and Nomad's."""

import pytest

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.nomad_cli import with_nomad_cli

ACTION = """
action "greet" {
  command = "/bin/sh"
  args    = ["-c", "echo hi $NOMAD_TASK_NAME; exit 3"]
}
"""


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server("server { job_tracked_versions = 2 }", client=True)
    return module_cluster


def parse(cluster, hcl):
    return cluster.api.put("/v1/jobs/parse", {"JobHCL": hcl})


def test_a_tag_keeps_its_version_and_its_job(cluster):
    api, nomad = cluster.api, with_nomad_cli(cluster)

    def submit(mark):
        job = parse(cluster, shell_job("shop", count=0))
        api.put("/v1/jobs", {"Job": job | {"Meta": {"mark": mark}}})

    def tags():
        api.put("/v1/system/gc")
        versions = api.get("/v1/job/shop/versions")["Versions"]
        return {each["Version"]: (each["VersionTag"] or {}).get("Name") for each in versions}

    submit("a")
    cluster.cli("job", "tag", "apply", "-name=good one", "-description=Works", "shop")
    submit("b")
    nomad.cli("job", "tag", "apply", "-name=next", "shop")
    for mark in "cdef":
        submit(mark)
    assert tags() == {5: None, 4: None, 1: "next", 0: "good one"}
    for name, version, status in (("next", 5, 409), ("12", 5, 400), ("other", 2, 404)):
        path = f"/v1/job/shop/versions/{name}/tag"
        assert api.request("PUT", path, {"Version": version}).status == status

    cluster.restart(cluster.server)
    history = cluster.cli("job", "history", "-diff-tag=good one", "shop").stdout
    assert ("Works" in history, '"a" => "f"' in history) == (True, True)
    cluster.cli("job", "revert", "-detach", "shop", "good one")
    assert api.get("/v1/job/shop")["Meta"] == {"mark": "a"}
    nomad.cli("job", "revert", "-detach", "shop", "next")
    assert api.get("/v1/job/shop")["Meta"] == {"mark": "b"}

    nomad.cli("job", "tag", "unset", "-name=next", "shop")
    api.delete("/v1/job/shop")
    wait_for(lambda: api.get("/v1/job/shop")["Status"] == "dead")
    assert tags() == {8: None, 7: None, 0: "good one"}
    cluster.cli("job", "tag", "unset", "-name=good one", "shop")
    api.put("/v1/system/gc")
    assert api.request("GET", "/v1/job/shop").status == 404


def test_an_action_runs_in_its_task(cluster):
    cluster.submit(shell_job("app", task=ACTION))
    (alloc,) = cluster.wait_running("app")
    (listed,) = cluster.api.get("/v1/job/app/actions")
    assert (listed["Name"], listed["TaskGroupName"], listed["TaskName"]) == (
        "greet",
        "main",
        "main",
    )
    nomad, whole = with_nomad_cli(cluster), ("-job=app", "-group=main", "-task=main")
    for cli, flags in (
        (cluster, ["-job=app"]),
        (cluster, [f"-alloc={alloc['ID']}"]),
        (nomad, whole),
    ):
        assert cli.cli("job", "action", *flags, "greet", code=3).stdout == "hi main\n"
    assert "It has: greet" in cluster.cli("job", "action", "-job=app", "wave", code=1).stderr

    query = {"action": "wave", "allocID": alloc["ID"], "task": "main"}
    assert 'no action "wave"' in cluster.api.request("GET", "/v1/job/app/action", **query).text
    cluster.submit(shell_job("other", count=0))
    assert "allocID must" in cluster.api.request("GET", "/v1/job/other/action", **query).text


@pytest.mark.parametrize(
    ("block", "cause"), [(ACTION * 2, "several actions"), ('action "a" {}', "needs a command")]
)
def test_a_wrong_action_is_refused(cluster, block, cause):
    assert (
        cause
        in cluster.cli(
            "job", "validate", cluster.job_file(shell_job("bad", task=block)), code=1
        ).stderr
    )
