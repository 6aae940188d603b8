"""Artifacts and disks in real jobs, seen through `alloc fs`."""

import hashlib

import pytest

from tests.support import NO_REBALANCE, require_program, wait_for
from tests.support.jobs import shell_job
from tests.unit.taskfiles.origin import serving, tar

RETRY = 'restart {\n attempts = 3\n delay = "100ms"\n mode = "fail"\n }\n'


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agents(2)
    return module_cluster


@pytest.fixture
def origin(tmp_path):
    with serving(tmp_path) as origin:
        yield origin


def artifact(source, more=""):
    return f'artifact {{\n source = "{source}"\n {more}\n }}\n'


def fs(cluster, alloc, path, *flags, code=0):
    done = cluster.cli("alloc", "fs", *flags, alloc["ID"][:8], path, code=code)
    return done.stdout + done.stderr


def test_a_task_runs_what_was_fetched(cluster, origin):
    require_program("git")
    origin.repository("conf", {"etc/in.tpl": 'I am {{ env "NOMAD_JOB_NAME" }}\n'})
    archive = origin.pages["/fetcher.tgz"] = tar({"run": b"#!/bin/sh\ncat local/out\n"}, "gz")
    checksum = f'options {{\n checksum = "sha256:{hashlib.sha256(archive).hexdigest()}"\n }}'
    task = (
        artifact(origin.url + "/${NOMAD_JOB_NAME}.tgz", checksum)
        + artifact(f"git::{origin.url}/git/conf//etc", 'destination = "local/conf"')
        + 'template {\n source = "local/conf/in.tpl"\n destination = "local/out"\n }\n'
    )
    cluster.submit(shell_job("fetcher", "local/run", type="batch", task=task))
    (alloc,) = wait_for(lambda: cluster.allocations("fetcher", "complete"))
    assert cluster.cli("alloc", "logs", alloc["ID"]).stdout == "I am fetcher\n"
    assert "in.tpl" in fs(cluster, alloc, "main/local/conf")
    assert "-rwxr-xr-x" in fs(cluster, alloc, "main/local/run", "-stat")


def test_a_failed_download_is_retried_under_the_restart_block(cluster, origin):
    statuses = [200, 404]
    origin.pages["/flaky"] = lambda to: to.reply(statuses.pop(), b"body")
    cluster.submit(shell_job("flaky", task=artifact(f"{origin.url}/flaky"), group=RETRY))
    (alloc,) = cluster.wait_running("flaky")
    assert fs(cluster, alloc, "main/local/flaky") == "body"

    source = origin.url.replace("//", "//me:hunter2@") + "/missing?token=hunter2"
    cluster.submit(shell_job("missing", task=artifact(source), group=RETRY))
    alloc = wait_for(lambda: cluster.allocations("missing", "failed"))[0]
    cluster.api.delete("/v1/job/missing")
    states = str(alloc["TaskStates"])
    assert "status 404" in states
    assert alloc["TaskStates"]["main"]["Restarts"] > 0
    assert "hunter2" not in states + "".join(daemon.log for daemon in cluster.daemons)


def test_alloc_fs_stays_in_the_allocation_and_out_of_secrets(cluster, tmp_path):
    (tmp_path / "file").write_text("hunter2")
    script = f"""echo hunter2 > secrets/token; cd local; mkfifo fifo; ln -s {tmp_path} out
        ln -s ../secrets/token token; ln -s lines inside; seq 3 > lines; exec sleep 3600"""
    cluster.submit(shell_job("planter", script))
    (alloc,) = cluster.wait_running("planter")
    wait_for(lambda: fs(cluster, alloc, "main/local/inside") == "1\n2\n3\n")
    assert fs(cluster, alloc, "main/local/lines", "-tail", "-n", "1") == "3\n"
    for path, cause in {
        "main/secrets/token": "private directory",
        "main/local/token": "private directory",
        "main/local/out/file": "leads out",
        "../..": "leads out",
        "main/local/fifo": "not a regular file",
    }.items():
        assert cause in fs(cluster, alloc, path, code=1)


def test_a_disk_stays_on_its_node_and_then_migrates(cluster):
    def job(word):
        script = (
            f'echo {word} | tee -a local/words >> "$NOMAD_ALLOC_DIR/data/words"; exec sleep 999'
        )
        disk = "ephemeral_disk {\n sticky = true\n migrate = true\n }\n"
        return shell_job("keeper", script, group=disk + "update {\n max_parallel = 0\n }\n")

    def running_with(*words):
        def found():
            (alloc,) = cluster.wait_running("keeper")
            for path in ("main/local/words", "alloc/data/words"):
                assert fs(cluster, alloc, path).split() == list(words)
            return alloc

        return wait_for(found)

    cluster.submit(job("one"))
    first = running_with("one")
    cluster.submit(job("two"))
    assert running_with("one", "two")["NodeID"] == first["NodeID"]
    cluster.api.put(f"/v1/node/{first['NodeID']}/drain", {"DrainSpec": {"Deadline": 10**11}})
    assert running_with("one", "two", "two")["NodeID"] != first["NodeID"]
