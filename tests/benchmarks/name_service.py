"""An agent's DNS: how many answers one core gives, and how soon it sees a change."""

import os
import random
import socket
import statistics
import time

import dns.edns
import dns.message

from tests.benchmarks.products import RPC_PORT, SERVER, api
from tests.benchmarks.usage import Meter, mib, wait_for
from tests.benchmarks.work import Workload
from tests.support.leftovers import dns_processes
from tests.support.name_server import ask, records

PORT = 8600
# It is in a node pool of its own, so that the simulated nodes get all the work.
AGENT = f"""
ports {{
  http = 5646
  dns  = {PORT}
}}
client {{
  enabled           = true
  servers           = ["127.0.0.1:{RPC_PORT}"]
  node_pool         = "dns"
  network_interface = "lo"
}}
"""
SERVICES, INSTANCES, NODES = 200, 5, 50
QUERIES, NEW_QUERIES, IN_FLIGHT = 200_000, 10_000, 50
CHANGES = 20


def name_service(product, limit):
    load = Workload(NODES, SERVICES, INSTANCES, serves=True)
    names = load.names
    with (
        product.server(SERVER),
        product.nodes(NODES, passive=False),
        product.running("agent", AGENT),
    ):
        for name in names:
            api.put("/v1/jobs", load.job(name))
        wait_for(lambda: all(_instances(name) == INSTANCES for name in names), limit, 0.5)
        (process,) = dns_processes(product.home)
        questions = [(f"{name}.service.nomad", kind) for name in names for kind in ("A", "SRV")]
        repeated = [dns.message.make_query(*question).to_wire() for question in questions]
        many = questions * (NEW_QUERIES // len(questions))
        cookies = [_with_cookie(*question) for question in many]
        new = [_in_random_case(*question) for question in many]
        rate = _answers_per_cpu_second(process.pid, repeated * (QUERIES // len(repeated)))
        cookie_rate = _answers_per_cpu_second(process.pid, cookies * 5)
        new_rate = _answers_per_cpu_second(process.pid, new)
        delays = [_time_to_see_a_stop(name) for name in names[:CHANGES]]
        return {
            "per_cpu_s": rate,
            "cookie_per_cpu_s": cookie_rate,
            "new_per_cpu_s": new_rate,
            "change_ms": 1000 * statistics.median(delays),
            "slowest_change_ms": 1000 * max(delays),
            "process_mib": mib(process.pid),
        }


def _instances(name):
    return len(records(ask(PORT, f"{name}.service.nomad", "SRV")))


def _with_cookie(name, kind):
    """A query that differs from every other, as those of `dig` do."""
    cookie = dns.edns.CookieOption(os.urandom(8), b"")
    return dns.message.make_query(name, kind, options=[cookie]).to_wire()


def _in_random_case(name, kind):
    """A query that no kept reply serves."""
    spelt = "".join(random.choice((letter, letter.upper())) for letter in name)
    return dns.message.make_query(spelt, kind).to_wire()


def _answers_per_cpu_second(pid, queries):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect(("127.0.0.1", PORT))
        client.settimeout(5)
        meter = Meter(pid)
        for number in range(len(queries) + IN_FLIGHT):
            if number < len(queries):
                client.send(queries[number])
            if number >= IN_FLIGHT:
                assert client.recv(2048)[7], "a reply has no answer"
        return len(queries) / meter.cpu


def _time_to_see_a_stop(name):
    """From sending the request to stop a job until its name has no instance."""
    start = time.monotonic()
    api.delete(f"/v1/job/{name}")
    wait_for(lambda: not _instances(name), pause=0.002)
    return time.monotonic() - start
