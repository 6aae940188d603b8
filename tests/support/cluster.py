"""A server and its agents, as real processes on loopback."""

import itertools
import json
from contextlib import contextmanager
from typing import ClassVar

import pytest

from tests.support.daemon import TRIMTAB, Daemon, run_cli
from tests.support.leftovers import remove_tasks, task_containers, task_processes
from tests.support.waiting import wait_for

# For a server whose test would fail on a move that it did not ask for.
NO_REBALANCE = "server {\n rebalance { enabled = false }\n}\n"
# All nodes share one host, which the tests keep busy. The last release does not know this key.
NO_HOT_NODES = "server {\n rebalance { hot = 0 }\n}\n"

_BASE = """
name      = "{daemon.name}"
data_dir  = {data_dir}
log_level = "DEBUG"
ports {{
  http = {daemon.http_port}
  rpc  = {daemon.rpc_port}
}}
"""
_SERVER = """
server {
  enabled           = true
  min_heartbeat_ttl = "1s"
}
"""
_CLIENT = """
client {{
  enabled           = true
  servers           = {servers}
  network_interface = "lo"
  cpu_total_compute = {cpu}
  memory_total_mb   = {memory}
  disk_total_mb     = 100000
  disk_free_mb      = 100000
  min_dynamic_port  = {ports.start}
  max_dynamic_port  = {last_port}

  # The disk that the tests run on may be nearly full.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
"""


