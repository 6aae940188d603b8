"""Commands on nodes, from operators and from their agents."""

import hmac
from collections.abc import Iterable, Mapping
from hashlib import sha256

from msgspec.structs import asdict, replace

from trimtab_server.control.restart_reports import restart_after
from trimtab_server.scheduler.placement import failures
from trimtab_server.scheduler.reconcile import once, restored
from trimtab_server.scheduler.reconcile.claims import end_claim
from trimtab_server.state.changes import (
    add_node_event,
    delete_record,
    evaluate,
    interrupt,
    update_allocation,
)
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Forbidden, NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import BY_NOTICE, Drain, LastDrain, Node, NodeKind, kind_of
from trimtab_server.state.transaction import Transaction
from trimtab_shared.link.messages import Hello
from trimtab_shared.model.allocation import AllocReport
from trimtab_shared.model.capacity import LEAVING_KEY, TERMINATING_KEY
from trimtab_shared.model.node import NodeInfo

KINDS_KEPT = 100


def find_node(state: State, node_id: str, *, even_if_left: bool = False) -> Node:
    node = state.nodes.find(node_id)
    if node is None or (node.left and not even_if_left):
        raise NotFound("node not found")
    return node


def check_secret(state: State, hello: Hello) -> None:
    node = state.nodes.find(hello.node.id)
    known = node.secret_hash if node else b""
    if node and known and not hmac.compare_digest(known, _hash(hello.secret)):
        raise Forbidden(
            f"node {node.id} is registered with another secret; "
            "if its state was lost, remove it with `trimtab node purge`"
        )


def join(txn: Transaction, hello: Hello) -> int:
    """Registers a new or a returning node. Returns its key."""
    state = txn.state
    check_secret(state, hello)
    node = state.nodes.find(hello.node.id)
    if node is None:
        before = bool(hello.seen or hello.stamps)
        node = txn.add(
            Node(key=txn.new_key(), info=hello.node, status_since=txn.now, registered_before=before)
        )
    if not node.secret_hash:
        node = add_node_event(
            txn, node, "Cluster", "Node registered", secret_hash=_hash(hello.secret)
        )
    if node.left:
        # A node that is still ineligible for a termination notice was only disconnected, and is
        # still leaving.
        txn.update(node, leaving=node.closed_by == BY_NOTICE)
    mark_up(txn, node.key)
    if node.closed_by not in ("", BY_NOTICE, hello.process):
        node = cancel_drain(txn, node.id, eligible=True)
    for running in hello.running:  # a restored state may not know that it has been released
        alloc = state.allocs.find(running.id)
        if alloc is not None and alloc.node == node.key and alloc.held and alloc.wanted:
            update_allocation(txn, alloc, held=False)
    orphans = tuple(
        running
        for running in hello.running
        if running.cluster != state.header.id and not _owns(state, node.key, running.id)
    )
    if orphans != node.orphans:
        message = f"Runs {len(orphans)} allocations that this cluster does not know"
        add_node_event(txn, node, "Cluster", message, orphans=orphans)
    refingerprint(txn, node.key, hello.node)
    restored.note_runs(txn, node.key, hello.batch_runs)
    return node.key


def refingerprint(txn: Transaction, key: int, info: NodeInfo) -> None:
    node = txn.state.nodes.get(key)
    if node is None or node.info == info or node.id != info.id:
        return
    for name, driver in info.drivers.items():
        before = node.info.drivers.get(name)
        if before is not None and before.healthy != driver.healthy:
            health = "healthy" if driver.healthy else f"unhealthy: {driver.description}"
            add_node_event(txn, node, "Driver", f"{name} is {health}")
    txn.update(node, info=info)


def mark_up(txn: Transaction, key: int) -> None:
    if key in txn.state.down:
        node, message = txn.state.nodes[key], "Node is back"
        add_node_event(
            txn,
            node,
            "Cluster",
            message,
            status="ready",
            replacement_deferred=False,
            status_since=txn.now,
        )


def mark_down(txn: Transaction, key: int, *, replacement_deferred: bool) -> None:
    node = txn.state.nodes.get(key)
    if node is None:
        return
    if node.leaving:
        leave(txn, key)
    elif node.status == "ready":
        message = "Node missed its heartbeats" + (
            ", like many other nodes: replacing its allocations is deferred"
            if replacement_deferred
            else ""
        )
        add_node_event(
            txn,
            node,
            "Cluster",
            message,
            status="down",
            replacement_deferred=replacement_deferred,
            status_since=txn.now,
        )
    elif node.replacement_deferred and not replacement_deferred:
        add_node_event(
            txn,
            node,
            "Cluster",
            "Node is still down: its allocations are being replaced",
            replacement_deferred=False,
        )


