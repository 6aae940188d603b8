"""gRPC checks, against gRPC's own health server in a process of its own."""

import asyncio
import subprocess
import sys

import pytest

from tests.support import require_program
from trimtab_agent.prober import NetworkProber
from trimtab_shared.model.service import Check

LONG_NAME = "a" * 200
SERVER = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import grpc
from grpc_health.v1 import health, health_pb2_grpc

statuses = health.HealthServicer()
statuses.set("{LONG_NAME}", "SERVING")
statuses.set("sick", "NOT_SERVING")
server = grpc.server(ThreadPoolExecutor(1))
health_pb2_grpc.add_HealthServicer_to_server(statuses, server)
keys = grpc.ssl_server_credentials([(Path("key").read_bytes(), Path("cert").read_bytes())])
ports = server.add_insecure_port("127.0.0.1:0"), server.add_secure_port("127.0.0.1:0", keys)
server.start()
print(*ports, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    home, pipe = tmp_path_factory.mktemp("grpc"), subprocess.PIPE
    self_signed = "req -x509 -newkey rsa:2048 -nodes -subj /CN=task -keyout key -out cert"
    subprocess.run([require_program("openssl"), *self_signed.split()], cwd=home, check=True)
    with subprocess.Popen(
        [sys.executable, "-c", SERVER], cwd=home, stdin=pipe, stdout=pipe
    ) as server:
        yield dict(zip(("plain", "tls"), map(int, server.stdout.readline().split()), strict=True))
        server.kill()


@pytest.mark.parametrize(
    ("port", "keys", "passed", "output"),
    [
        ("plain", {}, True, "SERVING"),
        ("plain", {"grpc_service": LONG_NAME}, True, "SERVING"),
        ("plain", {"grpc_service": "sick"}, False, "NOT_SERVING"),
        ("plain", {"grpc_service": "other"}, False, "NOT_FOUND"),
        ("tls", {"grpc_use_tls": True, "tls_skip_verify": True}, True, "SERVING"),
        ("tls", {"grpc_use_tls": True}, False, "certificate"),
        ("tls", {}, False, ""),
    ],
)
def test_it_passes_only_when_the_service_is_serving(ports, port, keys, passed, output):
    check = Check(name="health", type="grpc", **keys)
    outcome = asyncio.run(NetworkProber().probe(check, "127.0.0.1", ports[port]))
    assert (outcome.passed, output in outcome.output) == (passed, True), outcome
