"""Jobs, and placing them through the HTTP API."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from tests.benchmarks.products import api
from tests.benchmarks.usage import Meter, peak_mib, wait_until

SUBMITTERS = 8


@dataclass(frozen=True)
class Workload:
    nodes: int
    jobs: int
    count: int  # allocations of each job
    type: str = "service"
    spread_and_affinity: bool = False
    serves: bool = False  # a dynamic port and a service

    @property
    def names(self):
        return [f"job-{number}" for number in range(self.jobs)]

    def job(self, name, script="exec sleep 600"):
        task = {
            "Name": "t",
            "Driver": "raw_exec",
            "Config": {"command": "/bin/sh", "args": ["-c", script]},
            "Resources": {"CPU": 100, "MemoryMB": 128},
        }
        group = {"Name": "g", "Count": 1 if self.type == "system" else self.count, "Tasks": [task]}
        job = {"ID": name, "Type": self.type, "Datacenters": ["*"], "TaskGroups": [group]}
        if self.spread_and_affinity:
            fast = {"LTarget": "${meta.tier}", "Operand": "=", "RTarget": "fast", "Weight": 50}
            job["Spreads"] = [{"Attribute": "${node.datacenter}", "Weight": 100}]
            job["Affinities"] = [fast]
        if self.serves:
            group["Networks"] = [{"DynamicPorts": [{"Label": "http"}]}]
            group["Services"] = [{"Name": name, "PortLabel": "http", "Provider": "nomad"}]
        return {"Job": job}


WORKLOADS = {
    "W1": Workload(1_000, 1, 10_000),
    "W2": Workload(1_000, 1_000, 10),
    "W3": Workload(1_000, 1, 3_000, spread_and_affinity=True),
    "W4": Workload(1_000, 1, 1_000, type="system"),
    "W5": Workload(5_000, 100, 1_000),
}


def place(server, load, limit, *, until_healthy=False):
    """Submit the jobs, and measure until every allocation is placed, or reported healthy."""
    meter, wanted = Meter(server), load.jobs * load.count
    with ThreadPoolExecutor(SUBMITTERS) as pool:
        list(pool.map(lambda name: api.put("/v1/jobs", load.job(name)), load.names))
    # Polling costs the server CPU too, so poll as little as possible.
    if until_healthy:
        for name in load.names:
            wait_until(partial(is_deployed, name), limit - meter.wall, pause=0.2)
    else:
        wait_until(lambda: count_of(load.names[-1], "Starting") >= load.count, limit - meter.wall)
        wait_until(lambda: placed() >= wanted, limit - meter.wall, pause=1)
    used = {"wall_s": meter.wall, "cpu_s": meter.cpu, "peak_mib": peak_mib(server)}
    return used | {"placed": placed(), "wanted": wanted}


def count_of(name, status):
    return api.get(f"/v1/job/{name}/summary")["Summary"]["g"][status]


def is_deployed(name):
    deployment = api.get(f"/v1/job/{name}/deployment")  # none while the job is in the work queue
    return deployment is not None and deployment["Status"] == "successful"


def placed():
    groups = (job["JobSummary"]["Summary"]["g"] for job in api.get("/v1/jobs"))
    return sum(group["Starting"] + group["Running"] for group in groups)
