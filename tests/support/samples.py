"""Samples of use, as agents send them."""

from trimtab_shared.link.samples import HostUsage, NodeSample, TaskSample


def host_usage(cpu=0.0, memory=0.0, uptime=86_400):
    """A host of one core, with these shares in use."""
    return HostUsage((100.0 * cpu,), 0.0, 1000, round(1000 * (1 - memory)), 1000, 1000, uptime)


def node_sample(used, host=host_usage(), oom_kills=(), task="main"):  # noqa: B008 (it is frozen)
    """`used` maps allocation IDs to the MHz and MB of their one task."""
    tasks = {id: (TaskSample(task, cpu, memory, memory),) for id, (cpu, memory) in used.items()}
    return NodeSample(host, tasks, tuple(oom_kills))