def leave(txn: Transaction, key: int) -> None:
    """Records that the node has left on purpose, as after a shutdown or a termination."""
    node = txn.state.nodes.get(key)
    if node is not None and (node.replacement_deferred or not node.left):
        gone = {
            "leaving": True,
            "status": "down",
            "replacement_deferred": False,
            "status_since": txn.now,
        }
        add_node_event(txn, node, "Cluster", "Node left", **gone)


def reopen(txn: Transaction, key: int) -> None:
    """Makes a node eligible again after its termination notice has passed without effect."""
    node = txn.state.nodes.get(key)
    if node is not None and node.closed_by == BY_NOTICE:
        cancel_drain(txn, node.id, eligible=True)


def report(txn: Transaction, key: int, reports: Iterable[AllocReport]) -> None:
    """Applies an agent's reports. It can change only the allocations of its own node."""
    node = txn.state.nodes.get(key)
    if node is None:
        return
    ended = set()
    for reported in reports:
        alloc = txn.state.allocs.find(reported.id)
        if alloc is not None and alloc.node == key:
            _apply_report(txn, alloc, reported)
        if reported.status in ("complete", "failed"):
            ended.add(reported.id)
    orphans = tuple(orphan for orphan in node.orphans if orphan.id not in ended)
    if orphans != node.orphans:
        txn.update(node, orphans=orphans)


def _apply_report(txn: Transaction, alloc: Allocation, reported: AllocReport) -> None:
    if alloc.ended:
        return
    ended = reported.status in ("complete", "failed")
    healthy = alloc.healthy
    if healthy is None and alloc.health is not None:
        if reported.health_epoch == alloc.health.epoch:
            healthy = reported.healthy
        if healthy is None and reported.status == "failed":
            healthy = False
    ready, services = reported.ready and not ended, () if ended else reported.services
    if not alloc.canary:  # the report may have been sent before a promotion
        services = tuple(service.after_promotion() for service in services)
    restart, reads = restart_after(alloc, reported, healthy), () if ended else reported.reads
    if (restart, reads) != (alloc.restart, alloc.reads):
        alloc = update_allocation(txn, alloc, restart=restart, reads=reads)
    before = (alloc.status, alloc.description, alloc.ready, alloc.healthy, alloc.services)
    if before != (reported.status, reported.description, ready, healthy, services) or (
        (alloc.tasks, alloc.lacks_disk, alloc.wrote_data)
        != (reported.tasks, reported.lacks_disk, reported.wrote_data)
    ):
        updated = update_allocation(
            txn,
            alloc,
            status=reported.status,
            description=reported.description,
            lacks_disk=reported.lacks_disk,
            wrote_data=reported.wrote_data,
            ready=ready,
            healthy=healthy,
            healthy_at=alloc.healthy_at if healthy == alloc.healthy else txn.now,
            ended_at=txn.now if ended else 0,
            services=services,
            tasks=reported.tasks,
        )
        failures.learn_from_report(txn, alloc, updated)


def set_eligibility(txn: Transaction, node_id: str, eligible: bool) -> Node:
    node = find_node(txn.state, node_id)
    if eligible and node.drain is not None:
        raise Conflict(f"node {node.name} is draining: disable the drain to make it eligible")
    if eligible:
        node = failures.resume(txn, node)
    if node.eligible == eligible and not node.closed_by:
        return node
    message = f"Node marked {'eligible' if eligible else 'ineligible'}"
    leaving = node.leaving and not eligible
    return add_node_event(
        txn, node, "Cluster", message, eligible=eligible, closed_by="", leaving=leaving
    )


