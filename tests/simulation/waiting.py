"""Which work has no place, and where it could have one, worked out from the records alone."""

from tests.simulation.cost import meets
from tests.simulation.recount import rank
from trimtab_shared.model.allocation import decode_tasks


def groups_of(state, job):
    version = state.current(job)
    return () if version.stopped or version.spec.is_parent else version.profiles.values()


def empty_slots(state, profile):
    is_system = profile.spec.is_system_or_sysbatch
    owned = {
        alloc.node if is_system else alloc.index
        for alloc in state.allocs_of_group(profile.job, profile.group.name).values()
        # A lost allocation keeps its slot if its node returns before it has a replacement.
        if alloc.desired == "run"
        and (alloc.status != "lost" or not (alloc.next or state.nodes[alloc.node].status == "down"))
    }
    is_unplaced = profile.group.name in state.jobs[profile.job].unplaced
    if profile.spec.runs_to_completion:
        # Work that was cut off waits for its `reschedule` block, and not for capacity.
        owned |= {
            alloc.node if is_system else alloc.index
            for alloc in state.allocs_of_group(profile.job, profile.group.name).values()
            if not alloc.next and (alloc.interrupted or alloc.desired == "run")
            if not is_unplaced or _may_not_run_again(profile, alloc)
        }
        # After a restore, work that has run, or may have, waits for an operator.
        job, name = state.jobs[profile.job], profile.group.name
        owned |= {*job.orphan_runs.get(name, ()), *job.withheld.get(name, ())}
        if is_system and profile.spec.parent_id and job.status == "dead" and owned:
            return []  # a launch that has ended does not start on further nodes
    slots = range(profile.group.count)
    if is_system:
        slots = [node.key for node in state.nodes.values() if _suits(profile, node)]
    return [slot for slot in slots if slot not in owned]


def _may_not_run_again(profile, alloc):
    """It finished before the request to stop reached it, or its policy allows no second run."""
    if alloc.status == "complete":
        tasks = decode_tasks(alloc.tasks).values()
        if not any(task.started_at for task in tasks):
            return False
        if all(task.events and task.events[-1].type == "Terminated" for task in tasks):
            return True
    policy = profile.group.reschedule
    return not (policy and (policy.unlimited or policy.attempts))


def nodes_awaited(state, profile):
    """The nodes that would do for an empty slot, if they had the capacity.

    There are none while an unfinished deployment leaves it open which version would fill it.
    """
    deployment = state.deployments.latest(profile.job)
    allocs = state.allocs_of_group(profile.job, profile.group.name).values()
    mixed = any(a.desired == "run" and a.version != profile.version for a in allocs)
    if deployment is not None and deployment.status != "successful":
        rollout = deployment.groups.get(profile.group.name)
        if mixed or (rollout and rollout.previous_version):
            return []
    empty = empty_slots(state, profile)
    if profile.spec.is_system_or_sysbatch:
        return [state.nodes[key] for key in empty]
    # A slot with data may have to wait for the node that has it.
    own = [c for c in state.claims.of(profile.job).values() if c.group == profile.group.name]
    homes = {claim.index: claim.node for claim in sorted(own, key=lambda c: c.precedence)}
    return [
        node
        for node in state.nodes.values()
        if any(homes.get(slot, node.key) == node.key for slot in empty) and _suits(profile, node)
    ]


def fits(state, profile, node, without=lambda alloc: False):
    """Whether the node has the capacity, without the allocations for which `without` is true."""
    allocs = [
        a for a in state.allocs.of(node.key).values() if a.reserves_resources and not without(a)
    ]
    reservers = [*allocs, *(hold for hold in state.holds.values() if hold.node == node.key)]
    sizes = [profile.size, *(state.profile(each).size for each in reservers)]
    taken = {port.number for each in (*reservers, *node.orphans) for port in each.ports}
    distinct = any(c.operand == "distinct_hosts" for c in profile.group.constraints)
    return (
        sum(size.cpu for size in sizes) + sum(o.cpu for o in node.orphans) <= node.info.cpu
        and sum(size.memory for size in sizes) + sum(o.memory_mb for o in node.orphans)
        <= node.info.memory_mb
        and not any(request.port.value in taken for request in profile.static_ports)
        and not (distinct and any(each.job == profile.job for each in reservers))
    )


def fits_by_evicting(state, profile, node):
    def is_victim(alloc):
        spec = state.current(state.jobs[alloc.job]).spec
        return outranks(profile.spec, spec) and not state.profile(alloc).stateful

    return state.scheduler.preempts(profile.spec.type) and fits(state, profile, node, is_victim)


def passed_over(state, allocs, node):
    """The jobs, ahead of that of `allocs` in the queue, that would fit on the node without them."""
    own, node = rank(state, state.jobs[allocs[0].job]), state.nodes[node]
    return [
        job.id
        for job in state.jobs.values()
        if rank(state, job) < own
        for profile in groups_of(state, job)
        if node in nodes_awaited(state, profile) and fits(state, profile, node, allocs.__contains__)
    ]


def is_part_way(state):
    """Whether some evaluation has placed or updated allocations, and is still pending."""
    pending = {each.id for each in state.evals.values() if each.status == "pending"}
    return any(alloc.eval_id in pending for alloc in state.allocs.values())


def outranks(spec, victim):
    if victim.type == "system":
        return spec.type == "system" and spec.priority - victim.priority >= 10
    return spec.priority - victim.priority >= (0 if spec.type == "system" else 10)


def _suits(profile, node):
    tests = (c for c in profile.group.constraints if c.operand == "=")
    takes_it = profile.spec.is_system_or_sysbatch or not node.suspended_until
    return node.is_open and takes_it and all(meets(node, test) for test in tests)
