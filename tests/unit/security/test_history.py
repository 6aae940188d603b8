"""The history names each write's token, follows ACLs, is bounded, and holds no secret."""

import json
import re

import msgspec

from tests.support import wait_for
from trimtab_server.api.app import ROUTES
from trimtab_server.api.writes import _ACTIONS
from trimtab_server.control import nodes
from trimtab_server.state import history
from trimtab_server.state.codec import decode_state, encode_record
from trimtab_shared.model.allocation import TaskEvent, TaskState

WRITER = 'namespace "default" { policy = "write" }\nnode { policy = "write" }'


def entries(client, **query):
    found = client.get("/v1/history", **query)
    return [(each["Actor"], each["Action"], each["Detail"]) for each in reversed(found)]


def test_a_write_is_recorded_with_its_tokens_name_in_the_commit_that_makes_it(api):
    node, alice = api.add_node(), api.holder(WRITER, Name="alice")
    job = api.job("web", type="batch")
    index = alice.put("/v1/jobs", {"Job": job})["JobModifyIndex"]
    alice.put("/v1/job/web/scale", {"Count": 3, "Target": {"Group": "main"}})
    alice.delete("/v1/job/web", purge=True)
    assert api.get("/v1/history", job="web")[-1]["Index"] == index
    assert entries(api, job="web") == [
        ("alice", "job run", "version 0"),
        ("alice", "job scale", 'version 1, group "main" from 1 to 3'),
        ("alice", "job stop", "version 2; purged"),
    ]
    alice.put(f"/v1/node/{node}/drain", {"DrainSpec": {}, "Meta": {"message": "new disk"}})
    assert entries(api, node="worker")[:2] == [
        ("", "node", "Node registered"),
        ("alice", "node drain", "Drain started: new disk"),
    ]


def test_what_is_refused_or_only_reads_is_not_recorded(api):
    reader = api.holder('namespace "default" { policy = "read" }')
    before, job = entries(api), {"Job": api.job("web")}
    assert reader.request("PUT", "/v1/jobs", job).status == 403
    assert api.request("DELETE", "/v1/acl/token/absent").status >= 400
    api.put("/v1/job/web/plan", job)
    api.put("/v1/validate/job", job)
    api.put("/v1/search", {"Prefix": "w", "Context": "all"})
    api.put("/v1/operator/rebalance", {"DryRun": True})
    api.put("/v1/operator/rebalance", {})
    wait_for(lambda: entries(api) != before)
    assert [action for _, action, _ in entries(api)[len(before) :]] == ["rebalance"]


def test_decisions_are_recorded_with_their_reasons(api):
    first = api.add_node("first", memory=1000)
    update = "update { auto_revert = true }"
    api.run("web", group=update)
    api.report_healthy(api.get("/v1/job/web/allocations")[0])
    api.add_node("second", memory=1000)
    api.put(f"/v1/node/{first}/drain", {"DrainSpec": {}})
    moves = [each for each in entries(api, job="web", node="second") if each[1] == "move"]
    assert moves[0][0] == ""
    assert moves[0][2].startswith("web.main[0] from first to second, for drain")

    wait_for(lambda: api.get("/v1/job/web/deployment")["Status"] == "successful")
    api.run("web", "exec sleep 1", group=update)
    api.put(f"/v1/deployment/fail/{api.get('/v1/job/web/deployment')['ID']}", {})
    (failed,) = (detail for _, action, detail in entries(api) if action == "deployment fail")
    assert "to version 0, since version 1 has failed" in failed


def test_an_eviction_and_a_lost_nodes_replacement_are_recorded(api):
    lost = api.add_node("lost", memory=1000)
    api.run("web", memory=600, group='service {\n name = "web"\n provider = "nomad"\n }')
    api.report_healthy(api.get("/v1/job/web/allocations")[0])
    api.add_node("spare", memory=1000)
    key = api.plane.state.nodes.find(lost).key
    api.command(lambda txn: nodes.mark_down(txn, key, replacement_deferred=False))
    assert ("", "reschedule", "web.main[0] from lost to spare: its node is down") in entries(api)
    api.run("urgent", type="system", memory=600, job="priority = 90")
    evictions = wait_for(lambda: [e for e in entries(api, job="web") if e[1] == "evict"])
    assert 'evicted by job "urgent"' in evictions[0][2]


