"""Rule 4, counted from a commit's steps: what the scheduler takes out of service, and puts in."""

from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, JobRecord

# The scheduler chooses when to make these stops. Operators, deadlines and priority choose the rest.
UPDATE, MOVE, SCALE_IN, DUPLICATE = "replaced by", "moved to", "the count was", "allocation "


def faults(state, steps, given_up):
    """Yields a sentence for each step that breaks the rule. `state` is as the commit left it."""
    for position, (old, new) in enumerate(steps):
        if not isinstance(new, Allocation) or new.job not in state.jobs:
            continue
        if old is None:
            if not new.canary and not new.move_reason and new.deployment:
                yield from _unpromoted(state, steps[position + 1 :], new)
        elif (old.desired, new.desired) == ("run", "stop") and old.ready and not old.canary:
            returned = new.reason.startswith(DUPLICATE) and {new.id, new.next} & given_up
            if new.reason.startswith((UPDATE, MOVE, SCALE_IN, DUPLICATE)) and not returned:
                yield from _over_budget(state, steps[position + 1 :], new)


def covers_for_another(state, alloc, count):
    """Whether one past the count has a reason to run: it serves, and a lower index may not."""
    allocs = state.allocs_of_group(alloc.job, alloc.group).values()
    serving = [a for a in allocs if a.desired == "run" and a.ready and not a.canary]
    proven = {a.index for a in serving if a.healthy is not None}
    return any(a.index == alloc.index for a in serving) and not proven.issuperset(range(count))


def _before(later, kind, records):
    """These records, by key, with the `later` steps undone."""
    records = dict(records)
    for old, new in reversed(later):
        if isinstance(new or old, kind):
            records.pop((new or old).key, None)
            records |= {old.key: old} if old else {}
    return records


def _unpromoted(state, later, alloc):
    deployment = _before(later, Deployment, state.deployments.of(alloc.job))[alloc.deployment]
    rollout = deployment.groups[alloc.group]
    after = state.deployments.get(deployment.key)
    # The count of canaries is stored after the placements that follow from it.
    if rollout.awaits_promotion and after and after.groups[alloc.group].awaits_promotion:
        yield f"{state.name_of(alloc)} goes into service before its version is promoted"


def _over_budget(state, later, stopped):
    job = _before(later, JobRecord, {stopped.job: state.jobs[stopped.job]})[stopped.job]
    profile = state.current(job).profiles.get(stopped.group)
    if profile is None or profile.spec.runs_to_completion:
        return
    name, is_system = state.name_of(stopped), profile.spec.type == "system"
    if stopped.reason.startswith(UPDATE):
        if profile.update is None:
            return  # with `max_parallel = 0` the job asks for all at once
        for each in _before(later, Deployment, state.deployments.of(job.key)).values():
            if each.version == job.version and each.status in ("paused", "failed"):
                yield f"{name} is replaced while its deployment is {each.status}"
    limit = (profile.update or profile.migrate).max_parallel
    if stopped.reason.startswith(MOVE):
        limit = max(profile.migrate.max_parallel, state.profile(stopped).migrate.max_parallel)

    def slot(alloc):
        return alloc.node if is_system else alloc.index

    allocs = [
        alloc
        for alloc in _before(
            later, Allocation, state.allocs_of_group(job.key, stopped.group)
        ).values()
        if (alloc.job, alloc.group) == (job.key, stopped.group)
        and alloc.wanted
        and not alloc.unreachable
        and alloc.node not in state.down
        and (alloc.node not in state.draining if is_system else not alloc.canary)
    ]
    serving = {slot(alloc) for alloc in allocs if alloc.ready}
    placed = {slot(a) for a in (*allocs, stopped) if is_system or a.index < profile.group.count}
    if slot(stopped) in serving or stopped.node in state.down:
        return
    if len(serving) < len(placed) - limit:
        yield f"{name} is stopped ({stopped.reason}), and {len(serving)} of {len(placed)} serve"
