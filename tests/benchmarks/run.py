"""One run of a scenario under load: its size and timers, submitting, and waiting for rest."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.benchmarks.products import SERVER, api
from tests.benchmarks.trace import Trace
from tests.benchmarks.usage import Meter, is_idle, wait_until
from tests.benchmarks.use_trace import Day
from tests.benchmarks.work import SUBMITTERS, Workload

SHORT_TIMERS = """
server {
  min_heartbeat_ttl = "500ms"
  heartbeat_grace   = "2s"
  rebalance { settle = "300ms" }
}
"""


@dataclass(frozen=True)
class BenchmarkRun:
    trace: Trace
    scale: float
    limit: float  # seconds for submitting
    rest_limit: float  # seconds from then until the last change
    quick: bool = False  # short timers, to try the harness
    tenth: bool = False
    probed: bool = False
    days: Sequence[Day] = ()  # of jobs' use

    def sized(self, count):
        return max(1, round(count * self.scale / (10 if self.tenth else 1)))

    def config(self, product):
        return SERVER + SHORT_TIMERS * (self.quick and product.name == "trimtab")

    @property
    def settle(self):
        return 0.3 if self.quick else 15

    @property
    def down_after(self):
        return 2.5 if self.quick else 15

    @property
    def pause(self):
        """Seconds between polls of a server. Polling costs it CPU too."""
        return 0.1 if self.quick else 1

    def job(self, name, shape=(100, 128), count=1, **fields):
        job = Workload(1, 1, count).job(name)["Job"] | fields
        (group,) = job["TaskGroups"]
        group["Tasks"][0]["Resources"] = {"CPU": shape[0], "MemoryMB": shape[1]}
        if self.quick and job["Type"] == "service":
            group["Update"] = {"MaxParallel": 1, "MinHealthyTime": 10**7}
            group["Migrate"] = {"MaxParallel": 1, "MinHealthyTime": 10**7}
        return {"Job": job}

    def submit(self, bodies, path="/v1/jobs"):
        """Submit in order, from several threads, until `limit`. Returns how many were accepted."""
        deadline = time.monotonic() + self.limit

        def put(body):
            try:
                return time.monotonic() < deadline and api.request("PUT", path, body).status == 200
            except OSError:
                return False

        with ThreadPoolExecutor(SUBMITTERS) as pool:
            return sum(pool.map(put, bodies))

    def await_idle(self, server, seconds):
        """Wait until the server has been idle for `seconds`.

        Probes may keep it busy for ever, so a probed run waits only briefly.
        """
        wait_until(lambda: is_idle(server, seconds), self.pause if self.probed else self.limit, 0)

    def await_rest(self, product, server):
        """Gives whether it came to rest, and the seconds until the last change that was seen.

        At rest no allocation has changed for longer than `settle`, no pass runs, and the server is
        idle. So a pass that was due has been made, even one that moves nothing.
        """
        meter, index, changed = Meter(server), None, 0.0
        quiet = self.settle + 2 * self.pause
        # A probed run has only to see the first pass begin.
        limit = self.settle + 10 * self.pause if self.probed else self.rest_limit + 2 * quiet
        while changed <= self.rest_limit and meter.wall <= limit:
            idle = is_idle(server, self.pause)
            if index != (index := allocations_index()):
                changed = meter.wall
            elif idle and meter.wall - changed >= quiet and not _rebalancing(product):
                return True, changed
        return False, changed


def allocations_index():
    """An index that rises whenever an allocation changes. The prefix keeps the answer empty."""
    response = api.checked("GET", "/v1/allocations", prefix="00000000")
    return response.headers["X-Nomad-Index"]


def _rebalancing(product):
    return product.name == "trimtab" and api.get("/v1/operator/rebalance")["Running"]
