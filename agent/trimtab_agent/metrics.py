"""The agent's metrics, under Nomad's names. Use comes from its latest sample."""

from collections import Counter
from collections.abc import Iterator

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.supervisor import Supervisor
from trimtab_shared.config import Telemetry
from trimtab_shared.link.samples import HostUsage, NodeSample
from trimtab_shared.metrics import Labels, Metric, gauge, launch_labels
from trimtab_shared.model.node import NodeInfo

_TASK_SERIES = {
    "cpu_allocated": "MHz allocated to a task.",
    "cpu_total_percent": "A task's use of one core, in percent.",
    "cpu_total_ticks": "MHz that a task uses.",
    "memory_allocated": "Bytes of memory allocated to a task.",
    "memory_usage": "Bytes of memory that a task uses.",
    "memory_rss": "The same as nomad_client_allocs_memory_usage.",
}


def agent_metrics(
    supervisor: Supervisor, sample: NodeSample | None, telemetry: Telemetry, *, joined: bool
) -> list[Metric]:
    node = supervisor.runtime.node
    live = [runner for runner in supervisor.runners() if not runner.ended]
    measured = live if telemetry.publish_allocation_metrics else []
    eligibility = "eligible" if supervisor.node_state.eligible else "ineligible"
    labels = {
        "datacenter": node.datacenter,
        "host": node.name,
        "node_class": node.node_class or "none",
        "node_id": node.id,
        "node_pool": node.node_pool,
        "node_scheduling_eligibility": eligibility,
        "node_status": "ready" if joined else "disconnected",
    }
    metrics = list(_allocations(supervisor, labels))
    if telemetry.publish_node_metrics:
        metrics += _resources(supervisor, labels)
        metrics += _host(sample.host, labels) if sample else ()
    return metrics + _tasks(measured, sample, node)


def _allocations(supervisor: Supervisor, labels: Labels) -> Iterator[Metric]:
    counts = Counter(map(_phase, supervisor.runners()))
    for phase in ("blocked", "migrating", "pending", "running", "terminal"):
        name = f"nomad_client_allocations_{phase}"
        yield gauge(name, f"Allocations that are {phase}.", counts[phase], labels)


def _phase(runner: AllocRunner) -> str:
    if runner.ended:
        return "terminal"
    if not runner.admitted:
        return "blocked"
    if runner.spec.assignment.inherits and not runner.record.prepared:
        return "migrating"
    return "running" if any(task.running for task in runner.tasks.values()) else "pending"


def _resources(supervisor: Supervisor, labels: Labels) -> Iterator[Metric]:
    node, running = supervisor.runtime.node, supervisor.running()
    for name, unit, total, taken in (
        ("cpu", "MHz", node.cpu - node.reserved_cpu, [each.cpu for each in running]),
        ("memory", "MB", node.memory_mb - node.reserved_memory_mb, [e.memory_mb for e in running]),
        ("disk", "MB", node.disk_mb - node.reserved_disk_mb, [each.disk_mb for each in running]),
    ):
        given, free = sum(taken), max(total - sum(taken), 0)
        yield gauge(f"nomad_client_allocated_{name}", f"{unit} allocated.", given, labels)
        yield gauge(f"nomad_client_unallocated_{name}", f"{unit} not allocated.", free, labels)


def _host(host: HostUsage, labels: Labels) -> Iterator[Metric]:
    cores = [({**labels, "cpu": f"cpu{n}"}, busy) for n, busy in enumerate(host.cpu_percent)]
    yield Metric("nomad_client_host_cpu_total_percent", "A core's busy time.", cores)
    idle = [(core, 100 - busy) for core, busy in cores]
    yield Metric("nomad_client_host_cpu_idle", "A core's idle time, in percent.", idle)
    waits = [({**labels, "resource": name}, share / 100) for name, share in host.pressure.items()]
    about = "The share of the last 10 s in which some process waited for the resource."
    yield Metric("trimtab_host_pressure_ratio", about, waits)
    disk_used = host.disk_total - host.disk_available
    for name, help, value in (
        ("host_memory_total", "Bytes of memory.", host.memory_total),
        ("host_memory_available", "Bytes of memory available.", host.memory_available),
        ("host_memory_used", "Bytes of memory in use.", host.memory_total - host.memory_available),
        ("host_disk_size", "Bytes of the allocations' disk.", host.disk_total),
        ("host_disk_available", "Free bytes of the allocations' disk.", host.disk_available),
        ("host_disk_used", "Used bytes of the allocations' disk.", disk_used),
        (
            "host_disk_used_percent",
            "Percentage of the allocations' disk that is used.",
            100 * disk_used / (host.disk_total or 1),
        ),
        ("uptime", "Seconds since the host booted.", host.uptime_seconds),
    ):
        yield gauge(f"nomad_client_{name}", help, value, labels)


def _tasks(runners: list[AllocRunner], sample: NodeSample | None, node: NodeInfo) -> list[Metric]:
    series = {
        name: Metric(f"nomad_client_allocs_{name}", h, []) for name, h in _TASK_SERIES.items()
    }
    # This is a counter, but Prometheus does not allow its name for one, so its type is unknown.
    restarts = Metric("nomad_client_allocs_restart", "A task's restarts so far.", [], "unknown")
    about = "The share of time in which a task's CPU limit holds it back."
    throttled = Metric("trimtab_task_throttled_ratio", about, [])
    for runner in runners:
        spec = runner.spec
        sampled = {s.task: s for s in sample.allocations.get(spec.id, ())} if sample else {}
        for task in spec.group.tasks:
            labels = {
                "alloc_id": spec.id,
                "host": node.name,
                "job": spec.job.id,
                "namespace": spec.job.namespace,
                "task": task.name,
                "task_group": spec.group.name,
                **launch_labels(spec.job.id, spec.job.parent_id),
            }
            restarts.samples.append((labels, runner.tasks[task.name].state.restarts))
            if task.name not in sampled:
                continue
            used = sampled[task.name].usage(node)
            for name, value in (
                ("cpu_allocated", task.resources.cpu),
                ("cpu_total_percent", used.cpu_percent),
                ("cpu_total_ticks", used.cpu_mhz),
                ("memory_allocated", task.resources.memory_mb << 20),
                ("memory_usage", used.memory_bytes),
                ("memory_rss", used.memory_bytes),
            ):
                series[name].samples.append((labels, value))
            throttled.samples.append((labels, sampled[task.name].throttled))
    return [*series.values(), restarts, throttled]
