"""The dimensions of resources, and how much of each an allocation of a group reserves."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, NamedTuple, get_args, get_type_hints

from trimtab_shared.model.job import Group
from trimtab_shared.model.task import Task


class Dimension(NamedTuple):
    """How one kind of resource is shown to users."""

    name: str  # in messages
    label_value: str  # in metrics, and as the reason for a placement failure
    unit: str = ""  # empty for a plain count

    def format(self, amount: int) -> str:
        return f"{amount} {self.unit}" if self.unit else str(amount)


class Size(NamedTuple):
    """An amount of each resource: what an allocation reserves, or what a node has.

    These fields are the table of dimensions. The scheduler's arrays have a line for each, and its
    filters test each, in this order. A size is never stored, so fields may be added anywhere.
    """

    cpu: Annotated[int, Dimension("cpu", "cpu", "MHz")]
    memory: Annotated[int, Dimension("memory", "memory", "MB")]
    disk: Annotated[int, Dimension("disk", "disk", "MB")]
    ports: Annotated[int, Dimension("dynamic ports", "dynamic_ports")]
    # Each reserved core also takes its share of a node's `cpu`, which differs from node to node.
    # So an allocation's `cpu` leaves that share out: see `Size.on_node`.
    cores: Annotated[int, Dimension("cores", "cores")] = 0

    def on_node(self, core_mhz: int) -> "Size":
        """What it takes from a node, with the CPU of its reserved cores."""
        return self._replace(cpu=self.cpu + self.cores * core_mhz) if self.cores else self


DIMENSIONS: tuple[Dimension, ...] = tuple(
    get_args(hint)[1] for hint in get_type_hints(Size, include_extras=True).values()
)
DIMENSION_COUNT = len(DIMENSIONS)
# The positions, in a `Size` and in the scheduler's arrays, of the two that make up a node's load.
CPU = Size._fields.index("cpu")
MEMORY = Size._fields.index("memory")
CORES = Size._fields.index("cores")


def size_of(group: Group) -> Size:
    """What one allocation of the group reserves on its node."""
    networks = [*group.networks, *(n for task in group.tasks for n in task.resources.networks)]
    return Size(
        cpu=_peak(group, lambda task: task.resources.cpu),
        memory=_peak(group, lambda task: task.resources.memory_mb),
        disk=group.ephemeral_disk.size_mb,
        ports=sum(len(network.dynamic_ports) for network in networks),
        cores=_peak(group, lambda task: task.resources.cores),
    )


def _peak(group: Group, amount: Callable[[Task], int]) -> int:
    """The most that the group needs at once: tasks that never overlap share their reservation."""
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