class Cluster:
    """Use it as a context manager: leaving it ends every process and container that it made."""

    live: ClassVar[list["Cluster"]] = []  # whose logs a failed test shows

    def __init__(self, directory, program=TRIMTAB):
        self.directory = directory.resolve()
        self.program = program
        self.servers = []
        self.agents = []
        self.simulations = []
        self.env = {}  # for `cli`
        self._numbers = itertools.count(1)

    def __enter__(self):
        self.live.append(self)
        return self

    def __exit__(self, *_):
        self.live.remove(self)
        for daemon in self.daemons:
            if daemon.running:
                daemon.kill()
        remove_tasks(self.directory, [agent.node_id for agent in self.agents])
        for daemon in self.daemons:  # Only now may another test have their ports.
            daemon.close()

    @property
    def daemons(self):
        return list(dict.fromkeys(self.servers + self.agents + self.simulations))

    @property
    def server(self):
        return self.servers[0]

    @property
    def api(self):
        return self.server.api

    def add_server(self, hcl="", *, name=None, client=False, start=True):
        """With `client`, one process is both a server and an agent."""
        server = self._daemon(name or f"server-{len(self.servers) + 1}", hcl)
        server.configure(_SERVER + NO_HOT_NODES * (self.program == TRIMTAB), "0-server")
        self.servers.append(server)
        if client:
            self._make_agent(server)
        return self.start(server) if start else server

    def add_agent(self, hcl="", *, name=None, start=True, **size):
        """An agent with raw_exec on. `cpu` is 4000 MHz and `memory` 4096 MB unless given."""
        agent = self._daemon(name or f"agent-{len(self.agents) + 1}", hcl)
        self._make_agent(agent, **size)
        return self.start(agent) if start else agent

    def add_agents(self, count, hcl="", **size):
        agents = [self.add_agent(hcl, start=False, **size) for _ in range(count)]
        self.start(*agents)
        return agents

    def simulate(self, nodes, *flags):
        """Run `trimtab simulate`, and wait until its nodes have joined."""
        name = f"simulation-{len(self.simulations) + 1}"
        simulation = Daemon(name, self.directory / name, self.program)
        servers = ",".join(server.rpc_address for server in self.servers)
        simulation.args = ["simulate", f"-servers={servers}", f"-nodes={nodes}", *flags]
        self.simulations.append(simulation)
        simulation.start()
        wait_for(lambda: f"{nodes} of {nodes} nodes connected" in simulation.log)
        return simulation

    def start(self, *daemons):
        """Start the daemons together, and wait until servers answer and agents have joined."""
        for daemon in daemons:
            daemon.start()
        for daemon in daemons:
            wait_for(lambda daemon=daemon: self._is_ready(daemon), f"{daemon.name} to be ready")
        return daemons[0]

    def restart(self, *daemons):
        """Kill the daemons, as kill -9 does, and start them again."""
        for daemon in daemons:
            daemon.kill()
        self.start(*daemons)

    @contextmanager
    def quick_liveness(self):
        """Within this context, a node is down after 4 s without a heartbeat, instead of 11 s.

        So is one that only stalls or restarts: keep this to the step that needs it.
        """
        self._set_liveness('server { heartbeat_grace = "3s" }')
        try:
            yield
        finally:
            self._set_liveness("")

    def cli(self, *args, env=(), **options):
        """Run a client command against the first server. See `run_cli`."""
        __tracebackhide__ = True
        env = {"TRIMTAB_ADDR": self.api.url, **self.env, **dict(env)}
        return run_cli(*args, program=self.program, env=env, **{"cwd": self.directory, **options})

    def job_file(self, hcl):
        path = self.directory / f"job-{next(self._numbers)}.nomad.hcl"
        path.write_text(hcl)
        return path

    def submit(self, hcl):
        """Register a job through the API, which is quicker than `cli("job", "run", ...)`."""
        return self.api.post("/v1/jobs", {"Job": self.api.post("/v1/jobs/parse", {"JobHCL": hcl})})

    def allocations(self, job, status=None):
        """A job's allocations as the API lists them, oldest first; `status` is ClientStatus."""
        found = self.api.get(f"/v1/job/{job}/allocations")
        found.sort(key=lambda alloc: (alloc["CreateIndex"], alloc["Name"]))
        return [alloc for alloc in found if status in (None, alloc["ClientStatus"])]

    def wait_running(self, job, count=1, **options):
        """Wait until exactly `count` allocations run, none of them stopping, and return them."""
        __tracebackhide__ = True

        def running():
            every = self.allocations(job)
            live = [a for a in every if a["ClientStatus"] in ("pending", "running")]
            seen = [
                (a["Name"], a["NodeName"], a["DesiredStatus"], a["ClientStatus"]) for a in every
            ]
            states = [(a["DesiredStatus"], a["ClientStatus"]) for a in live]
            assert states == [("run", "running")] * count, seen
            return [live]

        return wait_for(running, f"{count} running allocations of {job}", **options)[0]

    def address(self, alloc, label="http"):
        """The `host:port` that an allocation was given."""
        shared = self.api.get(f"/v1/allocation/{alloc['ID']}")["AllocatedResources"]["Shared"]
        (port,) = (port for port in shared["Ports"] if port["Label"] == label)
        return f"{port['HostIP']}:{port['Value']}"

    def node(self, agent):
        return self.api.get(f"/v1/node/{agent.node_id}")

    def agent_of(self, alloc):
        (agent,) = (agent for agent in self.agents if agent.node_id == alloc["NodeID"])
        return agent

    def containers(self, engine, stopped=False):
        """The IDs of this cluster's containers, according to Docker."""
        return {found["Id"] for found in task_containers(engine, self.directory, stopped=stopped)}

    def task_pids(self, agent=None):
        """The process IDs of raw_exec tasks, on one agent or on all."""
        return {process.pid for process in task_processes((agent or self).directory)}

    def _set_liveness(self, hcl):
        server, done = self.server, "reloaded the configuration"
        before = server.log.count(done)
        server.configure(hcl, "z-liveness")
        server.reload()
        wait_for(lambda: server.log.count(done) > before, "the server to reload")

    def _daemon(self, name, hcl):
        daemon = Daemon(name, self.directory / name, self.program)
        daemon.configure(
            _BASE.format(daemon=daemon, data_dir=json.dumps(str(daemon.data_dir))), "0-base"
        )
        daemon.configure(hcl)
        return daemon

    def _make_agent(self, daemon, cpu=4000, memory=4096):
        servers = json.dumps([server.rpc_address for server in self.servers])
        ports = daemon.dynamic_ports
        hcl = _CLIENT.format(
            servers=servers, cpu=cpu, memory=memory, ports=ports, last_port=ports[-1]
        )
        daemon.configure(hcl, "0-client")
        self.agents.append(daemon)

    def _is_ready(self, daemon):
        if not daemon.running:
            pytest.fail(f"{daemon.name} exited with {daemon.process.returncode}:\n{daemon.log}")
        if daemon in self.servers:
            daemon.api.get("/v1/status/leader")
        if daemon in self.agents:
            # The server may still call the node ready because of an earlier agent process.
            assert "joined the server" in daemon.log_since_start
            nodes = self.api.get("/v1/nodes")
            ready = [n["ID"] for n in nodes if (n["Name"], n["Status"]) == (daemon.name, "ready")]
            daemon.node_id = ready[0]
            # An agent does not wait long for a busy engine, and joins without it.
            assert self.node(daemon)["Drivers"]["docker"]["HealthDescription"] != "no answer yet"
        return True
