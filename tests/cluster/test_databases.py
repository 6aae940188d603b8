"""PostgreSQL as a task keeps every row that it has acknowledged, whatever happens around it."""

import itertools
import json
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.support import NO_REBALANCE, Cluster, wait_for
from tests.support.jobs import SLOW_TO_KILL, shell_job
from tests.support.ports import PortBlock
from tests.support.postgres import postgres_programs, sql
from tests.support.tasks import events

# Like the official image, it makes a new database if it finds none.
SCRIPT = """
    cd {place} || exit
    [ -e db/PG_VERSION ] || {bin}/initdb -Ddb -Utest -Atrust --no-locale -N
    exec {bin}/postgres -Ddb -h127.0.0.1 -p{port} -k '' -cshared_buffers=16MB
"""
QUICK = """
    update { max_parallel = 0 }
    migrate { min_healthy_time = "100ms" }
    reschedule {
      delay          = "5s"
      delay_function = "constant"
      unlimited      = true
    }
"""
STORAGE = {
    "sticky disk": "ephemeral_disk { sticky = true }",
    "host volume": 'volume "db" {\n type = "host"\n source = "db"\n}',
}


@pytest.fixture
def cluster():
    """PostgreSQL will not run as root, and nobody else may enter pytest's directories."""
    with tempfile.TemporaryDirectory(prefix="trimtab-databases-") as directory:
        Path(directory).chmod(0o755)
        with Cluster(Path(directory)) as cluster:
            yield cluster


class Writer(threading.Thread):
    """Inserts rows all the time, and remembers those whose commit was acknowledged."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.acknowledged, self.done = url, [], threading.Event()

    def run(self):
        numbers = itertools.count()
        while not self.done.wait(0.05):
            with suppress(psycopg.Error), psycopg.connect(self.url, autocommit=True) as db:
                db.execute("CREATE TABLE IF NOT EXISTS rows (number int)")
                while not self.done.wait(0.01):
                    db.execute("INSERT INTO rows VALUES (%s)", [number := next(numbers)])
                    self.acknowledged.append(number)

    def check(self):
        """Wait for new rows, and see that none is missing."""
        before = len(self.acknowledged)
        wait_for(lambda: len(self.acknowledged) > before + 5, "PostgreSQL to take rows")
        acknowledged = set(self.acknowledged)
        assert acknowledged <= {number for (number,) in sql(self.url, "SELECT * FROM rows")}


@pytest.mark.parametrize(
    "storage", ["sticky disk", pytest.param("host volume", marks=pytest.mark.soak)]
)
def test_no_acknowledged_row_is_lost(cluster, request, storage):
    programs, ports = postgres_programs(), PortBlock()
    request.addfinalizer(ports.close)
    server = cluster.add_server(NO_REBALANCE)
    for name in ("a", "b"):  # each has a volume of the same name
        (volume := cluster.directory / f"{name}-volume").mkdir()
        volume.chmod(0o777)
        cluster.add_agent(
            f'client {{\n alloc_dir = "{cluster.directory}/{name}-alloc"\n gc_interval = "200ms"\n'
            f' gc_max_allocs = 0\n host_volume "db" {{ path = "{volume}" }}\n'
            '}\nplugin "docker" {\n config {\n volumes { enabled = true }\n }\n}',
            name=name,
        )
    sticky = storage == "sticky disk"

    def run(version):
        place = "$NOMAD_ALLOC_DIR/data" if sticky else "/db"
        script = SCRIPT.format(bin=programs, port=ports.ports[0], place=place)
        task = f'{SLOW_TO_KILL}kill_signal = "SIGINT"\nenv {{ VERSION = {version} }}\n'
        task += 'user = "nobody"\n' if os.getuid() == 0 or not sticky else ""
        parts = {"group": QUICK + STORAGE[storage], "task": task, "memory": 256}
        if not sticky:  # only a container can mount it, and this one runs the host's PostgreSQL
            shared = {"/usr", "/lib", "/lib64", str(programs.parent)}
            binds = [f"{path}:{path}:ro" for path in sorted(shared) if Path(path).exists()]
            parts["task"] += 'volume_mount {\n volume = "db"\n destination = "/db"\n}'
            parts["config"] = f'network_mode = "host"\nvolumes = {json.dumps(binds)}'
            parts["image"] = request.getfixturevalue("busybox")
        cluster.submit(shell_job("db", script, **parts))

    def replacement_of(old):
        wait_for(lambda: cluster.wait_running("db")[0]["ID"] != old["ID"])
        writer.check()
        return cluster.wait_running("db")[0]

    writer = Writer(f"postgresql://test@127.0.0.1:{ports.ports[0]}/postgres?connect_timeout=5")
    request.addfinalizer(writer.done.set)
    writer.start()
    run(1)
    first = replacement_of({"ID": None})

    # A drain carries a disk over. A volume waits for its node.
    cluster.cli("node", "drain", "-enable", "-yes", "-detach", "-force", first["NodeID"])
    if not sticky:
        wait_for(lambda: cluster.allocations("db", "complete"))
        wait_for(lambda: not cluster.api.get(f"/v1/node/{first['NodeID']}")["Drain"])
        cluster.cli("node", "eligibility", "-enable", first["NodeID"])
    alloc = replacement_of(first)
    assert (alloc["NodeID"] != first["NodeID"]) == sticky
    agent = cluster.agent_of(alloc)

    run(2)
    alloc = replacement_of(alloc)

    cluster.restart(agent)
    writer.check()

    cluster.api.delete("/v1/job/db")
    wait_for(lambda: not cluster.allocations("db", "running"))
    cluster.cli("system", "gc")
    cluster.api.put("/v1/client/gc", node_id=agent.node_id)
    run(2)
    alloc = replacement_of(alloc)

    # An older database, from before an update. Its allocation must wait for the orphan.
    server.kill()
    copy = shutil.copytree(server.data_dir, cluster.directory / "copy")
    cluster.start(server)
    run(3)
    newer = replacement_of(alloc)
    cluster.cli("system", "gc")
    server.kill()
    agent.kill()
    shutil.rmtree(server.data_dir)
    copy.rename(server.data_dir)
    cluster.start(server, agent)
    assert [orphan["ID"] for orphan in cluster.node(agent)["Orphans"]] == [newer["ID"]]

    def waits():
        latest = cluster.allocations("db")[-1]
        return latest["TaskStates"] and "for orphan" in str(events(cluster, latest, "Task Setup"))

    wait_for(waits)
    writer.check()
    cluster.cli("node", "orphans", "-stop")
    replacement_of(newer)
