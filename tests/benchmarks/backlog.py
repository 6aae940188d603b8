"""A full cluster with a queue of dispatched batch jobs, in which runs end one at a time."""

import os
import signal
import time
from contextlib import closing

from tests.benchmarks.probes import probes
from tests.benchmarks.products import RPC_PORT, api
from tests.benchmarks.run import allocations_index
from tests.benchmarks.usage import Meter, peak_mib, wait_for, wait_until
from tests.support import Http
from tests.support.postgres import SHARED_KEY, Postgres, sql

NODES, RUNS_ON_A_NODE = 100, 4
NODE_SHAPE, RUN_SHAPE = (4_200, 8_192), (1_000, 1_024)
SHORT, LONG, ON_POSTGRES = 500, 50_000, 10_000
ENDS = 20
FOLLOWER_HTTP, FOLLOWER_RPC = 4656, 4657


class DispatchQueue:
    """A queue of dispatched jobs. It begins with every node full, and nothing queued."""

    def __init__(self, run, server, simulator):
        self._run, self._server, self._simulator = run, server, simulator
        self._capacity = run.sized(NODES) * RUNS_ON_A_NODE
        self._all_taken = True
        self.queued, self.ended = -self._capacity, 0
        api.put("/v1/jobs", run.job("work", RUN_SHAPE, Type="batch", ParameterizedJob={}))
        self.fill(0)
        wait_for(lambda: _statuses().count("running") == self._capacity, run.limit, run.pause)

    def fill(self, length):
        wanted = max(length - self.queued, 0)
        taken = self._run.submit([{}] * wanted, "/v1/job/work/dispatch")
        self.queued += taken
        self._all_taken &= taken == wanted
        self._run.await_idle(self._server, self._run.pause)

    def end_runs(self, count):
        """End runs one at a time. Returns the mean CPU ms from an end until the server is idle."""
        meter, ended = Meter(self._server), 0
        count = 2 if self._run.quick else count
        while not ended or (ended < min(count, self.queued) and meter.wall < self._run.rest_limit):
            self._end_run()
            ended += 1
        self.queued -= ended
        self.ended += ended
        return 1000 * meter.cpu / ended

    def _end_run(self):
        index = allocations_index()
        os.kill(self._simulator, signal.SIGUSR1)
        pause = self._run.pause / 8
        time.sleep(pause)
        wait_for(lambda: allocations_index() != index, self._run.limit, pause)
        self._run.await_idle(self._server, pause)

    def is_complete(self):
        """Whether every job was accepted, and each run that ended was followed by a queued one."""
        expected = ["complete"] * self.ended + ["running"] * self._capacity
        replaced = wait_until(lambda: sorted(_statuses()) == expected, 5, self._run.pause)
        return replaced and self._all_taken


def queue(product, run):
    with product.server(run.config(product)) as server:
        meter, result = Meter(server), {}
        with product.reporting_nodes([NODE_SHAPE] * run.sized(NODES)) as simulator:
            waiting = DispatchQueue(run, server, simulator)
            if not run.probed:  # Keep the rebalancing pass after the joins out of the figures.
                run.await_rest(product, server)
            with probes(product, run, _waiting_job(run)) as probed:
                for name, length in (("short", SHORT), ("long", LONG)):
                    waiting.fill(run.sized(length))
                    result[f"{name}_queued"] = waiting.queued
                    result[f"{name}_ms"] = waiting.end_runs(ENDS)
                result |= {"cpu_s": meter.cpu, "peak_mib": peak_mib(server)}
            return result | probed | {"complete": waiting.is_complete()}


def on_postgres(product, run):
    """Run the queue on two servers, and count takeovers by the lease's epoch."""
    product.environment = SHARED_KEY
    ports = f"ports {{\n http = {FOLLOWER_HTTP}\n rpc = {FOLLOWER_RPC}\n}}\n"
    servers = (RPC_PORT, FOLLOWER_RPC)
    with closing(Postgres()) as postgres:
        url = postgres.new_database()
        config = f'{run.config(product)}server {{ store = "{url}" }}\n'
        with (
            product.server(config) as leader,
            product.running("server-2", config + ports),
            product.reporting_nodes([NODE_SHAPE] * run.sized(NODES), servers) as simulator,
        ):
            wait_for(lambda: Http(f"http://127.0.0.1:{FOLLOWER_HTTP}").get("/v1/status/leader"))
            first_epoch = _epoch(url)
            waiting = DispatchQueue(run, leader, simulator)
            with probes(product, run, _waiting_job(run), servers) as probed:
                waiting.fill(run.sized(ON_POSTGRES))
                result = {"queued": waiting.queued, "end_ms": waiting.end_runs(2 * ENDS)}
            result |= {"ended": waiting.ended, "complete": waiting.is_complete()}
            return result | probed | {"takeovers": _epoch(url) - first_epoch}


def _waiting_job(run):
    """Submit a job for `why` to explain. Its priority keeps it at the end of the queue."""
    job = run.job("waits", RUN_SHAPE, Type="batch", Priority=45)
    api.put("/v1/jobs", job)
    return job


def _statuses():
    allocations = api.get("/v1/allocations", task_states="false")
    return [alloc["ClientStatus"] for alloc in allocations if alloc["JobID"].startswith("work/")]


def _epoch(url):
    return sql(url, "SELECT epoch FROM trimtab_lease")[0][0]
