"""What is wrong with a node."""

from collections.abc import Iterator

from trimtab_server.state.records.node import Node
from trimtab_shared.model.health import HealthStatus, Problem


def node_problems(node: Node) -> Iterator[Problem]:
    def problem(status: HealthStatus, cause: str, since: int = 0) -> Problem:
        return Problem(
            kind="node",
            status=status,
            cause=cause,
            node_id=node.id,
            node_name=node.name,
            since=since,
        )

    if node.left:
        return
    if node.status == "down":
        yield problem("down", "it has missed its heartbeats", node.status_since)
        return
    if node.suspended_until:
        yield problem("degraded", "it is suspended, since every start on it has failed")
    if node.info.disk_low:
        yield problem("degraded", f"it gets no new work: {node.info.disk_low}")
    for name, driver in node.info.drivers.items():
        if driver.detected and not driver.healthy:
            yield problem("degraded", f"its {name} driver is unhealthy: {driver.description}")
    if node.orphans:
        cause = f"it runs {len(node.orphans)} orphaned allocations: see `trimtab node orphans`"
        yield problem("degraded", cause)
