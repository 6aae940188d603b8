"""Every route denies by default, and shows only what its caller may see."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import pytest
from aiohttp import web

from tests.support import Http, wait_for
from trimtab_server.api.app import build_api

OPEN = {"/v1/agent/health", "/v1/status/leader", "/v1/acl/bootstrap"}
OPEN |= {"/.well-known/jwks.json", "/.well-known/openid-configuration"}
# These tell a token about itself, or list only what it may see.
FOR_ANY_TOKEN = {
    *("/v1/acl/policies", "/v1/acl/policy/self", "/v1/acl/token/self", "/v1/namespaces"),
    *("/v1/regions", "/v1/status/peers", "/v1/search", "/v1/search/fuzzy"),
    *("/v1/ui/session", "/v1/ui/variable-actions"),
}
TEAM = """
namespace "team" {
  policy       = "write"
  capabilities = ["alloc-node-exec"]
  variables {
    path "*" { capabilities = ["read", "write", "destroy"] }
  }
}
"""
READ = 'namespace "default" { policy = "read" }'


def walk(api):
    """Each method and path that the router itself holds, but for the web page's own files."""
    router = build_api(api.plane, api.config).router
    ways = {(route.method, route.resource.canonical) for route in router.routes()}
    ways.remove(("*", "/{path}"))  # it answers when no other route does
    assert len(ways) > 100
    return sorted(way for way in ways if not re.fullmatch(r"/|/ui(/.*)?", way[1]))


def answered(client, ways):
    return {
        path
        for method, path in ways
        if client.request(method, re.sub(r"\{\w+\}", "x", path)).status != 403
    }


def test_without_a_valid_token_only_the_open_routes_answer(api):
    revoked, expired = api.holder(TEAM), api.holder(TEAM, ExpirationTTL="1ns")
    api.delete(f"/v1/acl/token/{revoked.accessor}")
    ways = [*walk(api), ("GET", "/v1/no/such/route"), ("PATCH", "/v1/jobs")]
    for client in (api.anonymous, revoked, expired, Http(api.url, expired.accessor)):
        assert answered(client, ways) == OPEN
    assert api.refusal("GET", "/v1/no/such/route") == (
        404,
        "trimtab has no route /v1/no/such/route",
    )
    assert api.refusal("PATCH", "/v1/jobs")[0] == 405


def test_a_token_that_grants_nothing_reaches_only_routes_for_any_token(api):
    nothing = api.holder('namespace "*" { policy = "deny" }')
    assert answered(nothing, walk(api)) == OPEN | FOR_ANY_TOKEN


def test_a_token_that_reads_everything_changes_nothing(api):
    blocks = ('namespace "*"', "node", "agent", "operator")
    reader = api.holder("\n".join(f'{block} {{ policy = "read" }}' for block in blocks))
    writes = [way for way in walk(api) if way[0] != "GET"]
    harmless = {"/v1/jobs/parse", "/v1/validate/job", "/v1/search", "/v1/search/fuzzy"}
    assert answered(reader, writes) == {*harmless, "/v1/acl/bootstrap"}


def test_a_route_that_declares_no_need_stops_the_start(api):
    async def forgotten(request):
        return web.Response()

    async def start():
        app = build_api(api.plane, api.config)
        app.router.add_get("/v1/forgotten", forgotten)
        await web.AppRunner(app).setup()

    with pytest.raises(RuntimeError, match="/v1/forgotten"):
        asyncio.run(start())


def test_no_route_shows_or_changes_anything_of_another_namespace(api):
    node = api.add_node()
    api.put("/v1/namespace", {"Name": "team"})
    api.run("own", job='namespace = "team"')
    api.put("/v1/var/hidden", {"Items": {"a": "b"}})
    hidden = api.job("hidden", group="scaling { max = 3 }")
    evaluation = api.put("/v1/jobs", {"Job": hidden})["EvalID"]
    alloc, deployment, scaling = (
        api.get(f"/v1/{kind}")[0]["ID"]
        for kind in ("allocations", "deployments", "scaling/policies")
    )
    ids = {
        "/v1/(client/|allocation/)": alloc,
        "/v1/deployment/": deployment,
        "/v1/evaluation/": evaluation,
        "/v1/scaling/": scaling,
    }
    team, index = api.holder(TEAM, 'node { policy = "read" }'), api.plane.state.index
    body = {"Job": hidden, "All": True, "Items": {"a": "c"}, "Text": "dden"}
    for method, template in walk(api):
        owned = next((id for start, id in ids.items() if re.match(start, template)), None)
        name = owned or (node if template.startswith("/v1/node/{id}") else "hidden")
        path = re.sub(r"\{\w+\}", name, template)
        for namespace in ("default", "*") if path != "/v1/event/stream" else ():
            response = team.request(method, path, body, namespace=namespace)
            shown = response.text.replace("(hidden)", "")  # which stands for a name
            assert response.status >= 400 or "hidden" not in shown, (method, path)
            if owned and "{id}" in template:
                assert response.status == 403, (method, path)
    assert api.plane.state.index == index
    for path in ("jobs", "allocations", "evaluations", "deployments", f"node/{node}/allocations"):
        assert {item["Namespace"] for item in team.get(f"/v1/{path}", namespace="*")} == {"team"}
    assert [each["Name"] for each in team.get("/v1/namespaces")] == ["team"]


