"""What to do next with one group of nodes, given the capacity advice. No input or output."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

# "draining" and "drained" are the autoscaler's own doing, and "leaving" is someone else's drain.
NodeState = Literal["ready", "down", "draining", "drained", "leaving"]


class GroupSettings(NamedTuple):
    """Times are in seconds."""

    node_class: str
    datacenter: str | None  # None for all
    calm: float
    boot_timeout: float
    drain_timeout: float


class GroupNode(NamedTuple):
    id: str
    name: str
    datacenter: str
    instance_id: str
    state: NodeState
    drain_started: float = 0  # seconds since the epoch
    is_eligible: bool = True


class Advice(NamedTuple):
    """The part of the capacity advice that concerns the group."""

    nodes: int  # those that were ready when it was worked out
    needed: Sequence[str]  # the datacenter of each node to add
    removable: Sequence[str]  # node IDs, cheapest first


class Inventory(NamedTuple):
    """What the provider has."""

    size: int  # counts against `most`
    booting: int  # asked for, and not yet a node
    may_remove: Collection[str]  # node IDs
    fewest: int
    most: int
    left: Sequence[GroupNode] = ()  # drained nodes whose agents are gone, but not their hosts


class NodeActions(NamedTuple):
    add: Sequence[str] = ()  # the datacenter of each new node, or "" for any
    drain: Sequence[GroupNode] = ()
    keep: Sequence[tuple[GroupNode, str]] = ()  # nodes to put back in service, each with the reason
    remove: Sequence[GroupNode] = ()
    over_maximum: int = 0  # nodes that are needed, and that `most` does not allow


def removable_since(
    earlier: Mapping[str, float], advice: Advice, inventory: Inventory, now: float
) -> dict[str, float]:
    """By node ID, the time since when it has been removable without a break."""
    if advice.needed or inventory.booting:
        return {}
    return {node: earlier.get(node, now) for node in advice.removable}


def decide(
    settings: GroupSettings,
    nodes: Sequence[GroupNode],
    advice: Advice,
    inventory: Inventory,
    calm: Collection[str],
    now: float,
) -> NodeActions:
    """`calm` has the IDs of the nodes that have been removable for the calm period."""
    actions = _for_listed_nodes(settings, nodes, advice, inventory, calm, now)
    return (
        actions._replace(remove=[*actions.remove, *inventory.left]) if inventory.left else actions
    )


def _for_listed_nodes(
    settings: GroupSettings,
    nodes: Sequence[GroupNode],
    advice: Advice,
    inventory: Inventory,
    calm: Collection[str],
    now: float,
) -> NodeActions:
    ready = {node.id: node for node in nodes if node.state == "ready"}
    going = [
        n for n in nodes if n.state in ("draining", "drained") and n.id in inventory.may_remove
    ]
    # Nodes may have joined since the advice was worked out.
    missing = min(len(advice.needed), advice.nodes + len(advice.needed) - len(ready))
    missing = max(missing, inventory.fewest - len(ready)) - inventory.booting
    if missing > 0 and going:
        return NodeActions(keep=[(node, "it is needed again") for node in going])
    if missing > 0:
        allowed = max(min(missing, inventory.most - inventory.size), 0)
        wanted = [*advice.needed[inventory.booting :], *[settings.datacenter or ""] * allowed]
        return NodeActions(add=wanted[:allowed], over_maximum=missing - allowed)
    if going:
        late = [node for node in going if now - node.drain_started > settings.drain_timeout]
        return NodeActions(
            keep=[(node, "it was not drained and removed in time") for node in late],
            remove=[node for node in going if node.state == "drained" and node not in late],
        )
    # Whoever made a node ineligible may be about to look at its host.
    eligible = {node.id for node in ready.values() if node.is_eligible}
    chosen = [
        ready[node]
        for node in advice.removable
        if node in calm and node in eligible and node in inventory.may_remove
    ]
    # The class may have nodes that are not the provider's, and those do not make up its minimum.
    spare = min(len(ready), inventory.size) - inventory.fewest
    return NodeActions(drain=chosen[: max(spare, 0)])
