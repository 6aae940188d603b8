"""The server's metrics. They are read off the state, so what is deleted leaves no series behind."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Iterator
from itertools import chain, product
from typing import NamedTuple, get_args

import numpy as np

from trimtab_server.control.counters import Counters
from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import MoveOutcome, MoveReason
from trimtab_server.state.records.job import JobRecord, JobVersion
from trimtab_server.state.records.node import NodeKindKey, kind_of
from trimtab_shared.metrics import Labels, Metric, gauge, launch_labels
from trimtab_shared.model.capacity import Capacity

# These read 0 from the start, so that `increase` sees the first failure.
_FAILURE_REASONS = (
    "constraint", "cpu", "datacenter", "disk", "distinct_hosts", "distinct_property", "driver",
    "dynamic_ports", "host_network", "host_volume", "kill_timeout", "allow_list", "claim",
    "making_room", "memory", "no_nodes", "node_pool", "port", "disk_low", "suspended",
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
_NO_KIND = NodeKindKey("", "", "")


class _Job(NamedTuple):
    record: JobRecord
    version: JobVersion
    tallies: dict[str, dict[str, int]]  # group -> status -> allocations

    def waiting(self) -> list[tuple[Profile, int]]:
        profiles, unplaced = self.version.profiles, self.record.unplaced
        return [(profiles[name], each.count) for name, each in unplaced.items() if name in profiles]


async def server_metrics(
    state: State, counters: Counters, host: str, records: AsyncIterable[JobRecord]
) -> Iterator[Metric]:
    """Returns the server's metrics.

    `records` gives the jobs, in turns. The series are made lazily, and may be taken on any thread.
    """
    jobs, demand = [], _Demand(state)
    async for record in records:
        if not record.purged:
            groups, since = state.groups(record.key), record.create_index
            tallies = {name: each.tally_since(since) for name, each in groups.items()}
            jobs.append(job := _Job(record, state.current(record), tallies))
            for profile, count in job.waiting():
                demand.add(profile, count)
    labels = {"host": host}
    return chain(
        [_nodes(state), *_counters(counters)],
        _job_statuses(jobs, labels),
        _groups(jobs, labels),
        _blocked(jobs, demand.by_kind, labels),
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
        shared = {**host, **launch_labels(record.id, version.spec.parent_id)}
        for group in version.spec.groups:
            own = {"namespace": record.namespace, "job": record.id, "task_group": group.name}
            failure, labels = record.unplaced.get(group.name), own | shared
            count, reason = (failure.count, failure.reason) if failure else (0, "")
            unplaced.samples.append((own | {"reason": reason}, count))
            summary["queued"].samples.append((labels, count))
            for word, status in _SUMMARY.items():
                summary[word].samples.append((labels, tallies.get(group.name, {}).get(status, 0)))
    if not unplaced.samples:
        unplaced.samples.append(({}, 0))
    yield unplaced
    yield from summary.values()


class _Demand:
    """The CPU and memory that unplaced work asks for, by kind of node.

    As in Nomad, work counts under each kind that could take it.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        fleet, rows_of = state.fleet, defaultdict[NodeKindKey, list[int]](list)
        for row, node in fleet.among(fleet.present):
            rows_of[kind_of(node.info)].append(row)
        self._kinds = list(rows_of)
        self._rows = np.array(list(chain.from_iterable(rows_of.values())), dtype=int)
        self._kind_of_row = np.repeat(
            np.arange(len(rows_of)), np.array([*map(len, rows_of.values())], dtype=int)
        )
        self._known: dict[bytes, list[NodeKindKey]] = {}  # by the nodes that could take some work
        self.by_kind: dict[NodeKindKey, Counter[str]] = {
            kind: Counter() for kind in self._kinds or [_NO_KIND]
        }

    def add(self, profile: Profile, count: int) -> None:
        capable = eligibility(self._state.fleet, profile).can_start
        if (kinds := self._known.get(key := np.packbits(capable).tobytes())) is None:
            numbers = np.unique(self._kind_of_row[capable[self._rows]])
            kinds = self._known[key] = [self._kinds[number] for number in numbers] or [_NO_KIND]
        for kind in kinds:
            if kind not in self.by_kind:
                self.by_kind[kind] = Counter()
            self.by_kind[kind]["cpu"] += count * profile.size.cpu
            self.by_kind[kind]["memory"] += count * profile.size.memory


def _blocked(
    jobs: list[_Job], demand: dict[NodeKindKey, Counter[str]], host: Labels
) -> Iterator[Metric]:
    prefix = "nomad_nomad_blocked_evals"
    waiting = [job for job in jobs if job.record.unplaced]
    yield gauge(f"{prefix}_total_blocked", "Jobs with work that waits.", len(waiting), host)
    for resource, unit in (("cpu", "MHz"), ("memory", "MB")):
        by_kind = Metric(f"{prefix}_{resource}", f"{unit} that wait for a kind of node.", [])
        for (pool, node_class, datacenter), amounts in demand.items():
            labels = {"datacenter": datacenter, "node_class": node_class, "node_pool": pool, **host}
            by_kind.samples.append((labels, float(amounts[resource])))
        by_job = Metric(f"{prefix}_job_{resource}", f"{unit} that a job waits for.", [])
        for job in waiting:
            labels = {"namespace": job.record.namespace, "job": job.record.id, **host}
            by_job.samples.append((labels, _amount(job.waiting(), resource)))
        yield from (by_kind, by_job)


def _amount(groups: list[tuple[Profile, int]], resource: str) -> float:
    return sum(count * float(getattr(profile.size, resource)) for profile, count in groups)
