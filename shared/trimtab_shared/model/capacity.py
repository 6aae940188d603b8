"""Capacity advice for an autoscaler, and the meta keys that it sets. These names are public."""

from trimtab_shared.model.base import Spec

# The key of a node's meta that holds its cloud instance's ID.
INSTANCE_KEY = "instance_id"
# Set to "true" in a drain's meta: the host is going away, so its going down is no failure.
LEAVING_KEY = "trimtab_leaving"
# Set to "true" beside it: the host will never return with its disks, so its claims end with it.
TERMINATING_KEY = "trimtab_terminating"


class ClassCapacity(Spec, frozen=True, kw_only=True):
    node_class: str
    datacenter: str
    nodes: int  # ready, and not draining
    needed: int
    removable: int


class RemovableNode(Spec, frozen=True, kw_only=True):
    id: str
    name: str
    node_class: str
    datacenter: str
    instance_id: str
    allocations: int  # how many allocations would have to move


class Unplaceable(Spec, frozen=True, kw_only=True):
    """Unplaced allocations that would not fit on a new node of any known kind either."""

    namespace: str
    job_id: str
    group: str
    count: int
    why: str


class Capacity(Spec, frozen=True, kw_only=True):
    """`GET /v1/operator/capacity`."""

    needed: int
    classes: tuple[ClassCapacity, ...]
    removable: tuple[RemovableNode, ...]  # cheapest first; all can go together
    unplaceable: tuple[Unplaceable, ...]
    index: int  # the index of the state from which this was computed
    time: int
