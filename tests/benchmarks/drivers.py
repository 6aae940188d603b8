"""What a task costs under each driver: the time until it runs, and the agent's memory and CPU."""

import statistics
import time
from contextlib import closing, contextmanager

import docker
import psutil

from tests.benchmarks.both_products import IDLE_SECONDS, stop_tasks
from tests.benchmarks.products import AGENT, AGENT_PORT, NOMAD_DOCKER, SERVER, api
from tests.benchmarks.usage import proportional_mib, wait_for
from tests.benchmarks.work import Workload, count_of
from tests.support import Http
from tests.support.images import busybox_image
from tests.support.programs import require_program

STARTS = 11
TASKS = 100
SAMPLES = 11

_ROOMY = """
client {{
  cpu_total_compute = 1000000
  memory_total_mb   = 1000000
  disk_total_mb     = 1000000
  disk_free_mb      = 1000000
  gc_max_allocs     = 1000
  options           = {{ "driver.allowlist" = "{driver}" }}
}}
telemetry {{ publish_allocation_metrics = true }}
"""
# Nomad copies its root for every task, so a root of one file is its best case.
_SMALL_ROOT = 'client {{\n chroot_env = {{ "{busybox}" = "/busybox" }}\n}}\n'


def with_exec(product, limit):
    config = _SMALL_ROOT.format(busybox=require_program("busybox"))
    return _measure(product, limit, "exec", config, {})


def with_docker(product, limit):
    """The image is already on the host."""
    with closing(docker.from_env()) as engine:
        image = busybox_image(engine)
    config = NOMAD_DOCKER * (product.name == "nomad")
    return _measure(product, limit, "docker", config, {"image": image})


def many_tasks(product, limit):
    """The agent's CPU for a scrape, and for restarting one task, with 50 tasks and with 500."""
    result, agent_api = {}, Http(f"http://127.0.0.1:{AGENT_PORT}")
    with _agent(product, limit, "raw_exec", "") as agent:
        for total, more in ((50, 50), (500, 450)):
            name = f"idle-{total}"
            api.put("/v1/jobs", Workload(1, 1, more, type="batch").job(name, "exec sleep 3600"))
            wait_for(lambda name=name, more=more: count_of(name, "Running") == more, limit, 1)
            time.sleep(IDLE_SECONDS)
            scrapes, restarts = [], []
            for alloc in api.get(f"/v1/job/{name}/allocations")[:SAMPLES]:
                start = _own_cpu(agent)
                agent_api.checked("GET", "/v1/metrics", format="prometheus")
                scrapes.append(_own_cpu(agent) - start)
                start = _own_cpu(agent)
                _restart(alloc)
                restarts.append(_own_cpu(agent) - start)
            result[f"scrape_{total}_ms"] = 1000 * statistics.median(scrapes)
            result[f"restart_{total}_ms"] = 1000 * statistics.median(restarts)
    return result


def _own_cpu(pid):
    """A process's CPU time without its children's, which would take a scan to find."""
    return time.clock_gettime(~pid << 3 | 2)


def _restart(alloc):
    def started_at():
        return api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["t"]["StartedAt"]

    before = started_at()
    api.put(f"/v1/client/allocation/{alloc['ID']}/restart", {})
    wait_for(lambda: started_at() != before)


@contextmanager
def _agent(product, limit, driver, config):
    def is_ready(node):
        return node["Status"] == "ready" and node["Drivers"].get(driver, {}).get("Healthy")

    config = AGENT + _ROOMY.format(driver=driver) + config
    with product.server(SERVER), product.running("agent", config) as agent:
        wait_for(lambda: any(map(is_ready, api.get("/v1/nodes"))), limit)
        try:
            yield agent
        finally:
            stop_tasks(product)


def _measure(product, limit, driver, config, task_config):
    busybox = "/busybox" if driver == "exec" else "/bin/busybox"

    def job(name, count):
        job = Workload(1, 1, count).job(name)
        (task,) = job["Job"]["TaskGroups"][0]["Tasks"]
        script = f": >/alloc/data/{name}; exec {busybox} sleep 3600"
        task |= {"Driver": driver, "KillSignal": "SIGKILL"}
        task["Config"] = {"command": busybox, "args": ["sh", "-c", script], **task_config}
        return job

    with _agent(product, limit, driver, config) as agent:
        starts = [_time_start(product.home, job(f"probe-{n}", 1), n) for n in range(STARTS)]
        api.put("/v1/jobs", job("idle", TASKS))
        wait_for(lambda: count_of("idle", "Running") == TASKS, limit, 1)
        time.sleep(IDLE_SECONDS)
        children = psutil.Process(agent).children(recursive=True)
        helpers = [child.pid for child in children if child.name() != "busybox"]
        memory = proportional_mib([agent, *helpers])
    return {"start_ms": 1000 * statistics.median(starts), "agent_mib": memory}


def _time_start(home, job, number):
    """Busybox's `date` has whole seconds only, so the time is that of a file which it makes."""
    name, start = job["Job"]["ID"], time.time()
    api.put("/v1/jobs", job)
    time.sleep(0.5 + number * 0.013)  # out of step with any timer that batches
    wait_for(lambda: count_of(name, "Running"), pause=0.2)
    stamps = f"agent/data/alloc/*/alloc/data/{name}"
    wait_for(lambda: any(home.glob(stamps)))
    seconds = next(home.glob(stamps)).stat().st_mtime - start
    api.delete(f"/v1/job/{name}")
    wait_for(lambda: count_of(name, "Complete"))
    return seconds
