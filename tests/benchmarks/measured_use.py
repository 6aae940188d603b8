"""Hot nodes and advice on a replayed trace, and what measuring costs a server and an agent."""

import itertools
import time
from collections import defaultdict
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
from trimtab_server.control import jobs
from trimtab_server.control.use.right_size import recommend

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
    """Each day of a job but its first judges the advice that the server gives as it begins."""
    used = defaultdict(list)  # by job, the MB of each day
    for day in run.days[: run.sized(len(run.days))]:
        used[f"j{day.job}"].append(day.memory * FULL_USE_MB / 100)
    used = {name: days for name, days in used.items() if len(days) > 1}
    judged = defaultdict(list)
    with Simulation() as sim:
        sim.join(cpu=1_000_000, memory=10 * FULL_USE_MB * len(used))
        sim.deploy(*(job(name, memory=FULL_USE_MB) for name in used))
        sim.use.measured = True
        for number in itertools.count(1):
            _replay_memory(sim, {name: days[number - 1] for name, days in used.items()})
            for name, days in list(used.items()):
                peak, next_day = max(day.max() for day in days[:number]), days[number]
                for rule, mb in (("", _advised_mb(sim, name)), ("rule_", PEAK_RULE * peak)):
                    slack = max(1 - np.percentile(next_day, 95) / mb, 0)
                    judged[f"{rule}slack_percent"].append(slack)
                    judged[f"{rule}passed_percent"].append(next_day.max() > mb)
                if len(days) == number + 1:
                    sim.do(jobs.deregister, "default", name)
                    del used[name]
            if not used:
                break
    figures = {name: 100 * fmean(values) for name, values in judged.items()}
    return figures | {"days": len(judged["slack_percent"])}


def _replay_memory(sim, day_of_job):
    for sample in range(SAMPLES):
        sim.use.of_slots = {
            f"{j}.main[0]": (0, float(day[sample])) for j, day in day_of_job.items()
        }
        sim.wait(SAMPLE_SECONDS)
    sim.wait(30)  # until the server has recorded the whole day


def _advised_mb(sim, name):
    record = sim.job(name)
    spec = sim.state.current(record).spec
    summary = sim.server.plane.use.summary(record.key, "main", "main")
    group, time = spec.groups[0], sim.server.clock()
    advice = recommend(spec, group, group.tasks[0], 1, summary, time, oversubscribe=True)
    return advice.advised_memory_mb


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
