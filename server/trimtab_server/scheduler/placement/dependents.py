"""What a move means for its dependents: the allocations whose templates read its services."""

from collections import Counter
from collections.abc import Iterable

from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import ServiceInstance


def has_dependents(state: State, alloc: Allocation) -> bool:
    readers = state.dependents.readers
    if not (readers and alloc.services):
        return False
    namespace = state.jobs[alloc.job].namespace
    return any((namespace, service.name) in readers for service in alloc.services)


def restarts_caused(state: State, alloc: Allocation) -> tuple[str, ...]:
    """The groups that a move of the allocation restarts, each as "job.group (count)"."""
    groups = _restarted_groups(state, alloc.job, alloc.services)
    return tuple(sorted(f"{label_of(state, *group)} ({count})" for group, count in groups.items()))


def why_dependents_forbid(state: State, job: int, allocs: Iterable[Allocation]) -> str:
    """Why no optional move of these allocations of a job may start. Empty if one may."""
    if not state.dependents.readers:
        return ""
    services = [service for alloc in allocs for service in alloc.services]
    for key, group in sorted(_restarted_groups(state, job, services)):
        members = [a for a in state.allocs_of_group(key, group).values() if a.desired == "run"]
        label = label_of(state, key, group)
        if any(alloc.restart_state == "failed" for alloc in members):
            return f"a move would restart {label}, whose last restart has failed"
        if _has_one_serving(state, key, group):
            return f"a move would restart {label}, and leave it with nothing serving"
    return ""


def outages_caused(state: State, alloc: Allocation) -> tuple[str, ...]:
    """The groups that have nothing serving for a time if a drain moves the allocation.

    Those are dependents whose only serving allocation restarts, and its own group if it is that
    group's only one and must stop first.
    """
    groups = set(_restarted_groups(state, alloc.job, alloc.services))
    profile = state.profile(alloc)
    if alloc.ready and profile.mobility != "start_first" and not profile.spec.is_system_or_sysbatch:
        groups.add((alloc.job, alloc.group))
    return tuple(sorted(label_of(state, *g) for g in groups if _has_one_serving(state, *g)))


def _has_one_serving(state: State, job: int, group: str) -> bool:
    members = [a for a in state.allocs_of_group(job, group).values() if a.desired == "run"]
    serving = {
        alloc.node if job in state.system_jobs else alloc.index
        for alloc in members
        if (alloc.ready or alloc.restart_state == "restarting") and not alloc.unreachable
    }
    return len(serving) == 1 and not state.profile(members[0]).spec.runs_to_completion


def is_halted(state: State, job: int, group: str) -> bool:
    allocs = (state.allocs[key] for key in state.dependents.restarts.get(job, ()))
    return any(alloc.group == group and alloc.restart_state == "failed" for alloc in allocs)


def _restarted_groups(
    state: State, job: int, services: Iterable[ServiceInstance]
) -> Counter[tuple[int, str]]:
    """By job and group, how many allocations restart when one of a job's services changes."""
    names = {service.name for service in services}
    keys = set(state.dependents.readers_of(state.jobs[job].namespace, names))
    return Counter(
        (reader.job, reader.group)
        for reader in map(state.allocs.__getitem__, keys)
        if reader.desired == "run"
        and any(read.restarts and read.name in names for read in reader.reads)
    )


def label_of(state: State, job: int, group: str) -> str:
    return f"{state.jobs[job].id}.{group}"
