"""Access that was taken away does not come back: by a lost config, a restore or a partition."""

from contextlib import closing
from urllib.request import Request, urlopen

import pytest

from tests.support import Http, run_cli, wait_for
from tests.support.postgres import SHARED_KEY, add_server_on
from tests.support.relay import Relay

ACL = "acl { enabled = true }"
SNAPSHOT = "/v1/operator/snapshot"


def bootstrap(server):
    server.api.token = server.api.put("/v1/acl/bootstrap")["SecretID"]
    return server.api


def add_token(api, **fields):
    return api.put("/v1/acl/token", {"Type": "management", **fields})


def status(api, token, path="/v1/nodes"):
    return Http(api.url, token["SecretID"]).request("GET", path).status


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_server_with_tokens_starts_only_if_told_whether_acls_are_on(cluster, request, store):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else ""
    server = add_server_on(cluster, url, ACL)
    bootstrap(server)
    server.stop()

    server.configure(f'server {{ store = "{url}" }}')
    refused = run_cli(*server.args, env=SHARED_KEY, cwd=server.directory, code=1)
    assert "To turn ACLs off, set acl.enabled = false" in refused.stderr

    server.configure(f'server {{ store = "{url}" }}\nacl {{ enabled = false }}')
    assert Http(cluster.start(server).api.url).get("/v1/jobs") == []


def test_a_restore_undoes_no_change_to_acls(cluster):
    api = bootstrap(add_server_on(cluster, "", ACL))
    for name in ("anonymous", "narrowed"):
        api.put(f"/v1/acl/policy/{name}", {"Rules": 'node { policy = "read" }'})
    revoked, demoted, kept = (add_token(api) for _ in range(3))
    client = add_token(api, Type="client", Policies=["narrowed"])
    snapshot = api.checked("GET", SNAPSHOT).body

    api.delete(f"/v1/acl/token/{revoked['AccessorID']}")
    demotion = {"AccessorID": demoted["AccessorID"], "Type": "client", "Policies": ["none"]}
    api.put(f"/v1/acl/token/{demoted['AccessorID']}", demotion)
    api.put("/v1/acl/policy/narrowed", {"Rules": 'agent { policy = "read" }'})
    api.delete("/v1/acl/policy/anonymous")
    later = add_token(api)

    for _ in range(2):  # the cluster's ID has changed by the second time
        api.put(SNAPSHOT, snapshot)
        assert [status(api, token) for token in (kept, later)] == [200, 200]
        denied = (revoked, demoted, client, {"SecretID": ""})
        assert [status(api, token) for token in denied] == [403] * 4


def test_an_empty_server_keeps_the_revocations_of_every_snapshot_and_its_own(cluster):
    server = add_server_on(cluster, "", ACL)
    api = bootstrap(server)
    owner, nobody = {"SecretID": api.token}, {"SecretID": ""}
    first, second = add_token(api), add_token(api)
    api.put("/v1/acl/policy/anonymous", {"Rules": 'node { policy = "read" }'})
    older = api.checked("GET", SNAPSHOT).body
    api.delete(f"/v1/acl/token/{first['AccessorID']}")
    third = add_token(api)
    newer = api.checked("GET", SNAPSHOT).body

    server.configure(f'server {{ data_dir = "{cluster.directory}/empty" }}')
    api.token = ""
    cluster.restart(server)
    refused = api.request("PUT", SNAPSHOT, older)
    assert (refused.status, "acl.enabled is not set" in refused.text) == (400, True)
    server.configure(f'server {{ data_dir = "{cluster.directory}/empty" }}\n{ACL}')
    cluster.restart(server)
    bootstrap(server).put(SNAPSHOT, older)
    assert [status(api, token) for token in (owner, first, second, nobody)] == [403] * 4

    def trimtab(*args):
        return run_cli(*args, env={"TRIMTAB_ADDR": api.url, "TRIMTAB_TOKEN": api.token}).stdout

    trimtab("acl", "token", "enable", first["AccessorID"][:8], second["AccessorID"])
    assert [status(api, token) for token in (owner, first, second)] == [403, 200, 200]
    api.delete(f"/v1/acl/token/{second['AccessorID']}")
    (file := cluster.directory / "newer.snap").write_bytes(newer)
    listed = trimtab("operator", "snapshot", "restore", str(file))
    assert third["AccessorID"] in listed
    assert "anonymous" in listed
    everyone = (first, second, third, owner, nobody)
    assert [status(api, token) for token in everyone] == [403] * 5
    trimtab("acl", "token", "enable", "-all")
    assert [status(api, token) for token in everyone] == [403, 403, 200, 200, 200]


def test_a_server_that_is_cut_off_serves_nothing_once_another_leads(cluster, postgres):
    url = postgres.new_database()
    with closing(Relay(postgres.port)) as relay:
        cut_off = add_server_on(cluster, url.replace(f":{postgres.port}/", f":{relay.port}/"), ACL)
        other = add_server_on(cluster, url, ACL)
        api = bootstrap(cut_off)
        other.api.token, token = api.token, add_token(api)
        api.put("/v1/var/secret", {"Items": {"password": "swordfish"}})
        headers = {"X-Nomad-Token": token["SecretID"]}
        events = urlopen(Request(f"{api.url}/v1/event/stream", headers=headers), timeout=30)
    with events:
        wait_for(lambda: other.api.get("/v1/status/leader") == other.rpc_address)
        other.api.delete(f"/v1/acl/token/{token['AccessorID']}")
        assert [status(api, token, path) for path in ("/v1/var/secret", SNAPSHOT)] == [503, 503]
        events.read()  # returns, since the stream has ended


def test_a_new_join_token_ends_the_links_that_were_opened_with_the_old_one(cluster):
    server = cluster.add_server('server { join_token = "old" }')
    agent = cluster.add_agent('client { join_token = "old" }')
    server.configure('server { join_token = "new" }')
    server.reload()
    wait_for(lambda: "client.join_token is not the server's" in agent.log)
