"""Changes that would help waiting work. Each is checked by running the scheduler on it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.scheduler.capacity.node_kinds import with_empty_disk
from trimtab_server.scheduler.placement.node_filters import format_constraint
from trimtab_server.scheduler.placement.preempt import PRIORITY_GAP
from trimtab_server.scheduler.placement.ranking import live_fit
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.changes import add_version
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change, Transaction
from trimtab_shared.model.job import Job
from trimtab_shared.model.placement import Constraint
from trimtab_shared.model.size import CPU, DIMENSIONS, MEMORY

CANDIDATES_OF_A_KIND = 3
TOP_PRIORITY = 100
REMEDY_EFFORT = 100_000  # the limit for trying one remedy; a large job is then only partly placed
VICTIMS_NAMED = 3


class Remedy(NamedTuple):
    text: str
    change: Callable[[], object]


def remedies(txn: Transaction, job: JobRecord, profile: Profile) -> Iterator[str]:
    """A sentence for each change that would place more of the group, or let its drain continue."""
    state, name = txn.state, profile.group.name
    progress_before = _progress(txn, job.key, name)
    for remedy in list(_candidates(txn, profile)):
        before = txn.savepoint()
        remedy.change()
        finished = schedule(txn, [job.key], before.steps, REMEDY_EFFORT)
        gained = _progress(txn, job.key, name) - progress_before
        if not finished:  # the job's record may not show how far it has come
            gained = max(gained, _placed(txn.steps[before.steps :], profile))
        evicted = Counter(
            _victim_name(state.jobs[new.job], job)
            for old, new in txn.steps[before.steps :]
            if isinstance(old, Allocation)
            and isinstance(new, Allocation)
            and new.evicted_by != old.evicted_by
        )
        txn.roll_back(before)
        if gained > 0:
            placed = f"{'' if finished else 'at least '}{gained} more would be placed"
            effect = placed if name in job.unplaced else "the drain would go on"
            yield f"{remedy.text}, {_evictions(evicted)}{effect}"


def _placed(steps: list[Change], profile: Profile) -> int:
    new = (new for old, new in steps if old is None and isinstance(new, Allocation))
    return sum((alloc.job, alloc.group) == (profile.job, profile.group.name) for alloc in new)


def _progress(txn: Transaction, job: int, group: str) -> int:
    """A number that rises by one for each allocation placed, capacity hold or drain move."""
    state = txn.state
    record = state.jobs[job]
    holds = sum(hold.group == group for hold in state.holds.of(job).values())
    moves = sum(m.group == group and m.reason == "drain" for m in state.moves.of(job).values())
    failure = record.unplaced.get(group)
    # A system job that no node suits has a failure count of 0, which counts as 1 here.
    return holds + moves - (max(failure.count, 1) if failure else 0)


def _victim_name(victim: JobRecord, job: JobRecord) -> str:
    """Names an evicted job, but only if it is in the namespace of `job`.

    Whoever asks about `job` may have no right to read other namespaces.
    """
    return f"`{victim.id}`" if victim.namespace == job.namespace else "other namespaces"


def _evictions(evicted: Counter[str]) -> str:
    """Returns a clause that names the evictions, or "". `evicted` counts allocations by job."""
    counts = sorted(evicted.items())
    if len(counts) > VICTIMS_NAMED:
        counts = [(f"{len(counts)} jobs", evicted.total())]
    victims = [f"{count} allocation{'s' * (count > 1)} of {whose}" for whose, count in counts]
    return f"{' and '.join(victims)} would be evicted and " if victims else ""


def _candidates(txn: Transaction, profile: Profile) -> Iterator[Remedy]:
    state, spec = txn.state, profile.spec
    revise = partial(partial, add_version, txn)
    if not state.scheduler.preempts(spec.type):
        key = f"preemption_config.{spec.type}_scheduler_enabled"
        turn_on = partial(
            txn.update, state.settings, from_api=state.settings.from_api | {key: True}
        )
        yield Remedy(f"preemption is off for {spec.type} jobs; with it on", turn_on)
    else:
        others = {
            state.current(job).spec.priority
            for job in state.jobs.values()
            if job.key != profile.job and job.status != "dead"
        }
        raised = sorted(
            p + PRIORITY_GAP for p in others if spec.priority < p + PRIORITY_GAP <= TOP_PRIORITY
        )
        for priority in raised[:1]:
            yield Remedy(f"with priority {priority}", revise(replace(spec, priority=priority)))
    yield from _node_candidates(txn, profile)
    for constraint in islice(dict.fromkeys(profile.constraints), 2 * CANDIDATES_OF_A_KIND):
        relaxed = _without(spec, profile.group.name, constraint)
        yield Remedy(f"without the constraint {format_constraint(constraint)}", revise(relaxed))
    if spec.datacenters != ("*",):
        yield Remedy('with datacenters = ["*"]', revise(replace(spec, datacenters=("*",))))
    yield from _smaller_task_remedies(txn, profile)


def _node_candidates(txn: Transaction, profile: Profile) -> Iterator[Remedy]:
    fleet = txn.state.fleet
    fit = live_fit(txn.state, profile)
    large = (fit.size <= fleet.resources.capacity.T).all(axis=1)
    nodes = [node for _, node in fleet.among(fit.can_start & large)]
    ineligible = (n for n in nodes if n.status == "ready" and not n.eligible and n.drain is None)
    for node in islice(ineligible, CANDIDATES_OF_A_KIND):
        yield Remedy(f"with node {node.name} eligible", partial(txn.update, node, eligible=True))
    for node in islice((node for node in nodes if node.orphans), CANDIDATES_OF_A_KIND):
        yield Remedy(
            f"with the orphans on {node.name} stopped", partial(txn.update, node, orphans=())
        )
    kinds = {(node.info.node_class, node.info.datacenter): node for node in nodes}
    for (node_class, datacenter), node in islice(kinds.items(), CANDIDATES_OF_A_KIND):
        kind = f"of class {node_class}" if node_class else f"like {node.name}"
        yield Remedy(
            f"with one more node {kind} in {datacenter}", partial(_add_hypothetical_node, txn, node)
        )


def _add_hypothetical_node(txn: Transaction, node: Node) -> None:
    info = replace(
        with_empty_disk(node.info), id=txn.new_id(), name=f"another {node.name}", meta=node.meta
    )
    txn.add(Node(key=txn.new_key(), info=info))


def _smaller_task_remedies(txn: Transaction, profile: Profile) -> Iterator[Remedy]:
    """Yields remedies that shrink the largest task until the group fits the emptiest node."""
    spec, group, resources = profile.spec, profile.group, txn.state.fleet.resources
    usable = live_fit(txn.state, profile).usable
    for dimension, field in ((MEMORY, "memory_mb"), (CPU, "cpu")):
        free = resources.free_of(dimension)
        excess = profile.size[dimension] - int(free.max(initial=0, where=usable))
        task = max(group.tasks, key=lambda task: getattr(task.resources, field))
        amount = getattr(task.resources, field) - excess
        if excess > 0 and amount >= 10:
            smaller = replace(task, resources=replace(task.resources, **{field: amount}))
            tasks = tuple(smaller if other is task else other for other in group.tasks)
            groups = tuple(replace(g, tasks=tasks) if g is group else g for g in spec.groups)
            change = partial(add_version, txn, replace(spec, groups=groups))
            yield Remedy(
                f"with {DIMENSIONS[dimension].name} = {amount} for task {task.name}", change
            )


def _without(spec: Job, group_name: str, constraint: Constraint) -> Job:
    def others(constraints: tuple[Constraint, ...]) -> tuple[Constraint, ...]:
        return tuple(other for other in constraints if other != constraint)

    groups = tuple(
        replace(
            group,
            constraints=others(group.constraints),
            tasks=tuple(
                replace(task, constraints=others(task.constraints)) for task in group.tasks
            ),
        )
        if group.name == group_name
        else group
        for group in spec.groups
    )
    return replace(spec, constraints=others(spec.constraints), groups=groups)
