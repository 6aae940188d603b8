"""Writes the current stored formats as fixtures for later releases: `python -m tests.formats.keep`.

Run it for each new format version, and to add new fields to the newest. Once a release has written
a format, what its fixture holds must stay readable.
"""

import gzip
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from tests.formats.shapes import stored_shapes
from tests.support import Cluster, wait_for
from tests.support.jobs import HTTP_PORT, shell_job
from tests.support.postgres import Postgres, add_server_on
from trimtab_server.store.migrations import newest_version

TOKEN = "00000000-0000-4000-8000-000000000001"
ACL = "acl { enabled = true }"
SERVICE = 'service {\n name = "web"\n port = "http"\n provider = "nomad"\n }\n'


def fill(cluster):
    api = cluster.api
    api.token = api.put("/v1/acl/bootstrap", {"BootstrapSecret": TOKEN})["SecretID"]
    api.put("/v1/acl/policy/read", {"Name": "read", "Rules": 'node { policy = "read" }'})
    api.put("/v1/namespace/staging", {"Name": "staging"})
    api.put("/v1/var/secret", {"Items": {"password": "swordfish"}})
    api.put("/v1/operator/scheduler/configuration", {"SchedulerAlgorithm": "binpack"})
    cluster.simulate(2)
    for script in ("exec sleep 1", "exec sleep 2"):
        cluster.submit(shell_job("web", script, count=2, group=HTTP_PORT + SERVICE))
        wait_for(lambda: api.get("/v1/job/web/deployment")["Status"] == "successful")
    cluster.submit(shell_job("too-large", memory=10**7))
    cluster.submit(shell_job("nightly", type="batch", job='periodic { crons = ["0 3 29 2 *"] }'))


def keep(directory, scratch):
    directory.mkdir(exist_ok=True)
    with Cluster(scratch / "sqlite") as cluster:
        server = add_server_on(cluster, "", ACL)
        fill(cluster)
        snapshot = cluster.api.checked("GET", "/v1/operator/snapshot").body
        server.stop()
        shutil.copyfile(server.data_dir / "server/state.db", directory / "state.db")
    (directory / "backup.snap").write_bytes(snapshot)
    with closing(Postgres()) as postgres, Cluster(scratch / "postgres") as cluster:
        url = postgres.new_database()
        server = add_server_on(cluster, url)
        cluster.api.put("/v1/operator/snapshot", snapshot)
        server.stop()
        (directory / "postgres.sql.gz").write_bytes(gzip.compress(postgres.dump(url).encode()))
    (directory / "shapes.json").write_text(json.dumps(stored_shapes(), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(Path(__file__).parent / str(newest_version()), Path(scratch))
