"""Workload identities and the keyring, on a real server and agent."""

import json
import os
import socket
from base64 import b64encode
from contextlib import ExitStack, chdir, closing
from http.client import HTTPConnection

import jwt
import pytest

from tests.support import wait_for
from tests.support.credentials import RECORD, files_on_disk_with, start
from tests.support.http import Http
from tests.support.jobs import shell_job
from tests.support.nomad_cli import with_nomad_cli
from tests.support.postgres import add_server_on
from tests.support.soak import trials
from trimtab_agent.credentials.api_socket import MAX_CONNECTIONS

ISSUER = "https://jobs.example.test"
DEFAULT = "identity {\n env = true\n file = true\n}\n"
KEYS = "/v1/operator/keyring/keys"


def named(name, more):
    return f'identity {{\n name = "{name}"\n aud = ["{name}.test"]\n {more}\n}}\n'


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster
    cluster.add_server(f'acl {{ enabled = true }}\nserver {{ oidc_issuer = "{ISSUER}" }}')
    cluster.api.token = cluster.env["NOMAD_TOKEN"] = cluster.api.put("/v1/acl/bootstrap")[
        "SecretID"
    ]
    cluster.add_agent("acl { enabled = true }")
    return cluster


def verified(api, token, audience):
    keys = jwt.PyJWKSet.from_dict(Http(api.url).get("/.well-known/jwks.json"))
    key = keys[jwt.get_unverified_header(token)["kid"]]
    return jwt.decode(token, key, ["RS256"], audience=audience, leeway=5)


def through_socket(task, path, token=""):
    with closing(HTTPConnection("localhost")) as connection, chdir(task.directory / "secrets"):
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect("api.sock")
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        response = connection.getresponse()
        return response.status, response.read().decode()


def status(cluster, token, path, method="GET", body=None, **query):
    return Http(cluster.api.url, token).request(method, path, body, **query).status


def test_a_token_has_nomads_claims_and_verifies_against_the_published_keys(shared):
    blocks = DEFAULT + named("Cloud", 'ttl = "1h"\n file = true')
    task = start(shared, "claims", shell_job("claims", RECORD, task=blocks))
    token = task.env["NOMAD_TOKEN"]
    assert task.read("secrets/nomad_token") == token
    claims = verified(shared.api, token, "nomadproject.io")
    assert {name: claims[name] for name in claims.keys() - {"iat", "nbf", "jti"}} == {
        "aud": "nomadproject.io",
        "iss": ISSUER,
        "sub": "global:default:claims:main:main:default",
        "nomad_namespace": "default",
        "nomad_job_id": "claims",
        "nomad_allocation_id": task.alloc["ID"],
        "nomad_task": "main",
    }
    other = task.read("secrets/nomad_Cloud.jwt")
    claims = verified(shared.api, other, "Cloud.test")
    assert claims["exp"] - claims["iat"] == 3600
    assert "NOMAD_TOKEN_Cloud" not in task.env
    assert status(shared, other, "/v1/services") == 403  # it was made for someone else
    discovery = Http(shared.api.url).get("/.well-known/openid-configuration")
    assert discovery["jwks_uri"] == f"{ISSUER}/.well-known/jwks.json"
    assert files_on_disk_with(shared.directory, token) == []


