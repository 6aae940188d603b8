"""How much of a node a group takes."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from trimtab_shared.model.job import Group
from trimtab_shared.model.task import Task


class Size(NamedTuple):
    cpu: int
    memory: int
    disk: int
    ports: int  # dynamic ones


def size_of(group: Group) -> Size:
    networks = [*group.networks, *(n for task in group.tasks for n in task.resources.networks)]
    return Size(
        cpu=_peak(group, lambda task: task.resources.cpu),
        memory=_peak(group, lambda task: task.resources.memory_mb),
        disk=group.ephemeral_disk.size_mb,
        ports=sum(len(network.dynamic_ports) for network in networks),
    )


def _peak(group: Group, amount: Callable[[Task], int]) -> int:
    """Tasks that never run at the same time share their room."""
    phases: Counter[str] = Counter()
    for task in group.tasks:
        match task.lifecycle:
            case None:
                phases["main"] += amount(task)
            case lifecycle if lifecycle.hook == "prestart":
                phases["throughout" if lifecycle.sidecar else "before"] += amount(task)
            case lifecycle:
                phases["after" if lifecycle.hook == "poststop" else "main"] += amount(task)
    return phases["throughout"] + max(phases["before"], phases["main"], phases["after"])
