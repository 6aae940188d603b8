"""Making the record of a new allocation, once its node is chosen."""

from random import Random
from typing import Any

from trimtab_server.scheduler.health.diagnosis import own_problem
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.node_filters import reserved_ports
from trimtab_server.scheduler.placement.storage import binding_claim, claimed_disk
from trimtab_server.scheduler.placement.usage_filters import address_of
from trimtab_server.state.changes import awaits_agents, evaluate
from trimtab_server.state.cluster import State
from trimtab_server.state.history import record_decision
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import BoundPort, HealthRule, RestartStatus
from trimtab_shared.model.policy import MigratePolicy, UpdatePolicy


def health_rule(profile: Profile, policy: UpdatePolicy | MigratePolicy) -> HealthRule | None:
    if policy.health_check == "manual":
        return None
    times = policy.min_healthy_time, policy.healthy_deadline
    return HealthRule(profile.version, policy.health_check, *times)


def bind_ports(fit: Fit, row: int, random: Random) -> tuple[BoundPort, ...] | None:
    """Choose the ports of a new allocation on this node.

    Returns None if static ports have used up the dynamic range, which the count of free dynamic
    ports does not show.
    """
    requests = fit.profile.dynamic_ports
    ports = fit.static_ports(row) if fit.profile.static_ports else ()
    if not requests:
        return ports
    node, taken = fit.fleet.node(row), fit.fleet.resources.ports[row]
    low, span = (
        node.info.min_dynamic_port,
        node.info.max_dynamic_port - node.info.min_dynamic_port + 1,
    )
    for port, task in requests:
        excluded = {*reserved_ports(node, port.host_network), *(bound.number for bound in ports)}
        # Start at a random port, so that one is unlikely to be reused while the allocation that had
        # it is still exiting.
        start = random.getrandbits(32)
        numbers = (low + (start + step) % span for step in range(span))
        number = next((n for n in numbers if n not in taken and n not in excluded), None)
        if number is None:
            return None
        ports += (
            BoundPort(port.label, address_of(node, port.host_network), number, port.to, task),
        )
    return ports


class Allocator:
    """Makes allocations that share a profile, an evaluation and a health rule."""

    def __init__(self, txn: Transaction, profile: Profile, deployment: int = 0) -> None:
        self._txn = txn
        self._profile = profile
        self._deployment = deployment
        self._eval_id = ""
        policy = profile.update if deployment and profile.update else profile.migrate
        self._health = None if profile.spec.runs_to_completion else health_rule(profile, policy)

    def create(
        self,
        node: int,
        index: int,
        ports: tuple[BoundPort, ...],
        trigger: str,
        previous: Allocation | None = None,
        **fields: Any,
    ) -> Allocation:
        """Add an allocation. With `previous`, it starts out held: see `slots.release_held`."""
        txn, profile = self._txn, self._profile
        self._eval_id = self._eval_id or evaluate(txn, profile.job, trigger).id
        if previous is not None:
            beside = fields.get("canary") and not profile.spec.is_system_or_sysbatch
            keeps_disk = profile.keeps_disk and not beside and not profile.makes_claims
            inherits = _disk_to_inherit(txn.state, profile, previous, node) if keeps_disk else ""
            lineage = {"previous": previous.id, "moved_at": previous.moved_at, "inherits": inherits}
            fields = {"held": True} | lineage | fields
            if previous.status == "failed" or previous.unreachable:
                _record_replacement(txn, previous, node)
        if binding_claim(txn.state, profile, index):
            fields |= {"held": True, "inherits": claimed_disk(txn.state, profile, index)}
        if previous is not None and previous.restart_state == "failed":
            fields["restart"] = RestartStatus("failed")  # the same change may break this one too
        if awaits_agents(txn, profile):
            fields["held"] = True
        if "id" not in fields:
            fields["id"] = txn.new_id()
        fields.setdefault("health", self._health)
        return txn.add(
            Allocation(
                key=txn.new_key(),
                job=profile.job,
                version=profile.version,
                group=profile.group.name,
                index=index,
                node=node,
                ports=ports,
                eval_id=self._eval_id,
                deployment=self._deployment,
                oversubscribe=txn.state.scheduler.memory_oversubscription_enabled,
                create_time=txn.now,
                modify_time=txn.now,
                **fields,
            )
        )


def _record_replacement(txn: Transaction, previous: Allocation, node: int) -> None:
    state, cause = txn.state, "its node is down"
    if not previous.unreachable:
        cause = _how_it_failed(state, previous)
    names = f"from {state.nodes[previous.node].name} to {state.nodes[node].name}"
    reason = f"{state.name_of(previous)} {names}: {cause}"
    record_decision(txn, "reschedule", reason, job=previous.job, nodes=(previous.node, node))


def _how_it_failed(state: State, alloc: Allocation) -> str:
    """Quotes nothing that a check or a driver has said, since that may hold a secret."""
    problem = own_problem(state, alloc)
    if problem and problem.kind in ("crash", "oom"):
        return problem.cause
    if problem and problem.kind == "start":
        return f'task "{problem.task}" could not start'
    if problem and problem.kind == "check":
        return "a check failed"
    return alloc.description or "it has failed"


def _disk_to_inherit(state: State, profile: Profile, previous: Allocation, node: int) -> str:
    """Returns the ID of the allocation whose disk the replacement of `previous` inherits, or "".

    This applies only to a group with no claims.
    """
    source = state.allocs.find(previous.inherits)
    # Fetching a disk leaves the original intact, so fetching it again does no harm if it has
    # arrived since the last report.
    fetching = previous.lacks_disk and source is not None and source.node != previous.node
    # An allocation that never ran has no data of its own, and passes on the disk that it was to
    # inherit.
    if previous.inherits and (fetching or not previous.tasks):
        return (
            previous.inherits
            if previous.node == node or profile.group.ephemeral_disk.migrate
            else ""
        )
    reachable = previous.node == node or (
        profile.group.ephemeral_disk.migrate and not previous.unreachable
    )
    return previous.id if reachable else ""
