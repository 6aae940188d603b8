"""An agent's memory, and the time from a submit until the task runs.

Run it as `python -m tests.benchmarks.agent`.
"""

import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support import Cluster, wait_for
from tests.support.jobs import shell_job

TASKS = 20
TRIALS = 30
MIB = 1 << 20


def memory(cluster, agent):
    process = psutil.Process(agent.process.pid)
    print(f"idle agent: {process.memory_info().rss / MIB:.1f} MiB RSS")
    cluster.submit(shell_job("sleepers", count=TASKS))
    cluster.wait_running("sleepers", TASKS)
    family = [process, *process.children(recursive=True)]
    own, *others = (one.memory_full_info().pss / MIB for one in family)
    print(f"with {TASKS} tasks: {own:.1f} MiB PSS, and {sum(others):.1f} for shells and tasks")
    cluster.api.delete("/v1/job/sleepers", purge="true")
    wait_for(lambda: not cluster.task_pids())


def start_time(cluster):
    pipe = cluster.directory / "started"
    os.mkfifo(pipe)
    times = []
    for trial in range(TRIALS):
        hcl = shell_job(f"job-{trial}", f"echo > {pipe}", type="batch")
        job = cluster.api.post("/v1/jobs/parse", {"JobHCL": hcl})
        begun = time.perf_counter()
        cluster.api.post("/v1/jobs", {"Job": job})
        pipe.read_bytes()
        times.append(1000 * (time.perf_counter() - begun))
        wait_for(lambda job=job: cluster.allocations(job["ID"], "complete"))
    print(f"submit to start: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")


if __name__ == "__main__":
    with TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        cluster.add_server()
        memory(cluster, cluster.add_agent())
        start_time(cluster)
