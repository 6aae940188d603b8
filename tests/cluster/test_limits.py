"""Requests that are too large, too many, or malformed, against a real server."""

import copy
import gzip
import json
import random
import socket
from contextlib import ExitStack

import pytest

from tests.support import trials, wait_for
from tests.support.jobs import HTTP_PORT, shell_job

CONNECTIONS = 20


@pytest.fixture(scope="module")
def server(module_cluster):
    server = module_cluster.add_server(f"limits {{ http_max_conns_per_client = {CONNECTIONS} }}")
    module_cluster.simulate(2)
    return server


def parse(server, hcl):
    return server.api.post("/v1/jobs/parse", {"JobHCL": hcl})


def index(server):
    return server.api.checked("GET", "/v1/operator/snapshot").headers["X-Nomad-Index"]


def dial(server):
    return socket.create_connection(("127.0.0.1", server.http_port), timeout=30)


def exchange(server, request):
    with dial(server) as connection:
        connection.sendall(request)
        return connection.recv(65536).decode(errors="replace")


def with_group(job, **fields):
    return {"Job": job | {"TaskGroups": [job["TaskGroups"][0] | fields]}}


def many(template, count):
    return [template | {"Name": f"n{number}"} for number in range(count)]


PAST_A_LIMIT = {
    "8 MiB": ("/v1/jobs", lambda job: b" " * (9 << 20)),
    "limit of 64": ("/v1/jobs", lambda job: b"[" * 100_000),
    "200 bytes": ("/v1/jobs", lambda job: {"Job": job | {"ID": "x" * 201}}),
    "100,000": ("/v1/jobs", lambda job: with_group(job, Count=100_001)),
    "1,000": ("/v1/jobs", lambda job: {"Job": job | {"TaskGroups": many({}, 1001)}}),
    "100": ("/v1/jobs", lambda job: with_group(job, Tasks=many({}, 101))),
    "2 MiB": ("/v1/jobs/parse", lambda job: {"JobHCL": "#" * (3 << 20)}),
    "40": ("/v1/jobs/parse", lambda job: {"JobHCL": "a = " + "[" * 1000}),
    "65536": ("/v1/var/large", lambda job: {"Items": {"k": "v" * 70_000}}),
    "128": (f"/v1/var/{'x' * 129}", lambda job: {"Items": {"k": "v"}}),
}


@pytest.mark.parametrize("named", PAST_A_LIMIT)
def test_past_a_limit_the_answer_names_it_and_nothing_is_stored(server, named):
    path, make = PAST_A_LIMIT[named]
    body, before = make(parse(server, shell_job("web"))), index(server)
    response = server.api.request("PUT", path, body)
    assert response.status in (400, 413)
    assert named in response.text
    assert index(server) == before


@pytest.mark.parametrize(
    ("path", "named"), [("/v1/jobs", "8 MiB"), ("/v1/operator/snapshot", "256 MiB")]
)
def test_a_large_body_is_refused_before_it_is_sent(server, path, named):
    head = f"PUT {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {10**12}\r\n\r\n"
    answer = exchange(server, head.encode())
    assert answer.startswith("HTTP/1.1 413")
    assert named in answer


def test_a_body_counts_as_what_it_unpacks_to(server):
    packed = gzip.compress(b" " * (100 << 20), 1)
    assert server.api.request("PUT", "/v1/jobs", packed, {"Content-Encoding": "gzip"}).status == 413


def test_an_address_with_too_many_connections_is_told_so(server):
    with ExitStack() as held:
        for _ in range(CONNECTIONS):
            held.enter_context(dial(server))
        response = server.api.request("GET", "/v1/jobs")
    assert response.status == 429
    assert f"{CONNECTIONS} connections (http_max_conns_per_client)" in response.text
    wait_for(lambda: server.api.get("/v1/status/leader"))


@pytest.mark.parametrize(
    "head",
    [
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        b"GET /" + b"x" * 10_000 + b" HTTP/1.1",
        b"GET /v1/job/\xff%ff%0a?prefix=\xfe HTTP/1.1",
        b"GET /v1/jobs?filter=%00&per_page=%ff HTTP/1.1",
        b"OPTIONS * HTTP/1.1",
        b"CONNECT localhost:1 HTTP/1.1",
        b"GET /v1/node/none HTTP/1.1\r\nX-Trimtab-Node: \xff\r\nX-Nomad-Token: \xff",
        b"GET /v1/client/stats HTTP/1.1\r\nX-Trimtab-Node: \xff",
        b"PUT /v1/jobs HTTP/1.1\r\nExpect: nothing",
        b"PUT /v1/jobs HTTP/1.1\r\nContent-Length: -1",
        b"PUT /v1/jobs HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz",
        b"PUT /v1/jobs HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\nnot a gzip",
        b"PUT /v1/operator/snapshot HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc",
    ],
    ids=lambda head: repr(head[:50]),
)
def test_malformed_http_is_the_callers_mistake(server, head):
    line, newline, rest = head.partition(b"\r\n")
    request = line + b"\r\nHost: localhost" + newline + rest + b"\r\n\r\n"
    assert exchange(server, request).split()[1].startswith("4")


ODD = [None, True, 0, -1, 3, 2**31, 2**63 - 1, -(2**63), 1e308, "", "*", "${", "é\0", "x" * 300]
ODD += [[], [None], [{}], [""], {}, {"": None}, {"a": {"b": []}}]
RICH = shell_job(
    "rich",
    job='constraint {\n attribute = "${node.datacenter}"\n value = "dc1"\n }\n'
    'spread { attribute = "${node.unique.id}" }\n'
    'affinity {\n attribute = "${meta.rack}"\n value = "r1"\n }\n',
    group=HTTP_PORT + "scaling { max = 5 }\n"
    'disconnect { lost_after = "1m" }\n'
    'service {\n name = "rich"\n port = "http"\n provider = "nomad"\n'
    'check {\n type = "tcp"\n interval = "5s"\n timeout = "1s"\n }\n }\n',
    task='template {\n data = "x"\n destination = "local/x"\n }\n',
    count=2,
)


def places(value):
    """Every (container, key) in a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_a_job_with_any_field_given_an_odd_value_is_refused_or_else_runs_and_reloads(
    server, module_cluster
):
    api, job = server.api, parse(server, RICH)
    logged = len(server.log)
    cases = [(place, odd) for place, _ in enumerate(places(job)) for odd in ODD]
    for place, odd in random.Random(1).sample(cases, trials(300, len(cases))):
        changed = copy.deepcopy(job)
        container, key = list(places(changed))[place]
        container[key] = odd
        body = json.dumps({"Job": changed, "Diff": True}).encode()
        statuses = [
            api.request("PUT", path, body).status for path in ("/v1/job/rich/plan", "/v1/jobs")
        ]
        if statuses[-1] == 200:
            paths = ("", "/versions?diffs=true", "/why", "/allocations", "/deployment", "/scale")
            statuses += [api.request("GET", f"/v1/job/rich{path}").status for path in paths]
        assert max(statuses) < 500, (key, odd, statuses)

    module_cluster.restart(server)
    assert api.get("/v1/job/rich")["ID"] == "rich"
    assert "Traceback" not in server.log[logged:]
