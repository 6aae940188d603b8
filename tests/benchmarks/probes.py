"""Whether a busy server still answers, and still knows which of its nodes are alive."""

import multiprocessing
import os
import re
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.benchmarks.products import RPC_PORT, api
from tests.benchmarks.usage import wait_until

READ_EVERY = 0.02
DYING_NODES = 3
SMALL_JOB = "probe"


@contextmanager
def probes(product, run, subject, servers=(RPC_PORT,)):
    """Yield a dict that gets the figures on exit. It does nothing unless the run is probed.

    `subject` is the job to ask `why` and `plan` about. Exit it before the other nodes stop.
    """
    figures = {}
    if not run.probed:
        yield figures
        return
    others = {node["ID"] for node in api.get("/v1/nodes")}
    # So small that they take none of the workload.
    with product.reporting_nodes([(50, 64)] * DYING_NODES, servers) as simulator:
        dying = {n["ID"]: n["Name"] for n in api.get("/v1/nodes") if n["ID"] not in others}
        api.put("/v1/jobs", run.job(SMALL_JOB, (10, 16), DYING_NODES))
        # A process of its own, so that no read waits for the threads that make the load.
        context = multiprocessing.get_context("fork")
        over, (receiver, sender) = context.Event(), context.Pipe(duplex=False)
        arguments = (run, subject, simulator, dying, over, sender)
        prober = context.Process(target=_probe, args=arguments, daemon=True)
        prober.start()
        sender.close()
        try:
            yield figures
        finally:
            over.set()
            figures |= receiver.recv()
            prober.join()
    logs = "".join(log.read_text() for log in product.home.glob("server*/log"))
    marked_down = set(re.findall(r"node (\S+) missed its heartbeats", logs))
    if figures["down_late_s"] < run.down_after:
        assert marked_down >= set(dying.values()), "the log no longer names the nodes that go down"
    figures["healthy_down"] = len(marked_down - set(dying.values()))


def _probe(run, subject, simulator, dying, over, sender):
    with ThreadPoolExecutor() as pool:
        deaths = pool.submit(_deaths, run, simulator, dying)

        def ended():
            return over.is_set() and deaths.done()

        parts = [
            deaths,
            pool.submit(small_reads, ended),
            pool.submit(_questions, run, subject, ended),
        ]
    sender.send({key: value for part in parts for key, value in part.result().items()})


def small_reads(ended, job=SMALL_JOB):
    waits, failed = [], 0
    while not ended():
        time.sleep(READ_EVERY)
        wait, status = _timed("GET", f"/v1/job/{job}/summary")
        failed += status != 200
        # A long wait also counts for the reads that were due during it.
        waits += [wait - missed * READ_EVERY for missed in range(int(wait / READ_EVERY) + 1)]
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    return {"read_p99_ms": 1000 * p99, "read_max_ms": 1000 * max(waits), "reads_failed": failed}


def _questions(run, subject, ended):
    """`why`, `plan` and `capacity` in turn, with a pause after each round."""
    name = subject["Job"]["ID"]
    longest, failed = {}, 0
    while True:
        # Until the subject has been submitted, `why` is asked about the probe's own job.
        known = _timed("GET", f"/v1/job/{name}/summary")[1] == 200
        for key, *request in (
            ("why_max_ms", "GET", f"/v1/job/{name if known else SMALL_JOB}/why"),
            ("plan_max_ms", "PUT", "/v1/job/new/plan", {"Job": subject["Job"] | {"ID": "new"}}),
            ("capacity_max_ms", "GET", "/v1/operator/capacity"),
        ):
            wait, status = _timed(*request)
            longest[key] = max(longest.get(key, 0), 1000 * wait)
            failed += status != 200
        time.sleep(run.pause)
        if ended():
            return longest | {"questions_failed": failed}


def _deaths(run, simulator, dying):
    time.sleep(3 * run.pause)  # for the load to begin
    os.kill(simulator, signal.SIGKILL)
    due = time.monotonic() + run.down_after

    def all_down():
        return all(api.get(f"/v1/node/{node}")["Status"] == "down" for node in dying)

    wait_until(all_down, 2 * run.down_after, run.pause / 4)
    return {"down_late_s": time.monotonic() - due}


def _timed(*request):
    start = time.monotonic()
    try:
        status = api.request(*request).status
    except OSError:
        status = None
    return time.monotonic() - start, status
