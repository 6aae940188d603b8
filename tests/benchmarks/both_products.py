"""The scenarios that run on both trimtab and Nomad."""

import statistics
import subprocess
import time

import psutil

from tests.benchmarks.products import (
    AGENT,
    AGENT_PORT,
    NO_HEARTBEATS,
    SERVER,
    api,
)
from tests.benchmarks.usage import mib, proportional_mib, wait_for
from tests.benchmarks.work import Workload, count_of, place, placed
from tests.support import Http
from tests.support.daemon import clean_environment

IDLE_SECONDS = 10
TASKS = 20
COMMAND_RUNS = 21


def placement(product, limit, load, restart=False):
    with product.server(NO_HEARTBEATS) as server, product.nodes(load.nodes):
        result = place(server, load, limit)
    if restart:
        start = time.monotonic()
        with product.running("server", NO_HEARTBEATS):
            wait_for(lambda: placed() >= result["placed"], limit, pause=0.05)
            result["restart_s"] = time.monotonic() - start
    return result


def one_host(product, limit):
    """Measure a server and a real agent: idle, starting tasks one by one, and running them all."""
    with product.server(SERVER) as server, product.running("agent", AGENT) as agent:
        wait_for(lambda: any(node["Status"] == "ready" for node in api.get("/v1/nodes")), limit)
        time.sleep(IDLE_SECONDS)
        result = {"idle_server_mib": mib(server), "idle_agent_mib": mib(agent)}
        try:
            starts = [_start_one(product.home, number) for number in range(TASKS)]
            time.sleep(IDLE_SECONDS)
            helpers = [c.pid for c in psutil.Process(agent).children() if c.name() != "sleep"]
            result["start_ms"] = 1000 * statistics.median(starts)
            result["busy_agent_mib"] = proportional_mib([agent, *helpers])
            result["command_ms"] = 1000 * _command_seconds(product)
        finally:
            stop_tasks(product)
    return result


def _start_one(home, number):
    name, stamp = f"probe-{number}", home / f"probe-{number}"
    job = Workload(1, 1, 1).job(name, f"date +%s.%N > {stamp}; exec sleep 600")
    start = time.time()
    api.put("/v1/jobs", job)
    time.sleep(0.5 + number * 0.013)  # out of step with any timer that batches
    wait_for(lambda: count_of(name, "Running") and stamp.read_text())
    return float(stamp.read_text()) - start


def _command_seconds(product):
    command = [product.program, *(["version"] if product.name == "nomad" else ["job", "status"])]
    times = []
    for _ in range(COMMAND_RUNS):
        start = time.monotonic()
        subprocess.run(command, env=clean_environment(), stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - start)
    return statistics.median(times)


def stop_tasks(product):
    """Tasks outlive their agent, and Nomad's directories hold mounts until they are collected."""
    for job in api.get("/v1/jobs"):
        api.delete(f"/v1/job/{job['ID']}")
    wait_for(lambda: {a["ClientStatus"] for a in api.get("/v1/allocations")} <= {"complete"})

    def collected():
        Http(f"http://127.0.0.1:{AGENT_PORT}").get("/v1/client/gc")
        return not list(product.home.glob("agent/data/alloc/*-*"))

    wait_for(collected, pause=0.5)