def test_a_task_has_its_jobs_rights_until_its_allocation_ends(shared):
    for path in ("nomad/jobs/rights", "nomad/jobs/other", "team/a"):
        shared.api.put(f"/v1/var/{path}", {"Items": {"a": "b"}})
    task = start(shared, "rights", shell_job("rights", RECORD, task=DEFAULT))
    token = task.env["NOMAD_TOKEN"]
    assert task.env["NOMAD_UNIX_ADDR"] == f"unix://{task.directory}/secrets/api.sock"
    assert through_socket(task, "/v1/services")[0] == 401
    assert through_socket(task, "/v1/services", token)[0] == 200
    listed = json.loads(through_socket(task, "/v1/vars", token)[1])
    assert [variable["Path"] for variable in listed] == ["nomad/jobs/rights"]
    assert status(shared, token, "/v1/var/nomad/jobs/rights") == 200
    assert status(shared, token, "/v1/var/nomad/jobs/rights", "PUT", {"Items": {"a": "c"}}) == 403
    assert status(shared, token, "/v1/services", namespace="other") == 403
    for path in ("/v1/var/nomad/jobs/other", "/v1/var/team/a", "/v1/job/rights", "/v1/nodes", KEYS):
        assert status(shared, token, path) == 403, path

    policy = {"Name": "nodes", "Rules": 'node { policy = "read" }'}
    policy["JobACL"] = {"Namespace": "default", "JobID": "rights"}
    shared.api.put("/v1/acl/policy/nodes", policy)
    assert status(shared, token, "/v1/nodes") == 200

    with closing(HTTPConnection(shared.api.url.removeprefix("http://"), timeout=45)) as waiting:
        waiting.request("GET", "/v1/vars?index=999999&wait=5m", headers={"X-Nomad-Token": token})
        shared.api.delete("/v1/job/rights")
        response = waiting.getresponse()
        assert (response.status, b"allocation has ended" in response.read()) == (403, True)
    assert list((task.directory / "private").iterdir()) == []


def test_the_socket_takes_a_limited_number_of_connections(shared):
    task = start(shared, "greedy", shell_job("greedy", RECORD, task=DEFAULT))
    with ExitStack() as stack, chdir(task.directory / "secrets"):
        for _ in range(MAX_CONNECTIONS + 1):
            last = stack.enter_context(socket.socket(socket.AF_UNIX))
            last.connect("api.sock")
        last.settimeout(30)
        assert last.recv(1) == b""
    wait_for(lambda: through_socket(task, "/v1/services", task.env["NOMAD_TOKEN"])[0] == 200)


@pytest.mark.parametrize("token", ["a.b.c", "..", jwt.encode({}, None, "none", {"kid": "x"})])
def test_a_malformed_token_is_refused(shared, token):
    assert status(shared, token, "/v1/services") == 403


def test_tokens_are_renewed_and_the_task_is_told(shared):
    blocks = named(
        "a", 'ttl = "3s"\n file = true\n change_mode = "signal"\n change_signal = "SIGHUP"'
    )
    signalled = start(shared, "signalled", shell_job("signalled", RECORD, task=blocks))
    blocks = named("b", 'ttl = "6s"\n env = true\n change_mode = "restart"')
    restarted = start(shared, "restarted", shell_job("restarted", RECORD, task=blocks))
    in_file, in_env = signalled.read("secrets/nomad_a.jwt"), restarted.env["NOMAD_TOKEN_b"]
    wait_for(lambda: signalled.read("secrets/nomad_a.jwt") != in_file)
    wait_for(lambda: signalled.read("local/signals"))
    wait_for(lambda: restarted.env["NOMAD_TOKEN_b"] != in_env)
    assert signalled.state["Restarts"] == 0
    for job in ("signalled", "restarted"):
        shared.api.delete(f"/v1/job/{job}")


def test_a_containers_user_reads_its_token_and_may_open_the_socket(shared, busybox):
    script = '[ "$(cat /secrets/nomad_token)" = "$NOMAD_TOKEN" -a -w /secrets/api.sock ]'
    script += " && [ -w /data ] && env"
    block = DEFAULT + 'user = "4321"'
    mount = 'volumes = ["../alloc/data:/data"]'  # which the driver stages under `private`
    shared.submit(shell_job("boxed", script, image=busybox, type="batch", task=block, config=mount))
    (alloc,) = wait_for(lambda: shared.allocations("boxed", "complete"))
    expected = "NOMAD_UNIX_ADDR=unix:///secrets/api.sock"
    wait_for(lambda: expected in shared.cli("alloc", "logs", alloc["ID"]).stdout)


