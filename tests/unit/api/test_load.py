"""What reads cost, in counted work, and that sharing a reply shows nobody what is not theirs."""

import asyncio
import json
import math
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
import pytest

from tests.support import wait_for
from tests.unit.security.conftest import Locked
from trimtab_server.api import allocations, call, filters, jobs, lists, replies, turns
from trimtab_server.api.views import allocation, event
from trimtab_server.api.views.job import job_json
from trimtab_server.api.views.node import node_json
from trimtab_server.control import capacity
from trimtab_server.control.world import World


@pytest.fixture
def locked(tmp_path):
    served = Locked(tmp_path)
    served.token = served.put("/v1/acl/bootstrap")["SecretID"]
    served.put("/v1/namespace", {"Name": "team"})
    yield served
    served.close()


@pytest.fixture
def count(monkeypatch):
    """Gives a list that grows with each call of a function."""

    def start(owner, name):
        calls, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
        return calls

    return start


@pytest.fixture
def ask():
    """Sends a request, and gives the connection without waiting for the reply."""
    connections = []

    def start(client, path):
        connections.append(connection := HTTPConnection(urlsplit(client.url).netloc, timeout=20))
        connection.request("GET", path, headers={"X-Nomad-Token": client.token or ""})
        return connection

    yield start
    for connection in connections:
        connection.close()


def blocked(api):
    return len(set().union(*api.shared.watches._waiters.values()))


def reader_of(api, namespace):
    return api.holder(f'namespace "{namespace}" {{ policy = "read" }}')


def next_events(stream):
    return next(line for line in map(json.loads, stream) if line)["Events"]


def test_why_and_plan_do_not_wait_for_a_search_of_the_whole_cluster(api, ask, monkeypatch):
    api.add_node()
    api.run("a")
    started, may_end, assess = threading.Event(), threading.Event(), capacity.assess

    def slow(*arguments):
        started.set()
        may_end.wait()
        return assess(*arguments)

    monkeypatch.setattr(capacity, "assess", slow)
    advice = ask(api, "/v1/operator/capacity")
    try:
        assert started.wait(30)
        assert api.get("/v1/job/a/why")["Groups"][0]["Placed"] == 1
        plan = api.put("/v1/job/b/plan", {"Job": api.job("b")})
        assert plan["Annotations"]["DesiredTGUpdates"]["main"]["Place"] == 1
    finally:
        may_end.set()
    assert advice.getresponse().status == 200


def test_waiting_for_an_idle_loop_lets_ready_work_finish_but_ends():
    async def passes_that_work_got(passes, most_seconds):
        done = []

        async def work():
            while len(done) < passes:
                done.append(sum(range(50_000)))
                await asyncio.sleep(0)

        task = asyncio.create_task(work())
        await World().until_idle(most_seconds)
        task.cancel()
        return len(done)

    assert asyncio.run(passes_that_work_got(20, 600)) == 20
    assert asyncio.run(passes_that_work_got(math.inf, 0)) == 1


def test_blocking_queries_share_one_reply(api, ask, count):
    api.run("a")
    index = api.index("/v1/jobs")
    readers = [ask(api, f"/v1/jobs?index={index}&wait={20 + n}s") for n in range(50)]
    wait_for(lambda: blocked(api) == 50)
    renders = count(jobs, "job_stub")
    api.put("/v1/jobs", {"Job": api.job("b", type="batch", job='periodic { cron = "@yearly" }')})
    for reader in readers:
        response = reader.getresponse()
        assert [job["ID"] for job in json.load(response)] == ["a", "b"]
        assert int(response.headers["X-Nomad-Index"]) > index
    assert len(renders) == 2


def test_a_reply_is_not_shared_across_rights_namespaces_or_options(locked, ask):
    ours, theirs = reader_of(locked, "default"), reader_of(locked, "team")
    locked.run("a")
    locked.run("b", job='namespace = "team"')
    cases = [
        (locked, "namespace=*", ["a", "c", "b"]),
        (ours, "namespace=*", ["a", "c"]),
        (theirs, "namespace=*", ["b"]),
        (locked, "namespace=team", ["b"]),
        (locked, "", ["a", "c"]),
        (locked, "prefix=c", ["c"]),
        (locked, "reverse=true", ["c", "a"]),
        (locked, "per_page=1", ["a"]),
        (locked, "filter=ID+!%3D+a", ["c"]),
    ] * 2
    index = locked.index("/v1/jobs")
    readers = [ask(client, f"/v1/jobs?index={index}&{query}") for client, query, _ in cases]
    wait_for(lambda: blocked(locked) == len(cases))
    locked.run("c")
    for reader, (_, query, expected) in zip(readers, cases, strict=True):
        response = reader.getresponse()
        assert [job["ID"] for job in json.load(response)] == expected
        assert response.headers["X-Nomad-NextToken"] == ("default.c" if "per" in query else None)
    assert locked.anonymous.request("GET", "/v1/jobs", namespace="*").status == 403
    for client, expected in ((locked, {"a", "b", "c"}), (theirs, {"b"})):
        assert {job["ID"] for job in client.get("/v1/ui/overview")["Jobs"]} == expected