def test_a_reader_sees_only_what_it_may_read_and_nobody_sees_a_secret(api):
    api.add_node()
    api.put("/v1/namespace", {"Name": "team"})
    api.run("own", job='namespace = "team"', task='env { PASSWORD = "swordfish" }')
    api.run("hidden")
    for path in ("shop/db", "other"):
        api.put(f"/v1/var/{path}", {"Items": {"password": "swordfish"}}, namespace="team")
    variables = 'variables {\n path "shop/*" { capabilities = ["list"] }\n }'
    team = api.holder(f'namespace "team" {{\n capabilities = ["read-job"]\n {variables}\n }}')
    seen = team.get("/v1/history")
    assert {each["JobID"] or each["Path"] for each in seen} == {"own", "shop/db"}
    assert {each["AccessorID"] for each in seen} == {""}
    assert entries(api.holder('node { policy = "read" }')) == [("", "node", "Node registered")]
    everything = json.dumps(api.get("/v1/history"))
    assert "acl token create" in everything
    assert not any(secret in everything for secret in ("swordfish", team.token, api.token))


def test_it_is_bounded_by_kind_durable_and_paged(api, monkeypatch):
    monkeypatch.setattr(history, "ENTRIES_KEPT", 4)
    api.add_node()
    api.run("report", type="batch", job="parameterized {}")
    for _ in range(9):
        api.put("/v1/job/report/dispatch", {})
    assert [action for _, action, _ in entries(api, job="report")] == [
        "job run",
        *["job dispatch"] * 4,
    ]
    page = api.request("GET", "/v1/history", job="report", per_page=4)
    assert entries(api, job="report", next_token=page.headers["X-Nomad-NextToken"]) == [
        ("Bootstrap Token", "job run", "version 0")
    ]
    state = api.plane.state
    loaded = decode_state(
        encode_record(r) for table in state.tables.values() for r in table.values()
    )
    as_read = [msgspec.to_builtins(list(history.newest_first(each))) for each in (state, loaded)]
    assert as_read[0] == as_read[1] != []


def test_a_job_that_keeps_failing_says_how_and_pushes_out_no_other_decision(api, monkeypatch):
    monkeypatch.setattr(history, "ENTRIES_KEPT", 2)
    api.add_node()
    api.run("web", group='reschedule {\n delay = "5s"\n delay_function = "constant"\n }')
    event = TaskEvent("Driver Failure", 1, "the password hunter2 is wrong")
    failed = TaskState(state="dead", failed=True, events=(event,))
    for _ in range(3):
        (alloc,) = api.get("/v1/job/web/allocations", filter='ClientStatus == "pending"')
        api.report(alloc, "failed", tasks=msgspec.msgpack.encode({"main": failed}))
        api.put("/v1/job/web/evaluate", {"EvalOptions": {"ForceReschedule": True}})
    again = 'web.main[0] from worker to worker: task "main" could not start'
    decisions = [detail for actor, _, detail in entries(api) if not actor]
    assert decisions == ["Node registered", again, again]


def test_a_route_that_has_no_name_here_is_recorded_by_its_request(api):
    api.run("web")
    api.put("/v1/job/web/stable", {"JobVersion": 0, "Stable": True})
    assert entries(api, job="web")[-1] == ("Bootstrap Token", "PUT /v1/job/web/stable", "")


def test_every_named_write_is_a_route():
    routes = {f"{r.methods[0]} {re.sub(r':[^}]*', '', r.path)}" for r in ROUTES}
    assert set(_ACTIONS) - routes == set()