def test_variables_are_listed_read_and_written_by_path(api):
    for path in ("shop/db", "shop/keys/root", "other"):
        api.put(f"/v1/var/{path}", {"Items": {"value": path}})
    shop = api.holder("""
        namespace "default" {
          variables {
            path "shop/*"      { capabilities = ["read"] }
            path "shop/keys/*" { capabilities = ["write"] }
          }
        }""")
    assert [each["Path"] for each in shop.get("/v1/vars")] == ["shop/db"]
    assert shop.get("/v1/var/shop/db")["Items"] == {"value": "shop/db"}
    assert shop.request("GET", "/v1/var/shop/keys/root").status == 403
    assert shop.request("DELETE", "/v1/var/shop/keys/root").status == 403
    conflict = shop.request("PUT", "/v1/var/shop/keys/root", {"Items": {"a": "b"}}, cas=0)
    assert (conflict.status, conflict.json()["Items"]) == (409, None)
    assert shop.request("GET", "/v1/jobs").status == 403


def test_a_host_volume_needs_its_own_grant_also_in_a_revert(api):
    def job(read_only):
        volume = f'volume "v" {{\n type = "host"\n source = "certs"\n read_only = {read_only}\n}}'
        return {"Job": api.job("web", group=volume)}

    write = 'namespace "default" { policy = "write" }'
    reader = api.holder(write, 'host_volume "cert*" { policy = "read" }')
    api.put("/v1/jobs", job("false"))
    assert '"certs"' in api.holder(write).request("PUT", "/v1/jobs", job("true")).text
    assert reader.request("PUT", "/v1/jobs", job("false")).status == 403
    reader.put("/v1/jobs", job("true"))
    assert reader.request("PUT", "/v1/job/web/revert", {"JobVersion": 0}).status == 403


def test_stopping_a_job_is_not_purging_it(api):
    api.run("web")
    stopper = api.holder('namespace "default" { capabilities = ["deregister-job"] }')
    assert stopper.request("DELETE", "/v1/job/web", purge=True).status == 403
    assert stopper.request("DELETE", "/v1/job/web").status == 200


def test_a_snapshot_needs_its_own_capability_and_a_restore_management(api):
    saver = api.holder('operator { capabilities = ["snapshot-save"] }')
    writer = api.holder('operator { policy = "write" }')
    path = "/v1/operator/snapshot"
    assert [each.request("GET", path).status for each in (saver, writer)] == [200, 403]
    assert [each.request("PUT", path).status for each in (saver, writer)] == [403, 403]


def subscribe(client):
    connection = HTTPConnection(client.url.removeprefix("http://"), timeout=30)
    connection.request("GET", "/v1/event/stream?namespace=*", None, {"X-Nomad-Token": client.token})
    return closing(connection), connection.getresponse()


def test_the_event_stream_is_filtered_and_ends_with_its_token(api):
    api.put("/v1/namespace", {"Name": "team"})
    team = api.holder(TEAM)
    connection, stream = subscribe(team)
    with connection:
        api.add_node()
        api.run("hidden")
        api.policy("unrelated", READ)
        api.run("own", job='namespace = "team"')
        lines = (json.loads(line) for line in stream)
        events = next(line["Events"] for line in lines if line)
        assert {event["Namespace"] for event in events} == {"team"}
        api.delete(f"/v1/acl/token/{team.accessor}")
        with pytest.raises(IncompleteRead):
            stream.read()


def test_a_stream_ends_when_its_token_expires(api, monkeypatch):
    now = api.plane.world.now()
    with monkeypatch.context() as patch:  # The token must not expire before the stream begins.
        patch.setattr(api.plane.world, "now", lambda: now)
        connection, stream = subscribe(api.holder(READ, ExpirationTTL="2s"))
    with connection, pytest.raises(IncompleteRead):
        stream.read()


@pytest.mark.parametrize(("level", "status"), [("write", 200), ("deny", 403)])
def test_a_blocking_query_goes_on_under_the_rights_of_the_moment(api, level, status):
    reader, index = api.holder(READ), api.index("/v1/jobs")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.request, "GET", "/v1/jobs", index=index)
        wait_for(lambda: api.shared.watches._waiters)
        api.policy(reader.policies[0], READ.replace("read", level))
        api.run("web")
        assert waiting.result().status == status


def test_a_write_that_is_held_open_does_not_outlive_its_token(api):
    writer = api.holder(READ.replace("read", "write"))
    body = json.dumps({"Job": api.job("late")}).encode()
    host, port = api.url.removeprefix("http://").split(":")
    with socket.create_connection((host, port), 30) as held:
        head = f"Host: {host}\r\nX-Nomad-Token: {writer.token}\r\nContent-Length: {len(body)}"
        held.sendall(f"PUT /v1/jobs HTTP/1.1\r\n{head}\r\nExpect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in held.recv(1000)
        api.delete(f"/v1/acl/token/{writer.accessor}")
        held.sendall(body)
        assert b" 403 " in held.recv(1000)
    assert api.get("/v1/jobs") == []
