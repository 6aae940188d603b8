"""The state's indexes, each beside the same thing counted afresh from the records."""

from collections import Counter, defaultdict

from trimtab_server.state.reclaimable import SYSTEM_TIER
from trimtab_server.state.waiting import LAST_POSITION, key_at


def wrong_indexes(state):
    """A sentence for each index that differs from its recount."""
    pairs = {
        "evictable capacity": (_evictable(state), _evictable_recounted(state)),
        "movable capacity": (_movable(state), _movable_recounted(state)),
        "the waiting classes": (_classes(state), _classes_recounted(state)),
    }
    return [f"{name}: {kept}, not {true}" for name, (kept, true) in pairs.items() if kept != true]


def wrong_tables(snapshot, state):
    differ = (kind for kind, table in state.tables.items() if snapshot.tables[kind] != table)
    return [f"its {kind.__name__} records differ" for kind in differ]


def rank(state, job):
    """The lower, the sooner its turn."""
    spec = state.current(job).spec
    return spec.type != "system", -spec.priority


def _wanted(state):
    return ((alloc, state.profile(alloc)) for alloc in state.allocs.values() if alloc.wanted)


def _evictable(state):
    return {
        (state.fleet.node(row).key, *victims): totals[:, row].tolist()
        for victims, totals in state.fleet.evictable.by_class()
        for row in totals.any(axis=0).nonzero()[0].tolist()
    }


def _evictable_recounted(state):
    sizes = defaultdict(list)
    for alloc, profile in _wanted(state):
        if not profile.stateful:
            spec = state.current(state.jobs[alloc.job]).spec
            tier = spec.priority + (SYSTEM_TIER if spec.type == "system" else 0)
            single = profile.group.count == 1 and not spec.is_system_or_sysbatch
            sizes[alloc.node, tier, single].append((*profile.size, 1))
    return {key: [sum(each) for each in zip(*all, strict=True)] for key, all in sizes.items()}


def _priorities(state):
    return {version.spec.priority for version in state.versions.values()}


def _movable(state):
    counts = Counter()
    for priority in _priorities(state):
        rows, numbers, sizes = (each.tolist() for each in state.fleet.movable.up_to(priority))
        for row, number, *size in zip(rows, numbers, *sizes, strict=True):
            counts[priority, state.fleet.node(row).key, *size] += number
    return counts


def _movable_recounted(state):
    priorities = _priorities(state)
    return Counter(
        (priority, alloc.node, *profile.size)
        for alloc, profile in _wanted(state)
        if alloc.ready and profile.mobility != "never"
        if alloc.healthy is not None or profile.spec.runs_to_completion
        for priority in priorities
        if profile.spec.priority <= priority
    )


def _classes(state):
    index = state.waiting_classes()
    classes = {}
    for number, first in enumerate(index.first_positions.tolist()):
        if first != LAST_POSITION or number in index.classes:
            waiting = index.classes[number]
            classes[waiting.profile.demand] = (
                tuple(index.sizes[:, number].tolist()),
                int(index.priorities[number]),
                bool(index.is_system[number]),
                key_at(first),
                [key_at(position) for position in waiting.positions],
            )
    return classes


def _classes_recounted(state):
    """A group waits in its current version, and in each version that still has allocations."""
    members, examples = defaultdict(dict), {}
    for job in sorted(state.jobs.values(), key=lambda job: (rank(state, job), job.key)):
        for name in {*job.unplaced, *job.drain_blockers}:
            allocs = [
                a for a in state.allocs_of_group(job.key, name).values() if a.desired == "run"
            ]
            for profile in (state.current(job).profiles[name], *map(state.profile, allocs)):
                members[profile.demand][job.key] = None
                examples[profile.demand] = profile
    return {
        demand: (
            tuple(profile.size),
            profile.spec.priority,
            profile.spec.type == "system",
            next(iter(members[demand])),
            list(members[demand]),
        )
        for demand, profile in examples.items()
    }
