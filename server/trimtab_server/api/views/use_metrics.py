"""The server's metrics of measured use. A node or task whose use is unknown has no series."""

from collections.abc import Iterator, Mapping

from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.use import UseSnapshot
from trimtab_shared.metrics import Metric, gauge

_MB = 1 << 20
_TASK_SUMS = {
    "cpu_used_mhz": "CPU that a task's measured allocations use.",
    "cpu_reserved_mhz": "CPU that a task's measured allocations reserve.",
    "memory_used_bytes": "Memory that a task's measured allocations use.",
    "memory_reserved_bytes": "Memory that a task's measured allocations reserve.",
}


def use_metrics(
    use: UseSnapshot, nodes: Mapping[int, Node], jobs: Mapping[int, JobRecord]
) -> Iterator[Metric]:
    """It may run on any thread, so `nodes` and `jobs` must be copies."""
    yield gauge("trimtab_nodes_hot", "Nodes that are hot.", len(use.hot & nodes.keys()), {})
    shares = Metric("trimtab_node_used_ratio", "The share of a node that is in use.", [])
    for key, smoothed in use.nodes.items():
        if node := nodes.get(key):
            labels = {"node": node.name, "node_id": node.id}
            for resource, share in smoothed.share._asdict().items():
                shares.samples.append(({**labels, "resource": resource}, share))
    yield shares
    sums = [Metric(f"trimtab_task_{name}", about, []) for name, about in _TASK_SUMS.items()]
    for (key, group, task), (used, reserved, *_) in use.tasks.items():
        if (job := jobs.get(key)) and not job.purged:
            labels = {"namespace": job.namespace, "job": job.id, "task_group": group, "task": task}
            values = used.cpu, reserved.cpu, used.memory * _MB, reserved.memory * _MB
            for metric, value in zip(sums, values, strict=True):
                metric.samples.append((labels, value))
    yield from sums