def start_drain(
    txn: Transaction,
    node_id: str,
    deadline: int,
    *,
    ignore_system: bool = False,
    meta: Mapping[str, str] | None = None,
    only_shorten: bool = False,
    closed_by: str = "",
) -> Node:
    """Starts or changes a drain.

    `deadline` counts from now: 0 for none, negative to force. For `closed_by`, see `Node`.
    """
    node = find_node(txn.state, node_id)
    force_at = txn.now + max(deadline, 0) if deadline else 0
    running = node.drain
    if not node.eligible and not node.closed_by:
        closed_by = ""  # an operator made it ineligible; a restart must not undo that
    if running and only_shorten:
        ignore_system = ignore_system and running.ignore_system
        if not force_at or 0 < running.force_at <= force_at:
            deadline, force_at = running.deadline, running.force_at
    started = running.started if running else txn.now
    drain = Drain(
        started=started, deadline=deadline, force_at=force_at, ignore_system=ignore_system
    )
    leaving = node.leaving or (meta or {}).get(LEAVING_KEY) == "true"
    terminating = (meta or {}).get(TERMINATING_KEY) == "true"
    before = (running, node.closed_by, node.leaving, node.terminating)
    if (drain, closed_by, leaving, terminating) == before:
        return node
    return add_node_event(
        txn,
        node,
        "Drain",
        "Drain changed" if running else "Drain started",
        eligible=False,
        closed_by=closed_by,
        leaving=leaving,
        drain=drain,
        last_drain=LastDrain(
            started=started, updated=txn.now, status="draining", meta=dict(meta or {})
        ),
    )


def cancel_drain(txn: Transaction, node_id: str, *, eligible: bool) -> Node:
    node = find_node(txn.state, node_id)
    if node.drain is not None and node.last_drain is not None:
        last = replace(node.last_drain, status="canceled", updated=txn.now)
        add_node_event(txn, node, "Drain", "Drain cancelled", drain=None, last_drain=last)
    return set_eligibility(txn, node_id, eligible or node.eligible)


def apply_meta(txn: Transaction, node_id: str, meta: Mapping[str, str | None]) -> Node:
    """Merges `meta` into the node's dynamic meta. A value of None removes its key."""
    node = find_node(txn.state, node_id)
    if "" in meta:
        raise Refused("a meta key cannot be empty")
    merged = {**node.dynamic_meta, **meta}
    kept = {k: v for k, v in merged.items() if v is not None or k in node.info.meta}
    return node if kept == node.dynamic_meta else txn.update(node, dynamic_meta=kept)


def reevaluate(txn: Transaction, node_id: str) -> list[str]:
    """Evaluates the node's jobs and all system jobs. Returns the IDs of the evaluations."""
    state = txn.state
    node = find_node(state, node_id)
    jobs = {alloc.job for alloc in state.allocs.of(node.key).values()} | state.system_jobs
    return [evaluate(txn, job, "node-update", node.id).id for job in sorted(jobs)]


def forget(txn: Transaction, node_id: str) -> None:
    """Delete a node, with all that ran on it. Its live allocations are placed again.

    Batch work must not run again unasked, so a node with any is only hidden and reset.
    """
    state = txn.state
    node = find_node(state, node_id, even_if_left=True)
    _remember_kind(txn, node)
    for claim in state.claims.on_node(node.key):
        end_claim(txn, claim)
    for record in [*state.holds.values(), *state.backoffs.values()]:
        if getattr(record, "node", None) == node.key:
            txn.delete(record)
    for alloc in list(state.allocs.of(node.key).values()):
        if not _keep_as_batch_history(txn, alloc):
            delete_record(txn, alloc)
    if state.allocs.of(node.key):
        blank = Node(key=node.key, info=node.info, status="down", leaving=True)
        fields = asdict(blank) | {"create_index": node.create_index, "status_since": txn.now}
        del fields["modify_index"]
        txn.update(node, **fields)
    else:
        txn.delete(node)


def _keep_as_batch_history(txn: Transaction, alloc: Allocation) -> bool:
    """Whether the allocation's record must outlive its node.

    A batch allocation that has not ended is marked lost first.
    """
    if txn.state.profile(alloc).spec.type != "batch":
        return False
    if alloc.desired == "run" and not alloc.gone:
        alloc = interrupt(txn, alloc, "its node was purged")
    if not alloc.gone:
        alloc = update_allocation(txn, alloc, status="lost", ended_at=txn.now, services=())
    return once.prevents_rerun(txn.state, alloc)


def _remember_kind(txn: Transaction, node: Node) -> None:
    kinds = txn.state.node_kinds
    known = kinds.find(kind_of(node.info))
    if known is None:
        if len(kinds) >= KINDS_KEPT:
            txn.delete(min(kinds.values(), key=lambda kind: kind.joined))
        txn.add(NodeKind(key=txn.new_key(), info=node.info, joined=node.create_index))
    elif known.joined < node.create_index:
        txn.update(known, info=node.info, joined=node.create_index)


def _owns(state: State, node: int, alloc_id: str) -> bool:
    """Whether the allocation is sent to this node. One that was stopped while held never is."""
    alloc = state.allocs.find(alloc_id)
    return alloc is not None and alloc.node == node and not alloc.held


def _hash(secret: str) -> bytes:
    return sha256(secret.encode()).digest()
