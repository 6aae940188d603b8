"""The whole answer, for the cluster as it will be once what is under way has ended."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

from trimtab_server.scheduler import moves
from trimtab_server.scheduler.capacity.grow import Growth, grow
from trimtab_server.scheduler.capacity.shrink import Spare, shrink
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.changes import stop, touch
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft, Moment
from trimtab_server.state.record import Record
from trimtab_server.state.records.node import Node
from trimtab_shared.model.capacity import INSTANCE_KEY, Capacity, ClassCapacity, RemovableNode
from trimtab_shared.model.node import NodeInfo


def records_to_assess(state: State) -> list[Record]:
    """Quick to take, and records never change, so the rest can be done on another thread."""
    return list(chain.from_iterable(table.values() for table in state.tables.values()))


def assess(records: Iterable[Record], moment: Moment) -> Capacity:
    state = State()
    state.load(sorted(records, key=attrgetter("key")))
    index = state.index
    draft = Draft(state, moment)
    _look_ahead(draft)

    before = draft.savepoint()
    growth = grow(draft)
    draft.roll_back(before)
    growing = {_labels(info) for info in growth.added}
    candidates = [node for node in _staying(state) if _labels(node.info) not in growing]
    spare = shrink(draft, candidates)
    draft.roll_back(before)
    return Capacity(
        needed=len(growth.added),
        classes=_classes(state, growth, spare),
        removable=tuple(map(_removable, spare)),
        unplaceable=tuple(growth.unplaceable),
        index=index,
        time=moment.now,
    )


def _look_ahead(draft: Draft) -> None:
    """End the moves in flight and the drains: work with nowhere to go needs a node already."""
    state = draft.state
    if state.scheduler.pause_eval_broker:
        resumed = state.settings.from_api | {"pause_eval_broker": False}
        draft.update(state.settings, from_api=resumed)
    for move in list(state.moves.values()):
        touch(draft, state.allocs[move.copy], ready=True, healthy=True)
        moves.end(draft, move, "done")
    for node in sorted(state.draining):
        for alloc in list(state.allocs.of(node).values()):
            profile = state.profile(alloc)
            runs_on = profile.spec.runs_to_completion and profile.mobility == "never"
            if alloc.wanted and not runs_on and not profile.spec.runs_everywhere:
                stop(draft, alloc, "its node is draining", shuns_node=True)
    schedule(draft)


def _staying(state: State) -> list[Node]:
    return [n for n in state.nodes.values() if n.status == "ready" and not (n.drain or n.leaving)]


def _classes(state: State, growth: Growth, spare: list[Spare]) -> tuple[ClassCapacity, ...]:
    known = {_labels(each.info) for each in state.nodes.values()}
    known |= {_labels(each.info) for each in state.node_kinds.values()}
    nodes = Counter(_labels(node.info) for node in _staying(state))
    needed = Counter(map(_labels, growth.added))
    removable = Counter(_labels(each.node.info) for each in spare)
    return tuple(
        ClassCapacity(
            node_class=labels[0],
            datacenter=labels[1],
            nodes=nodes[labels],
            needed=needed[labels],
            removable=removable[labels],
        )
        for labels in sorted(known)
    )


def _removable(spare: Spare) -> RemovableNode:
    node = spare.node
    return RemovableNode(
        id=node.id,
        name=node.name,
        node_class=node.info.node_class,
        datacenter=node.info.datacenter,
        instance_id=node.meta.get(INSTANCE_KEY, ""),
        allocations=len(spare.tenants),
    )


def _labels(info: NodeInfo) -> tuple[str, str]:
    return info.node_class, info.datacenter
