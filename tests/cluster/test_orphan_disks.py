"""What a restore leaves on a real agent: a disk that nothing claims, and finished batch work."""

from pathlib import Path

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.tasks import NO_RESCHEDULE, alloc_dir

STICKY = "ephemeral_disk { sticky = true }\nupdate { max_parallel = 0 }"


def test_a_restore_repeats_no_work_and_only_a_command_deletes_an_orphans_disk(cluster):
    cluster.add_server()
    agent, runs = cluster.add_agent(), cluster.directory / "runs"
    cluster.cli("node", "eligibility", "-disable", agent.node_id)
    once = {"type": "batch", "group": NO_RESTART + NO_RESCHEDULE}
    cluster.submit(shell_job("work", f"echo run >> {runs}", **once))
    old = cluster.api.checked("GET", "/v1/operator/snapshot").body
    cluster.cli("node", "eligibility", "-enable", agent.node_id)
    for version in (0, 1):  # the second takes the disk of the first over
        script = f"echo {version} >> $NOMAD_ALLOC_DIR/data/rows; exec sleep 600"
        cluster.submit(shell_job("db", script, group=STICKY))
        wait_for(lambda version=version: cluster.wait_running("db")[0]["JobVersion"] == version)
    (db,) = cluster.wait_running("db")
    rows = alloc_dir(cluster, db) / "alloc/data/rows"
    wait_for(lambda: cluster.allocations("work", "complete") and "1" in rows.read_text())

    cluster.api.put("/v1/operator/snapshot", old)
    wait_for(lambda: cluster.node(agent)["Orphans"])
    cluster.cli("node", "eligibility", "-enable", agent.node_id)
    wait_for(lambda: cluster.api.get("/v1/job/work")["Status"] == "dead")
    assert runs.read_text() == "run\n"
    assert "has succeeded on" in cluster.cli("why", "work").stdout

    disks, delete = f"/v1/node/{agent.node_id}/orphans/disks", f"-delete-disk={db['ID'][:8]}"
    assert "No disks" in cluster.cli("node", "orphans", delete, code=1).stderr  # it still runs
    cluster.cli("node", "orphans", "-stop")
    (disk,) = wait_for(lambda: cluster.api.get(disks))
    assert (disk["Name"], Path(disk["Path"])) == ("db.main[0]", rows.parents[2])
    assert db["ID"][:8] in cluster.cli("node", "orphans", "-disks").stdout

    # No claim protects this disk, and yet its host must not be given back.
    cluster.api.delete("/v1/job/work", purge="true")
    wait_for(lambda: not cluster.node(agent)["Orphans"] and cluster.node(agent)["HoldsData"])
    assert not cluster.api.get("/v1/operator/capacity")["Removable"]
    drained = cluster.cli("node", "drain", "-enable", "-yes", agent.node_id).stdout
    assert f"`trimtab node orphans -disks {agent.node_id[:8]}`" in drained

    cluster.cli("node", "orphans", delete)
    assert cluster.api.get(disks) == []
    wait_for(lambda: cluster.api.get("/v1/operator/capacity")["Removable"])
    assert list(rows.parents[3].glob("*/alloc/data/rows")) == []
