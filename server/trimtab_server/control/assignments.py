"""What to tell an agent: all of its work when it connects, and after that what has changed."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from msgspec.structs import replace

from trimtab_server.scheduler.reconcile import once
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change
from trimtab_shared.link.messages import Assign, AssignedJob, Assignment, NodeState


def assign_all(state: State, node: Node) -> Assign:
    allocs = sorted(state.allocs.of(node.key).values(), key=lambda alloc: alloc.key)
    assignments = [_assignment(alloc) for alloc in allocs if not alloc.held]
    started = {alloc.id for alloc in allocs if once.must_not_start_again(state, alloc)}
    # If the database is an older backup, a claimed disk may since have passed to an allocation that
    # the backup does not have.
    started |= {alloc.id for alloc in allocs if alloc.keep_disk and alloc.status == "running"}
    assignments = [replace(a, started=True) if a.id in started else a for a in assignments]
    return Assign(
        complete=True,
        jobs=_jobs(state, assignments),
        allocations=tuple(assignments),
        node=_node_state(node),
    )


def assign_changes(
    state: State, changes: Iterable[Change], connected: Container[int]
) -> Iterator[tuple[int, Assign]]:
    """Yields at most one message for each node, so that it sees all of a commit at once."""
    changed: dict[int, list[Assignment]] = defaultdict(list)
    removed: dict[int, list[str]] = defaultdict(list)
    nodes: dict[int, NodeState] = {}
    for old, new in changes:
        if isinstance(new, Allocation):
            if new.node in connected and not new.held:
                assignment = _assignment(new)
                if not isinstance(old, Allocation) or old.held or _assignment(old) != assignment:
                    changed[new.node].append(assignment)
        elif isinstance(old, Allocation):
            if old.node in connected:
                removed[old.node].append(old.id)
        elif isinstance(new, Node) and isinstance(old, Node) and new.key in connected:
            node_state = _node_state(new)
            if node_state != _node_state(old):
                nodes[new.key] = node_state
    for key in changed.keys() | removed.keys() | nodes.keys():
        assignments = changed.get(key, [])
        yield (
            key,
            Assign(
                jobs=_jobs(state, assignments),
                allocations=tuple(assignments),
                removed=tuple(removed.get(key, ())),
                node=nodes.get(key),
            ),
        )


def _assignment(alloc: Allocation) -> Assignment:
    return Assignment(
        alloc.id,
        alloc.version,
        alloc.group,
        alloc.index,
        run=alloc.desired == "run",
        ports=alloc.ports,
        health=alloc.health,
        canary=alloc.canary,
        inherits=alloc.inherits,
        oversubscribe=alloc.oversubscribe,
        skip_shutdown_delay=alloc.skip_shutdown_delay,
        ended=alloc.ended,
        restart_grant=alloc.restart.grant if alloc.restart else 0,
        awaits_dependents=alloc.awaits_dependents,
        keep_disk=alloc.keep_disk,
        restart_halted=alloc.restart_halted,
    )


def _jobs(state: State, assignments: list[Assignment]) -> dict[int, AssignedJob]:
    versions = (state.versions[key] for key in {assignment.job for assignment in assignments})
    return {version.key: AssignedJob(version.number, version.encoded) for version in versions}


def _node_state(node: Node) -> NodeState:
    return NodeState(draining=node.drain is not None, eligible=node.eligible, meta=node.meta)
