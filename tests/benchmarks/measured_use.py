"""Hot nodes and advice on a replayed trace, and what measuring costs a server and an agent."""

import time
from collections import defaultdict
from itertools import groupby
from operator import attrgetter
from statistics import fmean

import numpy as np

from tests.benchmarks.both_products import stop_tasks
from tests.benchmarks.probes import small_reads
from tests.benchmarks.products import AGENT, NO_HEARTBEATS, SERVER, api
from tests.benchmarks.usage import Meter, peak_mib, wait_for
from tests.benchmarks.use_trace import SAMPLE_SECONDS, SAMPLES
from tests.benchmarks.work import WORKLOADS, Workload, count_of, place
from tests.simulation.clock import now
from tests.simulation.jobs import START_FIRST, job
from tests.simulation.simulation import Simulation
from trimtab_server.control.use.right_size import recommend
from trimtab_server.control.use.summaries import DAY_LENGTH, Summarizer
from trimtab_server.state.records.use import UseSummary
from trimtab_shared.link.samples import TaskSample
from trimtab_shared.model.base import SECOND

FULL_USE_MHZ, RESERVED_MHZ, NODE_MHZ = 2_000, 500, 8_000
MEAN_USE, OVERLOADED = 0.65, 0.9
LOOKS_IN_A_SAMPLE = 10
FULL_USE_MB = 10_000
PEAK_RULE = 1.15
AGENT_TASKS = 200


def hot_nodes(product, run):
    """Each day of a job is one allocation. They start out placed by their reservations alone."""
    days = run.days[: run.sized(len(run.days))]
    mhz = {f"j{n}.main[0]": day.cpu * FULL_USE_MHZ / 100 for n, day in enumerate(days)}
    nodes = max(round(sum(map(np.mean, mhz.values())) / (MEAN_USE * NODE_MHZ)), 2)
    samples = 3 if run.quick else SAMPLES
    with Simulation() as sim:
        for _ in range(nodes):
            sim.join(cpu=NODE_MHZ, memory=64_000)
        for number in range(len(days)):
            sim.submit(job(f"j{number}", cpu=RESERVED_MHZ, group=START_FIRST))
        sim.rest(quiet=60)
        sim.rules.moves.clear()
        unmoved = [[process.name for process in host.engine.live] for host in sim.hosts]
        sim.use.measured, began = True, now()
        before, after = [], []
        for sample in range(samples):
            sim.use.of_slots = {name: (float(use[sample]), 50) for name, use in mhz.items()}
            before += [sum(mhz[name][sample] for name in names) / NODE_MHZ for names in unmoved]
            for look in range(LOOKS_IN_A_SAMPLE):
                due = began + SAMPLE_SECONDS * (sample + (look + 0.5) / LOOKS_IN_A_SAMPLE)
                sim.wait(due - now())
                after += [sim.use.shares(host)[0] for host in sim.hosts]
            sim.wait(began + SAMPLE_SECONDS * (sample + 1) - now())
        return {
            "nodes": nodes,
            "allocations": len(days),
            "overloaded_percent_before": 100 * fmean(share > OVERLOADED for share in before),
            "overloaded_percent": 100 * fmean(share > OVERLOADED for share in after),
            "moves": len(sim.rules.moves),
            "hot_moves": sum(move.reason == "hot" for move, _ in sim.rules.moves),
        }


def advised_memory(product, run):
    """Each day of a job but its first judges the advice from the days before it."""
    spec, judged = job("any"), defaultdict(list)
    group = spec.groups[0]
    for _, days in groupby(run.days[: run.sized(len(run.days))], attrgetter("job")):
        summarizer, peak = Summarizer(UseSummary(key=0, job=0, group="", task=""), 0), 0
        for number, day in enumerate(days):
            used, begins = day.memory * FULL_USE_MB / 100, number * DAY_LENGTH
            if number:
                advice = recommend(spec, group, group.tasks[0], 1, summarizer.summary(), begins)
                for rule, mb in (("", advice.advised_memory_mb), ("rule_", PEAK_RULE * peak)):
                    judged[f"{rule}slack_percent"].append(max(1 - np.percentile(used, 95) / mb, 0))
                    judged[f"{rule}passed_percent"].append(used.max() > mb)
            for sample, mb in enumerate(used.tolist()):
                time = begins + sample * SAMPLE_SECONDS * SECOND
                summarizer.add(time, [TaskSample("main", 0, mb, mb)], SAMPLE_SECONDS)
            peak = max(peak, used.max())
    figures = {name: 100 * fmean(values) for name, values in judged.items()}
    return figures | {"days": len(judged["slack_percent"])}


def server_cost(product, run):
    """W5 at rest, on nodes that send no samples and then, with a new server, on nodes that do."""
    load = WORKLOADS["W5"]
    load = Workload(run.sized(load.nodes), run.sized(load.jobs), 10 if run.quick else load.count)
    use = product.home / "use.csv"
    use.write_text("job,cpu_percent,memory_percent\n" + "a,80,70\na,120,75\nb,40,50\n")
    result = {}
    for name, flags in (("without", ()), ("with", (f"-use={use}", "-use-step=30"))):
        with (
            product.server(run.config(product), f"server-{name}") as server,
            product.nodes(load.nodes, *flags, passive=False),
        ):
            placed = place(server, load, 5 * run.limit, until_healthy=True)["placed"]
            time.sleep(run.settle + 5 * run.pause)
            meter = Meter(server)
            time.sleep(60 * run.pause)
            result |= {f"cores_{name}": meter.cpu / meter.wall, f"mib_{name}": peak_mib(server)}
            over = time.monotonic() + 30 * run.pause
            reads = small_reads(lambda over=over: time.monotonic() > over, load.names[0])
            result |= {f"{key}_{name}": value for key, value in reads.items()}
            measured = sum(group["Measured"] for group in api.get("/v1/use/jobs"))
    return result | {"nodes": load.nodes, "allocations": placed, "measured": measured}


def agent_cost(product, run):
    """A real agent with idle tasks. It samples at each heartbeat, so not under `NO_HEARTBEATS`."""
    tasks, result = run.sized(AGENT_TASKS), {}
    job = Workload(1, 1, tasks).job("idle", "exec sleep 3600")
    job["Job"]["TaskGroups"][0]["Tasks"][0]["Resources"] = {"CPU": 1, "MemoryMB": 10}
    job["Job"]["TaskGroups"][0]["EphemeralDisk"] = {"SizeMB": 10}
    job["Job"]["TaskGroups"][0]["Tasks"][0]["LogConfig"] = {"MaxFiles": 1, "MaxFileSizeMB": 1}

    def cores(agent):
        wait_for(lambda: count_of("idle", "Running") == tasks, run.limit, run.pause)
        time.sleep(run.settle)
        meter = Meter(agent, with_children=False)
        time.sleep(60 * run.pause)
        return meter.cpu / meter.wall

    with product.running("agent", AGENT) as agent:
        with product.server(NO_HEARTBEATS):
            api.put("/v1/jobs", job)
            result["percent_without"] = cores(agent)
        with product.server(SERVER):
            try:
                wait_for(lambda: api.get("/v1/use/jobs")[0]["Measured"] == tasks, 60, run.pause)
                result["percent_with"] = cores(agent)
            finally:
                stop_tasks(product)
    return {"tasks": tasks} | {name: 100 * value for name, value in result.items()}
