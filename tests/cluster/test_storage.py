"""Claims on host volumes, and data that keeps a group of one in place, on real agents."""

import io
import re

import pytest

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import shell_job
from tests.support.tasks import logs

MOUNT = 'volume_mount {\n volume = "data"\n destination = "/data"\n }\n'
VOLUME = 'volume "data" {\n type = "host"\n source = "pg"\n per_alloc = true\n }\n'
QUICK = 'update { max_parallel = 0 }\n migrate { min_healthy_time = "100ms" }\n'


@pytest.fixture(scope="module")
def cluster(module_cluster, docker_engine):
    module_cluster.add_server(NO_REBALANCE)
    for name in ("a", "b"):
        (path := module_cluster.directory / f"volume-{name}").mkdir()
        (path / "name").write_text(name)
        module_cluster.add_agent(f'client {{\n host_volume "pg[0]" {{ path = "{path}" }}\n}}')
    return module_cluster


def test_a_group_of_one_that_has_written_data_stays(cluster, docker_engine, busybox):
    dockerfile = f"FROM {busybox}\nRUN mkdir /db && touch /db/seed\nVOLUME /db\n"
    image, _ = docker_engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), rm=True)
    group = QUICK + 'meta { trimtab_move = "start_first" }'
    scripts = {"idle": ":", "in-volume": "touch /db/row", "in-data": "touch /alloc/data/x"}
    try:
        for name, script in scripts.items():
            cluster.submit(shell_job(name, f"{script}; sleep 3600", image=image.id, group=group))

        def staying():
            stays = cluster.cli("rebalance", "-dry-run").stdout.splitlines()
            return {
                name for name in scripts for line in stays if name in line and "written" in line
            }

        wait_for(lambda: staying() >= {"in-volume", "in-data"})
        assert "idle" not in staying()
    finally:
        for name in scripts:
            cluster.api.delete(f"/v1/job/{name}")
        wait_for(lambda: not cluster.containers(docker_engine, stopped=True))
        image.remove()


def test_a_drain_waits_for_a_host_volume_and_names_the_command_that_releases_it(cluster, busybox):
    script = "cat /data/name; echo; sleep 3600"
    cluster.submit(shell_job("db", script, image=busybox, group=VOLUME + QUICK, task=MOUNT))
    (old,) = cluster.wait_running("db")
    first = wait_for(lambda: logs(cluster, old))
    listed = cluster.cli("volume", "claim", "list", "-job=db").stdout
    assert re.search(rf"db.main\[0\] +{old['NodeName']} +current +host volume pg\[0\]", listed)

    plan = cluster.cli("node", "drain", "-dry-run", old["NodeID"]).stdout
    assert "It would wait for db.main[0]: its data (host volume pg[0])" in plan
    assert "Moving" not in plan

    cluster.cli("node", "drain", "-enable", "-yes", "-detach", old["NodeID"])
    (command,) = re.findall(
        r"`trimtab (volume claim delete) (\w+)`", cluster.cli("why", "db").stdout
    )
    cluster.cli(*command[0].split(), "-y", command[1])
    wait_for(lambda: cluster.allocations("db", "complete"))
    (new,) = cluster.wait_running("db")
    assert {first, wait_for(lambda: logs(cluster, new))} == {"a\n", "b\n"}
