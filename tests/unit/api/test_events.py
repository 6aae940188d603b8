import json
import socket
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import pytest

from trimtab_server.api import events, history, turns
from trimtab_shared.model.allocation import ServiceInstance


@pytest.fixture
def subscribe(api):
    connections = []

    def start(query="", buffer=None):
        connection = HTTPConnection(urlsplit(api.url).netloc, timeout=20)
        connections.append(connection)
        connection.connect()
        if buffer:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        connection.request("GET", f"/v1/event/stream?{query}")
        return connection.getresponse()

    yield start
    for connection in connections:
        connection.close()


def take(stream, count):
    found = []
    while len(found) < count:
        found += json.loads(stream.readline()).get("Events", ())
    return found


def test_topics_and_keys_choose_the_events(api, subscribe):
    jobs, of_web = subscribe("topic=Job"), subscribe("topic=Allocation:web&topic=Node:*")
    node = api.add_node()
    api.run("other")
    api.run("web")
    api.delete("/v1/job/web")
    api.put(f"/v1/node/{node}/eligibility", {"Eligibility": "ineligible"})
    assert [(event["Type"], event["Key"]) for event in take(jobs, 3)] == [
        ("JobRegistered", "other"),
        ("JobRegistered", "web"),
        ("JobDeregistered", "web"),
    ]
    seen = take(of_web, 4)
    assert [event["Type"] for event in seen] == [
        "NodeRegistration",
        "PlanResult",
        "AllocationUpdateDesiredStatus",
        "NodeEligibility",
    ]
    assert [e["Payload"]["Allocation"]["DesiredStatus"] for e in seen[1:3]] == ["run", "stop"]


def test_a_subscriber_sees_only_its_namespace(api, subscribe):
    api.put("/v1/namespace", {"Name": "team"})
    api.run("theirs", job='namespace = "team"')
    api.run("ours")
    assert take(subscribe("topic=Job"), 1)[0]["Key"] == "ours"
    assert take(subscribe("topic=Job&namespace=*"), 1)[0]["Key"] == "theirs"


def test_a_subscriber_resumes_at_an_index_even_after_the_records_are_collected(api, subscribe):
    node = api.add_node()
    api.run("before")
    index = api.run("web")["Index"]
    api.report(
        api.get("/v1/job/web/allocations")[0],
        "running",
        services=(ServiceInstance("web", "h", 80),),
    )
    api.delete("/v1/job/web", purge=True)
    api.put(f"/v1/node/{node}/purge")
    api.put("/v1/system/gc")
    stream = subscribe(f"index={index}&topic=Allocation:web&topic=Service&topic=Node")
    seen = take(stream, 6)
    assert [event["Type"] for event in seen] == [
        "PlanResult",
        "AllocationUpdated",
        "ServiceRegistration",
        "AllocationUpdateDesiredStatus",
        "ServiceDeregistration",
        "NodeDeregistration",
    ]
    assert seen[0]["Index"] == index
    assert seen[0]["Payload"]["Allocation"]["NodeID"] == node


def test_a_commit_is_one_line(api, subscribe):
    api.add_node(memory=10**6)
    stream = subscribe("topic=Allocation")
    api.run("many", count=50)
    assert len(take(stream, 1)) == 50


def test_a_line_is_whole_however_often_its_turn_ends(api, subscribe, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.0001)
    api.add_node(memory=10**6)
    stream = subscribe("topic=Allocation")
    api.run("many", count=250)
    assert len({event["Key"] for event in take(stream, 250)}) == 250


def test_a_subscriber_that_reads_late_misses_nothing(api, subscribe):
    stream = subscribe("topic=Job", buffer=65536)
    job = api.job("large", type="batch", job='periodic { cron = "@yearly" }')
    for version in range(20):
        api.put("/v1/jobs", {"Job": job | {"Meta": {"text": f"{version:x>500000}"}}})
    assert [event["Payload"]["Job"]["Version"] for event in take(stream, 20)] == list(range(20))


def test_a_stream_over_http_1_0_has_no_chunks(api):
    api.run("web")
    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port), timeout=20) as connection:
        connection.sendall(b"GET /v1/event/stream?topic=Job HTTP/1.0\r\n\r\n")
        with connection.makefile("rb") as stream:
            while stream.readline().strip():
                pass  # the headers
            assert take(stream, 1)[0]["Key"] == "web"


def test_a_quiet_stream_is_kept_alive(subscribe, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.01)
    stream = subscribe()
    assert [stream.readline() for _ in range(3)] == [b"{}\n"] * 3


def test_a_slow_subscriber_is_dropped_and_the_history_stays_bounded(api, subscribe, monkeypatch):
    monkeypatch.setattr(history, "COMMITS_KEPT", 4)
    stream = subscribe("topic=Job", buffer=65536)
    job = api.job("large")
    for version in range(40):
        api.put("/v1/jobs", {"Job": job | {"Meta": {"text": f"{version:x>500000}"}}})
    assert len(api.shared.history._commits) == 4
    with pytest.raises((IncompleteRead, ConnectionResetError)):
        stream.read()


def test_a_subscriber_can_tell_that_it_resumes_after_a_gap(api, subscribe, monkeypatch):
    monkeypatch.setattr(history, "COMMITS_KEPT", 2)
    for name in "abcd":
        api.run(name)
    stream = subscribe("index=1")
    oldest = int(stream.headers["X-Trimtab-Oldest-Index"])
    assert 1 < oldest == json.loads(next(line for line in stream if line != b"{}\n"))["Index"]


def test_an_unknown_topic_is_refused(api):
    assert api.refusal("GET", "/v1/event/stream", topic="Jobs")[0] == 400