def test_equal_rules_under_other_names_do_not_share_the_list_of_policies(locked):
    clients = [reader_of(locked, "team"), reader_of(locked, "team")]
    for client in clients:
        assert [each["Name"] for each in client.get("/v1/acl/policies")] == client.policies


def test_a_reply_does_not_outlast_a_commit(api):
    api.add_node()
    api.run("web")
    wait_for(lambda: api.get("/v1/evaluations")[0]["Status"] == "complete")
    assert api.get("/v1/node/pool/default/jobs")[0]["Priority"] == 50
    api.run("web", job="priority = 60")
    assert api.get("/v1/node/pool/default/jobs")[0]["Priority"] == 60


def test_event_streams_share_each_event_and_keep_to_their_rights(locked, ask, count):
    ours, theirs = reader_of(locked, "default"), reader_of(locked, "team")
    path = f"/v1/event/stream?topic=Job&namespace=*&index={locked.plane.state.index + 1}"
    cases = [(locked, "abc"), (ours, "ac"), (theirs, "b")] * 10
    streams = [(keys, ask(client, path).getresponse()) for client, keys in cases]
    renders = count(event, "job_event_json")
    periodic = 'periodic { cron = "@yearly" }\n'  # so that a job has one event
    locked.run("a", type="batch", job=periodic)
    locked.run("b", type="batch", job=periodic + 'namespace = "team"')
    locked.run("c", type="batch", job=periodic)
    for keys, stream in streams:
        for expected in keys:
            assert [each["Key"] for each in next_events(stream)] == [expected]
    assert len(renders) == 3


def test_a_filter_renders_only_what_passes(api, count):
    api.add_node(memory=10**6)
    api.run("many", count=200)
    wait_for(lambda: len(api.get("/v1/allocations")) == 200)
    stubs, encodes = count(allocations, "alloc_stub"), count(lists, "encode")
    wholes, conversions = count(allocation, "alloc_json"), count(msgspec.json, "decode")
    (found,) = api.get("/v1/allocations", filter="Name == `many.main[7]` and Job.Priority == 50")
    assert found["Name"] == "many.main[7]"
    assert (len(stubs), len(encodes), len(wholes), len(conversions)) == (1, 1, 0, 0)


def paths_in(value, path=()):
    if path:
        yield list(path), value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(item, (*path, str(step)))


def test_a_filter_reads_every_field_as_a_client_does(api):
    api.add_node(meta={"rack": "r1"})
    api.run("web", job='meta { team = "ops" }', group='network {\n port "http" {}\n }')
    api.report(wait_for(lambda: api.get("/v1/allocations"))[0], "failed")
    state = api.plane.state
    (job,), (node,), alloc = (
        state.jobs.values(),
        state.nodes.values(),
        state.allocs[min(state.allocs)],
    )
    of_job, of_node = job_json(job, state.current(job)), node_json(node)
    for fields, whole in (
        (allocation.AllocFields(state, alloc), allocation.alloc_json(state, alloc)),
        (of_job, of_job),
        (of_node, of_node),
    ):
        assert list(fields) == list(whole)
        for path, expected in paths_in(json.loads(msgspec.json.encode(whole))):
            found = filters._select(fields, path)
            assert (found, type(found)) == (expected, type(expected)), path
            assert filters._select(fields, [*path, "absent"]) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/allocations?filter=ID==none", None),
        ("/v1/allocations?prefix=none", None),
        ("/v1/job/many/allocations?per_page=1", None),
        ("/v1/job/many/scale", None),
        ("/v1/job/many/services", None),
        ("/v1/ui/job/many", None),
        ("/v1/search", {"Prefix": "none"}),
        ("/v1/search/fuzzy", {"Text": "none"}),
    ],
)
def test_a_long_read_lets_other_work_run(api, monkeypatch, count, path, body):
    api.add_node(memory=10**6)
    api.run("many", count=160)
    wait_for(lambda: len(api.plane.state.allocs) == 160)
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    passes = count(turns.Turns, "_begin_next")
    assert api.request("PUT" if body else "GET", path, body).status == 200
    assert len(passes) >= 160 // call.ITEMS_IN_A_STEP


def test_many_readers_are_woken_a_few_at_a_time():
    async def wake():
        waiters, woken = [asyncio.Event() for _ in range(100)], [0]
        turns.Turns().wake(waiters)
        while woken[-1] < len(waiters):
            await asyncio.sleep(0)
            woken.append(sum(waiter.is_set() for waiter in waiters))
        return woken

    assert asyncio.run(wake()) == [*range(0, 100, turns.WOKEN_IN_A_TURN), 100]


@pytest.mark.parametrize("another_stays", [True, False])
def test_a_reader_that_hangs_up_spoils_the_reply_for_nobody(another_stays):
    async def scenario():
        shared, begun, go = replies.Replies(turns.Turns()), [], asyncio.Event()

        async def make():
            begun.append(True)
            await go.wait()
            yield replies.Chunk(b"[]", last=True)

        first = shared.read("key", make)
        second = shared.read("key", make) if another_stays else None
        reading = asyncio.create_task(first.next())
        while not begun:
            await asyncio.sleep(0)
        reading.cancel()
        first.close()
        go.set()
        return (await (second or shared.read("key", make)).next()).data, len(begun)

    assert asyncio.run(scenario()) == (b"[]", 1 if another_stays else 2)
