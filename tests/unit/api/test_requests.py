"""What holds for every route."""

import json
import random
import re

import pytest

from tests.support import trials
from trimtab_server.api import app
from trimtab_server.api.bodies import MAX_BODY_BYTES
from trimtab_server.control import nodes
from trimtab_server.store import StoreUnavailable


def test_no_two_routes_are_the_same():
    ways = [(m, re.sub(r"\{.*?\}", "", route.path)) for route in app.ROUTES for m in route.methods]
    assert len(ways) == len(set(ways))


def test_verbs_key_case_nulls_and_booleans_are_taken_as_clients_send_them(api):
    node = api.add_node()
    api.post(f"/v1/node/{node}/eligibility", {"eligibility": "ineligible", "NodeID": None})
    assert api.get(f"/v1/node/{node}", stale="")["SchedulingEligibility"] == "ineligible"
    api.put(f"/v1/node/{node}/drain", {"drainspec": None, "markEligible": True, "Meta": None})
    assert api.get(f"/v1/node/{node}")["SchedulingEligibility"] == "eligible"
    api.post("/v1/jobs", {"job": api.job("web")})
    assert api.post("/v1/job/web/evaluate")["EvalID"]
    api.delete("/v1/job/web", purge="True")
    assert api.refusal("GET", "/v1/job/web") == (404, "job not found")


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "not JSON"),
        (b'{"Job": "\xff"}', 400, "not JSON"),
        (b"[]", 400, "Expected `object`"),
        (b"", 400, "no job"),
        (b'{"Job": {}, "JobModifyIndex": "1"}', 400, "$.JobModifyIndex"),
        (b'{"JobModifyIndex": 9223372036854775808}', 400, "64 bits"),
        (b"[" * 100 + b"]" * 100, 400, "limit of 64"),
        (b"[" * 100_000, 400, "limit of 64"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "limit of 8 MiB"),
        (b'{"Job": {"ID": "empty"}}', 400, "group"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_is_refused_with_its_cause(api, body, status, message):
    refusal = api.refusal("PUT", "/v1/jobs", body)
    assert refusal[0] == status
    assert message in refusal[1]
    assert api.get("/v1/jobs") == []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"wait": "5"}, "has no unit"),
        ({"index": "abc"}, "whole number"),
        ({"per_page": "-1"}, "from 0 to"),
        ({"reverse": "maybe"}, "true or false"),
        ({"region": "mars"}, 'no region "mars"'),
    ],
)
def test_a_bad_parameter_is_refused_with_its_cause(api, query, message):
    status, text = api.refusal("GET", "/v1/jobs", **query)
    assert status == 400
    assert message in text


def test_pretty_indents(api):
    api.run("web")
    for path in ("/v1/jobs", "/v1/job/web"):
        pretty = api.request("GET", path, pretty="")
        assert '    "ID": "web",\n' in pretty.text
        assert pretty.json() == api.get(path)


def test_a_store_that_fails_gives_503_and_reads_go_on(api, monkeypatch):
    def refuse(*_):
        raise OSError("the disk is full")

    job = api.job("web")
    monkeypatch.setattr("trimtab_server.store.MemoryStore.commit", refuse)
    status, text = api.refusal("PUT", "/v1/jobs", {"Job": job})
    assert (status, text) == (503, "the change was not stored: the disk is full")
    assert api.get("/v1/jobs") == []
    assert api.request("GET", "/v1/agent/health").status == 503


def test_a_write_whose_answer_is_lost_is_reported_as_uncertain(api, monkeypatch):
    def hang_up(*_):
        raise StoreUnavailable("no answer")

    monkeypatch.setattr("trimtab_server.store.MemoryStore.commit", hang_up)
    refusal = api.refusal("PUT", "/v1/var/a", {"Items": {"k": "v"}})
    assert refusal == (503, "the change may or may not have been stored: no answer")


VALUES = [None, True, 0, -1, 1, 2**63 - 1, -(2**63), 1.5, "", "main", "é\0", [], ["x"], [1], {}]
KEYS = """
    Job JobHCL JobID JobVersion Count Target Group Meta Message Error DrainSpec Deadline Eligibility
    All Groups Pause HealthyAllocationIDs Prefix Text Context SchedulerAlgorithm PreemptionConfig
    DryRun Items Name Payload Stable Submission EnforceIndex Variables Canonicalize Diff
""".split()  # noqa: SIM905
PARAMETERS = """
    prefix namespace per_page next_token filter all purge version diff_version node cas job reverse
    resources related type choose path offset limit
""".split()  # noqa: SIM905


@pytest.mark.soak
def test_no_generated_request_gives_500_or_fails_a_commit(api):
    chance = random.Random(1)
    job = api.job("web", group="scaling { max = 3 }", count=1)
    routes = [route for route in app.ROUTES if route.path != "/v1/event/stream"]

    def body(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(VALUES)
        return {chance.choice(KEYS): body(depth - 1) for _ in range(chance.randrange(5))}

    for _ in range(trials(6, 200)):
        api.request("PUT", "/v1/jobs", {"Job": job})
        node = api.add_node()
        for route in routes:
            kind = route.path.removeprefix("/v1").split("/")[1].replace("client", "allocation")
            listed = kind in ("allocation", "evaluation", "deployment") and api.get(f"/v1/{kind}s")
            known = listed[-1]["ID"] if listed else node if kind == "node" else "web"
            name = chance.choice([known, known, known, "none", "%00%ff", "a%2Fb", "*"])
            path = re.sub(r"\{.*?\}", name, route.path)
            query = {chance.choice(PARAMETERS): chance.choice(VALUES) for _ in range(2)}
            sent = chance.choice([body(3), {"Job": job | {chance.choice(list(job)): body(1)}}])
            response = api.request(route.methods[0], path, json.dumps(sent).encode(), **query)
            assert response.status != 500, (path, query, sent)
            assert not api.plane.writer.failure, (path, query, sent)
        if api.request("GET", f"/v1/node/{node}").status == 200:
            api.command(nodes.forget, node)