def test_rotation_keeps_tokens_and_variables_and_a_removed_key_is_replaced(shared):
    task = start(shared, "rotated", shell_job("rotated", RECORD, task=DEFAULT))
    token = task.env["NOMAD_TOKEN"]
    shared.api.put("/v1/var/nomad/jobs/rotated", {"Items": {"word": "sesame"}})
    old = jwt.get_unverified_header(token)["kid"]
    keyring, nomad = ("operator", "root", "keyring"), with_nomad_cli(shared)
    nomad.env["NOMAD_TOKEN"] = shared.api.token

    assert "is active" in shared.cli(*keyring, "remove", old[:8], code=1).stderr
    nomad.cli(*keyring, "rotate", "-now")
    assert "inactive" in nomad.cli(*keyring, "list").stdout
    assert status(shared, token, "/v1/var/nomad/jobs/rotated") == 200
    assert "still encrypts" in shared.cli(*keyring, "remove", "-force", old, code=1).stderr

    shared.cli(*keyring, "rotate", "-now", "-full")
    wait_for(
        lambda: [key["State"] for key in shared.api.get(KEYS)] == ["active"] + ["inactive"] * 2
    )
    assert "running tasks" in shared.cli(*keyring, "remove", old, code=1).stderr
    nomad.cli(*keyring, "remove", "-force", old)
    assert status(shared, token, "/v1/var/nomad/jobs/rotated") == 403
    wait_for(lambda: task.read("secrets/nomad_token") != token)
    renewed = Http(shared.api.url, task.read("secrets/nomad_token"))
    assert renewed.get("/v1/var/nomad/jobs/rotated")["Items"] == {"word": "sesame"}


def test_tokens_outlive_a_takeover_and_a_restart_of_the_agent(cluster, postgres):
    url = postgres.new_database()
    first, second = add_server_on(cluster, url), add_server_on(cluster, url)
    agent = cluster.add_agent()
    cluster.api.put("/v1/var/early", {"Items": {"word": "sesame"}})
    cluster.submit(shell_job("plain"))
    cluster.wait_running("plain")
    assert cluster.api.get(KEYS) == []  # nothing has asked for a token
    assert cluster.api.request("GET", "/.well-known/openid-configuration").status == 404
    task = start(cluster, "web", shell_job("web", RECORD, task=DEFAULT))
    token = task.env["NOMAD_TOKEN"]
    # ACLs are off, and the socket still wants a valid token.
    answers = [through_socket(task, "/v1/jobs", each)[0] for each in ("", "wrong", token)]
    assert answers == [401, 403, 200]

    first.stop()
    cluster.servers.remove(first)
    first.close()
    cluster.restart(agent)
    wait_for(lambda: through_socket(task, "/v1/jobs", token)[0] == 200)
    assert verified(second.api, token, "nomadproject.io")["nomad_job_id"] == "web"
    assert (task.read("secrets/nomad_token"), task.state["Restarts"]) == (token, 0)
    assert cluster.api.get("/v1/var/early")["Items"] == {"word": "sesame"}
    later = start(cluster, "later", shell_job("later", RECORD, task=DEFAULT)).env["NOMAD_TOKEN"]
    assert verified(second.api, later, "nomadproject.io")["nomad_job_id"] == "later"
    assert jwt.get_unverified_header(later)["kid"] == jwt.get_unverified_header(token)["kid"]


@pytest.mark.soak
@pytest.mark.parametrize("has_root_key", trials([True], [False, True]))
def test_the_encryption_key_is_replaced_and_older_snapshots_still_restore(cluster, has_root_key):
    server, api = cluster.add_server(), cluster.api
    api.put("/v1/var/early", {"Items": {"word": "sesame"}})
    if has_root_key:
        api.put("/v1/operator/keyring/rotate")
    api.put("/v1/var/late", {"Items": {"word": "swordfish"}})
    snapshot = api.checked("GET", "/v1/operator/snapshot").body
    server.env = {
        "TRIMTAB_ENCRYPTION_KEY": b64encode(os.urandom(32)).decode(),
        "TRIMTAB_PREVIOUS_ENCRYPTION_KEY": (server.data_dir / "server/encryption.key").read_text(),
    }

    def words():
        return [api.get(f"/v1/var/{path}")["Items"]["word"] for path in ("early", "late")]

    cluster.restart(server)
    assert words() == ["sesame", "swordfish"]
    api.put("/v1/operator/snapshot", snapshot)
    del server.env["TRIMTAB_PREVIOUS_ENCRYPTION_KEY"]
    cluster.restart(server)
    assert words() == ["sesame", "swordfish"]
    assert api.request("PUT", "/v1/operator/snapshot", snapshot).status == 400
