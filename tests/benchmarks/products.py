"""The two programs, started from the same config and given the same nodes."""

import json
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgpack

from tests.benchmarks.usage import wait_for
from tests.support import Http, nomad_peer
from tests.support.daemon import clean_environment

HTTP_PORT, RPC_PORT, AGENT_PORT = 4646, 4647, 5646
NODE_CPU, NODE_MEMORY = 16_000, 65_536
RACKS = [f"r{number}" for number in range(20)]
TIERS = ["fast", "standard", "standard", "standard"]

SERVER = "server {\n enabled = true\n bootstrap_expect = 1\n}\n"
# Nomad's simulated nodes cannot heartbeat, so beside it neither side's have to.
NO_HEARTBEATS = """
server {
  enabled                = true
  bootstrap_expect       = 1
  min_heartbeat_ttl      = "1h"
  heartbeat_grace        = "1h"
  failover_heartbeat_ttl = "1h"
}
"""
AGENT = f"""
ports {{ http = {AGENT_PORT} }}
client {{
  enabled = true
  servers = ["127.0.0.1:{RPC_PORT}"]
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
"""
# Nomad must leave the engine's other containers alone.
NOMAD_DOCKER = """
plugin "docker" {
  config {
    gc {
      image = false
      dangling_containers { enabled = false }
    }
  }
}
"""

api = Http(f"http://127.0.0.1:{HTTP_PORT}", timeout=300)


class Product:
    environment = {}

    def __init__(self, home):
        self.home = home

    @contextmanager
    def running(self, role, hcl):
        """Run a process and yield its ID. Its state is kept for the next of the same role."""
        nomad_peer.require_isolation()
        directory = self.home / role
        directory.mkdir(exist_ok=True)
        config = directory / "config.hcl"
        config.write_text(f"data_dir = {json.dumps(str(directory / 'data'))}\n{hcl}")
        configs = (f"-config={path}" for path in (nomad_peer.CONFIG, config))
        with self._process(directory / "log", self.program, "agent", *configs) as pid:
            yield pid

    @contextmanager
    def server(self, hcl, role="server"):
        with self.running(role, hcl) as pid:
            wait_for(self.is_ready)
            yield pid

    @contextmanager
    def reporting_nodes(self, shapes, servers=(RPC_PORT,)):
        """Simulate nodes of these MHz and MB that heartbeat and report. Yields the process ID."""
        log = self.home / f"nodes-{uuid.uuid4()}.log"
        flags = [
            f"-servers={','.join(f'127.0.0.1:{port}' for port in servers)}",
            f"-nodes={len(shapes)}",
            f"-shapes={','.join(f'{cpu}:{memory}' for cpu, memory in shapes)}",
        ]
        with self._process(log, *self.simulator, *flags) as pid:
            wait_for(lambda: f"{len(shapes)} of {len(shapes)} nodes" in log.read_text(), 300, 0.1)
            yield pid

    @contextmanager
    def _process(self, log, *command):
        environment = clean_environment() | self.environment | {"CHECKPOINT_DISABLE": "1"}
        with log.open("ab") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
        try:
            yield process.pid
        except Exception:
            print(log.read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()


class Trimtab(Product):
    name = "trimtab"
    program = str(Path(sys.executable).with_name("trimtab"))
    simulator = (program, "simulate")

    def is_ready(self):
        return api.get("/v1/status/leader")

    @contextmanager
    def nodes(self, count, *more_flags, size=1, passive=True):
        log = self.home / f"nodes-{uuid.uuid4()}.log"
        flags = [
            f"-servers=127.0.0.1:{RPC_PORT}",
            f"-nodes={count}",
            f"-cpu={NODE_CPU * size}",
            f"-memory={NODE_MEMORY * size}",
            *more_flags,
            "-datacenters=3",
            f"-meta=rack={','.join(RACKS)}",
            f"-meta=tier={','.join(TIERS)}",
            *["-passive"] * passive,
        ]
        with self._process(log, *self.simulator, *flags):
            wait_for(lambda: f"{count} of {count} nodes" in log.read_text(), 300, 0.1)
            yield


class Nomad(Product):
    name = program = "nomad"
    simulator = (sys.executable, "-m", "tests.benchmarks.nomad_nodes")

    def is_ready(self):
        return api.get("/v1/status/leader") and api.get("/.well-known/jwks.json")["keys"]

    def nodes(self, count):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(_register, (range(first, count, 8) for first in range(8))))
        return ExitStack()


def _register(numbers):
    """Nomad's RPC: one byte that names the protocol, then pairs of header and body each way."""
    unpacker = msgpack.Unpacker(raw=True, strict_map_key=False)
    with socket.create_connection(("127.0.0.1", RPC_PORT), timeout=60) as link:
        link.sendall(b"\x01")
        for number in numbers:
            header = {"ServiceMethod": "Node.Register", "Seq": number}
            body = {"Node": node_record(number, NODE_CPU, NODE_MEMORY), "Region": "global"}
            link.sendall(msgpack.packb(header) + msgpack.packb(body))
            replies = []
            while len(replies) < 2:
                if not (chunk := link.recv(65_536)):
                    raise ConnectionError("Nomad closed the connection")
                unpacker.feed(chunk)
                replies.extend(unpacker)
            if error := replies[0].get(b"Error"):
                raise RuntimeError(error.decode())


def node_record(number, cpu, memory, datacenters=3):
    """A node as Nomad's RPC takes it."""
    drivers = ("docker", "raw_exec")
    attributes = {"kernel.name": "linux", "cpu.arch": "amd64", "nomad.version": "1.11.3"}
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": f"sim-{number}",
        "Datacenter": f"dc{number % datacenters + 1}",
        "Status": "ready",
        "Attributes": attributes | {f"driver.{name}": "1" for name in drivers},
        "Meta": {"rack": RACKS[number % len(RACKS)], "tier": TIERS[number % len(TIERS)]},
        "Drivers": {name: {"Detected": True, "Healthy": True} for name in drivers},
        "NodeResources": {
            "Cpu": {"CpuShares": cpu, "TotalCpuCores": 8},
            "Memory": {"MemoryMB": memory},
            "Disk": {"DiskMB": 1_000_000},
            "Networks": [{"Mode": "host", "Device": "lo", "IP": "127.0.0.1", "MBits": 1000}],
        },
        "ReservedResources": {},
    }
