"""What earlier releases stored is still read. keep.py writes a directory for each format."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.formats.keep import ACL, TOKEN
from tests.formats.shapes import stored_shapes
from tests.support.postgres import add_server_on, sql
from trimtab_server.store.migrations import newest_version

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", range(1, newest_version() + 1))
@pytest.mark.parametrize("file", ["state.db", "postgres.sql.gz", "backup.snap"])
def test_a_server_takes_up_a_kept_cluster(cluster, request, version, file):
    kept, url = HERE / str(version) / file, ""
    if file == "postgres.sql.gz":
        url = request.getfixturevalue("postgres").new_database()
        sql(url, gzip.decompress(kept.read_bytes()).decode())
    server = add_server_on(cluster, url, ACL, start=False)
    if file == "state.db":
        (server.data_dir / "server").mkdir(parents=True)
        shutil.copy(kept, server.data_dir / "server")
    api = cluster.start(server).api
    if file == "backup.snap":
        api.token = api.put("/v1/acl/bootstrap")["SecretID"]
        api.put("/v1/operator/snapshot", kept.read_bytes())
        disabled = [each["AccessorID"] for each in api.get("/v1/acl/tokens") if each["Disabled"]]
        api.put("/v1/acl/tokens/enable", {"Accessors": disabled})
    api.token = TOKEN

    assert sorted(job["ID"] for job in api.get("/v1/jobs")) == ["nightly", "too-large", "web"]
    versions = api.get("/v1/job/web/versions")["Versions"]
    scripts = [job["TaskGroups"][0]["Tasks"][0]["Config"]["args"][1] for job in versions]
    assert scripts == ["exec sleep 2", "exec sleep 1"]
    assert [alloc["JobVersion"] for alloc in cluster.allocations("web", "running")] == [1, 1]
    assert api.get("/v1/job/web/deployment")["Status"] == "successful"
    assert len(api.get("/v1/service/web")) == len(api.get("/v1/nodes")) == 2
    assert api.get("/v1/var/secret")["Items"] == {"password": "swordfish"}
    assert api.get("/v1/acl/policy/read")["Rules"] == 'node { policy = "read" }'
    assert api.get("/v1/namespace/staging")["Name"] == "staging"
    settings = api.get("/v1/operator/scheduler/configuration")["SchedulerConfig"]
    assert settings["SchedulerAlgorithm"] == "binpack"


def as_stored(place):
    """A field of an array is stored by its position, so its name may change."""
    return re.sub(r"(\.\d+):\w+", r"\1", place)


# Blocks that format 1 kept as plain maps. They had passed the job's schema, so they decode.
TYPED_SINCE = re.compile(r"Tasks\[\]\.(Identity|Identities\[\]|Vault|Secrets\[\])\{\} any")


def test_records_have_changed_only_in_ways_that_need_no_migration():
    """A field may be added with a default. Anything else needs an entry in MIGRATIONS."""
    kept = json.loads((HERE / str(newest_version()) / "shapes.json").read_text())
    today = stored_shapes()
    for kind, places in kept.items():
        places = [place for place in places if not TYPED_SINCE.search(place)]
        old, new = set(map(as_stored, places)), set(map(as_stored, today[kind]))
        assert {place for place in old - new if not place.endswith(" required")} == set(), kind
        # Inside a struct that is itself new, a field may be required.
        structs = {place.split()[0].rpartition(".")[0] for place in old}
        required = (place for place in new - old if place.endswith(" required"))
        assert [place for place in required if place.rpartition(".")[0] in structs] == [], kind
