"""Artifacts from moto's S3, on loopback."""

import hashlib
import json
from urllib.parse import parse_qs, urlsplit

import pytest
import uvloop

from tests.unit.taskfiles.origin import tar
from trimtab_agent.artifacts import ArtifactError, fetch, s3
from trimtab_agent.artifacts.http import Download
from trimtab_agent.artifacts.source import parse_source
from trimtab_shared.config.client import ArtifactConfig, CloudConfig
from trimtab_shared.model.task import Artifact

boto3 = pytest.importorskip("boto3")
KEYS = {"aws_access_key_id": "id", "aws_access_key_secret": "se/sa+me"}
OBJECTS = {"app": b"one", "site/a b+c.txt": b"a", "site/css/é": b"b", "site/x/": b"", "site2": b""}


def client(endpoint):
    config = pytest.importorskip("botocore.config").Config(signature_version="s3v4")
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "se/sa+me"}
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=config, **keys)


@pytest.fixture(scope="module")
def store():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    store = client(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    store.create_bucket(Bucket="files")
    store.put_bucket_versioning(Bucket="files", VersioningConfiguration={"Status": "Enabled"})
    for key, body in (OBJECTS | {"app.tgz": tar({"bin/run": b"run"}, "gz")}).items():
        store.put_object(Bucket="files", Key=key, Body=body)
    store.put_object(Bucket="files", Key="open", Body=b"public", ACL="public-read")
    yield store
    server.stop()


@pytest.fixture
def get(alloc, store):
    def get(key, options=KEYS, aws=None, limits=None, **fields):
        source = f"s3::{store.meta.endpoint_url}/files/{key}"
        artifact, local = Artifact(source=source, options=options, **fields), alloc / "web/local"
        uvloop.run(fetch(artifact, local.parent, alloc, str, limits or ArtifactConfig(), aws=aws))
        return {str(p.relative_to(local)): p.read_bytes() for p in local.rglob("*") if p.is_file()}

    return get


@pytest.mark.parametrize(
    ("key", "files"),
    [
        ("app", {"app": b"one"}),
        ("app.tgz", {"bin/run": b"run"}),
        ("app.tgz//bin", {"run": b"run"}),
        ("site", {"a b+c.txt": b"a", "css/é": b"b"}),
        ("site/css/", {"é": b"b"}),
    ],
)
def test_an_object_an_archive_or_a_prefix(get, key, files):
    assert get(key) == files


def test_a_version_with_its_checksum(get, store):
    old = store.put_object(Bucket="files", Key="changed", Body=b"old")["VersionId"]
    store.put_object(Bucket="files", Key="changed", Body=b"new")
    checked = KEYS | {"checksum": hashlib.sha256(b"old").hexdigest()}
    with pytest.raises(ArtifactError, match="checksum is"):
        get("changed", checked)
    assert get("changed", checked | {"version": old}) == {"changed": b"old"}


@pytest.mark.parametrize(
    ("key", "options", "limits", "cause"),
    [
        ("nothing", KEYS, {}, "no such object"),
        ("site", KEYS | {"checksum": "0" * 32}, {}, "need one object"),
        ("site", KEYS, {"http_max_size": 1}, "http_max_size"),
        ("site", KEYS, {"decompression_file_count_limit": 1}, "file_count_limit"),
        ("app", KEYS | {"aws_profile": "admin"}, {}, "takes only the options"),
        ("app", {"aws_access_key_secret": "se/sa+me"}, {}, "give both"),
    ],
)
def test_refusals_name_their_cause_and_no_secret(get, key, options, limits, cause):
    with pytest.raises(ArtifactError, match=cause) as refusal:
        get(key, options, limits=ArtifactConfig(**limits))
    assert "sa+me" not in str(refusal.value)


def test_only_a_cloud_block_lets_a_job_use_the_hosts_credentials(get, monkeypatch):
    asked = []

    async def read(imds, name):
        asked.append(name)
        keys = {"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "session"}
        return json.dumps(keys) if name.endswith("/worker") else "worker"

    monkeypatch.setattr(s3.Imds, "read", read)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with pytest.raises(ArtifactError, match="403"):
        get("app", {})
    assert (get("open", {}), asked) == ({"open": b"public"}, [])
    assert get("app", {}, CloudConfig(metadata_url="http://127.0.0.1:1"))["app"] == b"one"
    assert asked == ["iam/security-credentials/", "iam/security-credentials/worker"]


def test_a_signature_is_the_one_that_boto3_makes():
    """moto does not check signatures."""
    source = parse_source("s3::http://127.0.0.1:1/files/a b+é~", {"version": "v/1 +"})
    bucket = s3.Bucket(Download(source, {}, False, 0, ""), s3.Keys("id", "se/sa+me"))
    theirs, params = client("http://127.0.0.1:1"), {"Bucket": "files", "Key": "a b+é~"}
    while True:  # until both are made in the same second
        url = theirs.generate_presigned_url("get_object", params | {"VersionId": "v/1 +"})
        expected, ours = (
            parse_qs(urlsplit(url).query),
            parse_qs(bucket.object(bucket.key).source.query),
        )
        if expected["X-Amz-Date"] == ours["X-Amz-Date"]:
            break
    assert ours == expected


@pytest.mark.parametrize(
    ("written", "host", "region"),
    [
        ("s3://my.files/a/b", "s3", None),
        ("s3://my.files/a/b?region=eu-west-1", "s3.eu-west-1", "eu-west-1"),
        ("my.files.s3.amazonaws.com/a/b", "s3", None),
        ("s3://my.files.s3-eu-west-1.amazonaws.com/a/b", "s3.eu-west-1", "eu-west-1"),
        (
            "s3::https://s3.us-gov-west-1.amazonaws.com/my.files/a/b",
            "s3.us-gov-west-1",
            "us-gov-west-1",
        ),
    ],
)
def test_the_ways_to_name_a_bucket(written, host, region):
    source = parse_source(written, {})
    assert (source.getter, source.options.get("region")) == ("s3", region)
    assert source.url == f"https://{host}.amazonaws.com/my.files/a/b"
