"""One pass over a group's allocations: how many run, and the answers of the `nomad-apm` source."""

import asyncio
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from trimtab_server.control.use.measured import MeasuredUse
from trimtab_server.scheduler.reconcile.deployments import blocks_scaling
from trimtab_server.scheduler.scaling.decide import GroupFacts, Reading
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_shared.model.job import Group

ALLOCATIONS_PER_TURN = 250

_OPERATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "avg": fmean,
    "min": min,
    "max": max,
    "sum": sum,
}


class GroupSurvey(NamedTuple):
    facts: GroupFacts
    measured: dict[str, list[float]]  # by metric, a value for each running allocation that has one

    def read(self, query: str) -> Reading:
        operation, _, metric = query.partition("_")
        values, running = self.measured.get(metric, []), self.facts.running
        if not running:
            return Reading(missing="no allocation is running")
        unknown = running - len(values)
        missing = f"the use of {unknown} of {running} allocations is unknown" if unknown else ""
        return Reading([_OPERATIONS[operation](values)] if values else [], missing)


async def survey(state: State, use: MeasuredUse, job: JobRecord, group: Group) -> GroupSurvey:
    """A large group takes several turns of the event loop, between which the state may change."""
    is_deploying = blocks_scaling(state, job)
    latest = state.deployments.latest(job.key)
    deployment = latest.key if latest and latest.active else None
    # The replacement of a move is not counted beside the allocation that it will replace.
    arriving = {m.replacement for m in state.moves.of(job.key).values() if not m.stop_first}
    running = unsettled = 0
    measured: dict[str, list[float]] = {}
    for done, key in enumerate(list(state.allocs_of_group(job.key, group.name)), 1):
        if done % ALLOCATIONS_PER_TURN == 0:
            await asyncio.sleep(0)
        alloc = state.allocs.get(key)
        if alloc is None or alloc.desired != "run" or key in arriving:
            continue
        # A deployment that only waits for capacity must not keep the group from shrinking.
        is_deploying |= alloc.deployment == deployment and alloc.wanted and alloc.healthy is None
        if alloc.status == "running":
            running += 1
            for metric, value in _metrics(state, use, alloc).items():
                measured.setdefault(metric, []).append(value)
        elif not alloc.next:
            unsettled += 1
    return GroupSurvey(GroupFacts(group.count, running, unsettled, is_deploying), measured)


def _metrics(state: State, use: MeasuredUse, alloc: Allocation) -> dict[str, float]:
    if (own := use.of_allocations([alloc])) is None:
        return {}
    usages = [sample.usage(state.nodes[alloc.node].info) for sample in use.tasks(alloc)]
    return {
        "cpu": sum(usage.cpu_percent for usage in usages),
        "memory": sum(usage.memory_bytes for usage in usages),
        "cpu-allocated": 100 * own.used.cpu / max(own.reserved.cpu, 1),
        "memory-allocated": 100 * own.used.memory / max(own.reserved.memory, 1),
    }
