"""The server's metrics. They are read off the state, so what is deleted leaves no series behind."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple, get_args

from trimtab_server.control.counters import Counters
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import MoveOutcome, MoveReason
from trimtab_server.state.records.job import JobRecord, JobVersion
from trimtab_shared.metrics import Labels, Metric, gauge
from trimtab_shared.model.capacity import Capacity

# These read 0 from the start, so that `increase` sees the first failure.
_FAILURE_REASONS = (
    "constraint", "cpu", "datacenter", "disk", "distinct_hosts", "distinct_property", "driver",
    "dynamic_ports", "host_network", "host_volume", "making_room", "memory", "no_nodes",
    "node_pool", "port",
)  # fmt: skip
# Nomad's word for each status of an allocation.
_SUMMARY = {
    "starting": "pending",
    "running": "running",
    "complete": "complete",
    "failed": "failed",
    "lost": "lost",
    "unknown": "unknown",
}


class _Job(NamedTuple):
    record: JobRecord
    version: JobVersion
    tallies: dict[str, dict[str, int]]  # group -> status -> allocations


def server_metrics(state: State, counters: Counters, host: str) -> Iterator[Metric]:
    """The state is read at once. The series are made as they are taken, on any thread."""
    jobs = [
        _Job(job, state.current(job), {n: c.tally.copy() for n, c in state.groups(key).items()})
        for key, job in state.jobs.items()
        if not job.purged
    ]
    labels = {"host": host}
    return chain(
        [_nodes(state), *_counters(counters)],
        _job_statuses(jobs, labels),
        _groups(jobs, labels),
        _blocked(jobs, labels),
    )


def capacity_metrics(capacity: Capacity) -> list[Metric]:
    rows = [({"node_class": c.node_class, "datacenter": c.datacenter}, c) for c in capacity.classes]
    return [
        Metric(
            "trimtab_nodes_needed",
            "Nodes to add so that waiting work has a place.",
            [(labels, row.needed) for labels, row in rows] or [({}, 0)],
        ),
        Metric(
            "trimtab_nodes_removable",
            "Nodes that can all be drained together.",
            [(labels, row.removable) for labels, row in rows] or [({}, 0)],
        ),
        gauge(
            "trimtab_unplaceable_allocations",
            "Waiting allocations that no new node of a known kind would take.",
            sum(each.count for each in capacity.unplaceable),
            {},
        ),
    ]


def _nodes(state: State) -> Metric:
    counts = Counter(dict.fromkeys(("ready", "ineligible", "draining", "down"), 0))
    for node in state.members():
        closed = "draining" if node.drain else "ineligible"
        counts[node.status if node.eligible or node.status == "down" else closed] += 1
    samples = [({"status": status}, float(count)) for status, count in counts.items()]
    return Metric("trimtab_nodes", "Nodes, without those that have left on purpose.", samples)


def _counters(counters: Counters) -> Iterator[Metric]:
    failures = counters.placement_failures
    yield Metric(
        "trimtab_placement_failures_total",
        "Allocations that had to wait for a place.",
        [({"reason": r}, failures[r]) for r in sorted({*_FAILURE_REASONS, *failures})],
        "counter",
    )
    yield Metric(
        "trimtab_moves_total",
        "Moves that have ended.",
        [
            ({"reason": reason, "outcome": outcome}, counters.moves[reason, outcome])
            for reason, outcome in product(get_args(MoveReason), get_args(MoveOutcome))
        ],
        "counter",
    )
    evicted = [(dict[str, str](), float(counters.preemptions))]
    yield Metric("trimtab_preemptions_total", "Allocations evicted.", evicted, "counter")


def _job_statuses(jobs: list[_Job], labels: Labels) -> Iterator[Metric]:
    counts = Counter(job.record.status for job in jobs)
    for status in ("pending", "running", "dead"):
        name = f"nomad_nomad_job_status_{status}"
        yield gauge(name, f"Jobs that are {status}.", counts[status], labels)


def _groups(jobs: list[_Job], host: Labels) -> Iterator[Metric]:
    unplaced = Metric("trimtab_unplaced_allocations", "Allocations that wait for a place.", [])
    summary = {
        word: Metric(f"nomad_nomad_job_summary_{word}", f"A group's {word} allocations.", [])
        for word in ("queued", *_SUMMARY)
    }
    for record, version, tallies in jobs:
        for group in version.spec.groups:
            own = {"namespace": record.namespace, "job": record.id, "task_group": group.name}
            shortfall, labels = record.unplaced.get(group.name), own | dict(host)
            count, reason = (shortfall.count, shortfall.reason) if shortfall else (0, "")
            unplaced.samples.append((own | {"reason": reason}, count))
            summary["queued"].samples.append((labels, count))
            for word, status in _SUMMARY.items():
                summary[word].samples.append((labels, tallies.get(group.name, {}).get(status, 0)))
    if not unplaced.samples:
        unplaced.samples.append(({}, 0))
    yield unplaced
    yield from summary.values()


def _blocked(jobs: list[_Job], host: Labels) -> Iterator[Metric]:
    prefix = "nomad_nomad_blocked_evals"
    waiting = [job for job in jobs if job.record.unplaced]
    yield gauge(f"{prefix}_total_blocked", "Jobs with work that waits.", len(waiting), host)
    for resource, unit in (("cpu", "MHz"), ("memory", "MB")):
        by_job = Metric(f"{prefix}_job_{resource}", f"{unit} that a job waits for.", [])
        for record, version, _ in waiting:
            amount = sum(
                shortfall.count * getattr(version.profiles[name].size, resource)
                for name, shortfall in record.unplaced.items()
                if name in version.profiles
            )
            labels = {"namespace": record.namespace, "job": record.id, **host}
            by_job.samples.append((labels, amount))
        total = sum(amount for _, amount in by_job.samples)
        yield gauge(f"{prefix}_{resource}", f"{unit} that all work waits for.", total, host)
        yield by_job
