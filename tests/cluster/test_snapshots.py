"""Backups: between the two stores, and back in time."""

import json
import shutil

import pytest

from tests.support import holds_for, require_program, run_cli, wait_for
from tests.support.jobs import shell_job
from tests.support.postgres import SHARED_KEY, add_server_on


def snapshot(cluster, verb, *args, **options):
    return cluster.cli("operator", "snapshot", verb, *args, **options)


def describe(cluster, name):
    snapshot(cluster, "save", name)
    return json.loads(snapshot(cluster, "inspect", "-json", name).stdout)


def test_a_cluster_moves_to_postgres_and_back_and_keeps_its_tasks(cluster, postgres):
    server = add_server_on(cluster, "")
    cluster.add_agent()
    cluster.submit(shell_job("web", count=2))
    cluster.api.put("/v1/var/secret", {"Items": {"password": "swordfish"}})
    allocations = [alloc["ID"] for alloc in cluster.wait_running("web", 2)]
    pids = cluster.task_pids()
    before = describe(cluster, "backup")
    assert (cluster.directory / "backup").stat().st_mode & 0o777 == 0o600
    assert (before["Records"]["Job"], before["Records"]["Allocation"]) == (1, 2)

    elsewhere = json.dumps(str(cluster.directory / "elsewhere"))
    for store in f'store = "{postgres.new_database()}"', f"data_dir = {elsewhere}":
        server.configure(f"server {{ {store} }}")
        cluster.restart(server)
        assert cluster.api.get("/v1/jobs") == []
        wait_for(lambda: cluster.api.get("/v1/nodes"), "the agent to meet the empty cluster")
        snapshot(cluster, "restore", "backup")

        assert cluster.api.get("/v1/var/secret")["Items"] == {"password": "swordfish"}
        wait_for(lambda: cluster.api.get(f"/v1/client/fs/ls/{allocations[0]}"))
        assert [alloc["ID"] for alloc in cluster.wait_running("web", 2)] == allocations
        assert cluster.task_pids() == pids
        after = describe(cluster, "backup")
        assert after["Cluster"] != before["Cluster"]
        assert after["Index"] > before["Index"]
        before = after

    cluster.api.delete("/v1/job/web")
    wait_for(lambda: not cluster.task_pids(), "the tasks to obey the restored cluster")


def test_an_old_snapshot_stops_no_task(cluster):
    cluster.add_server()
    agent = cluster.add_agent()
    cluster.submit(shell_job("grown", count=1))
    cluster.submit(shell_job("changed", "exec sleep 1000"))
    cluster.wait_running("grown")
    cluster.wait_running("changed")
    drain = f"/v1/node/{agent.node_id}/drain"
    cluster.api.put(drain, {"DrainSpec": {"Deadline": 3600 * 10**9}})
    old = cluster.api.checked("GET", "/v1/operator/snapshot").body

    cluster.api.put(drain, {"DrainSpec": None, "MarkEligible": True})
    cluster.submit(shell_job("grown", count=2))
    cluster.submit(shell_job("later"))
    cluster.submit(shell_job("changed", "exec sleep 2000"))
    cluster.wait_running("grown", 2)
    cluster.wait_running("later")
    wait_for(lambda: cluster.wait_running("changed")[0]["JobVersion"] == 1)
    pids = cluster.task_pids()
    index = int(cluster.api.checked("GET", "/v1/jobs").headers["X-Nomad-Index"])

    cluster.api.put("/v1/operator/snapshot", old)
    jobs = cluster.api.checked("GET", "/v1/jobs")
    assert sorted(job["ID"] for job in jobs.json()) == ["changed", "grown"]
    assert int(jobs.headers["X-Nomad-Index"]) > index
    assert cluster.node(agent)["DrainStrategy"] is None
    wait_for(lambda: len(cluster.node(agent)["Orphans"]) == 3)
    holds_for(lambda: cluster.task_pids() >= pids, 2)


def test_a_data_directory_that_is_restored_from_a_copy_stops_no_task(cluster):
    server = cluster.add_server()
    agent = cluster.add_agent()
    cluster.submit(shell_job("known"))
    (known,) = cluster.wait_running("known")
    identity = describe(cluster, "backup")["Cluster"]
    server.kill()
    copy = shutil.copytree(server.data_dir, cluster.directory / "copy")
    cluster.start(server)
    cluster.submit(shell_job("later"))
    cluster.wait_running("later")
    pids = cluster.task_pids()
    assert describe(cluster, "backup")["Cluster"] == identity  # a mere restart loses nothing

    server.kill()
    shutil.rmtree(server.data_dir)
    copy.rename(server.data_dir)
    cluster.start(server)
    wait_for(lambda: len(cluster.node(agent)["Orphans"]) == 1)
    holds_for(lambda: cluster.task_pids() == pids, 1)
    assert [alloc["ID"] for alloc in cluster.allocations("known")] == [known["ID"]]


@pytest.fixture(scope="module")
def lone(module_cluster):
    module_cluster.add_server()
    module_cluster.submit(shell_job("kept"))
    return module_cluster


def test_what_cannot_be_restored_is_refused_and_changes_nothing(lone, pytestconfig):
    good = lone.api.checked("GET", "/v1/operator/snapshot")
    foreign = (pytestconfig.rootpath / "tests/formats/1/backup.snap").read_bytes()
    assert lone.server.env.keys().isdisjoint(SHARED_KEY)
    for body, cause in [(good.body[:-9], "is damaged"), (foreign, "another encryption key")]:
        response = lone.api.request("PUT", "/v1/operator/snapshot", body)
        assert (response.status, cause in response.text) == (400, True), response.text
    (lone.directory / "cut").write_bytes(good.body[:-9])
    assert "cut is damaged" in snapshot(lone, "inspect", "cut", code=1).stderr
    after = lone.api.checked("GET", "/v1/operator/snapshot")
    assert after.headers["X-Nomad-Index"] == good.headers["X-Nomad-Index"]


def test_nomads_command_line_saves_and_restores(lone):
    def nomad(verb):
        args = ["operator", "snapshot", verb, f"-address={lone.api.url}", "by-nomad"]
        run_cli(*args, program=[require_program("nomad")], cwd=lone.directory)

    nomad("save")
    lone.api.delete("/v1/job/kept", purge=True)
    nomad("restore")
    assert lone.api.get("/v1/job/kept")["Stop"] is False
