"""Which scaling policies this cluster runs."""

from collections.abc import Iterator
from contextlib import suppress

from trimtab_server.state.cluster import State
from trimtab_shared.jobspec.scaling_policy import CannotRun, read_policy
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.scaling import AutoscalingPolicy
from trimtab_shared.model.settings import AutoscalerSettings


def policy_of(settings: AutoscalerSettings, spec: Job, group: Group) -> AutoscalingPolicy | None:
    """Like `read_policy`, but the server's config may also be a reason for CannotRun."""
    if (policy := read_policy(spec, group)) is None:
        return None
    if not settings.enabled:
        raise CannotRun("server.autoscaler.enabled is false")
    if not settings.prometheus.address and any(c.source == "prometheus" for c in policy.checks):
        raise CannotRun("the server has no server.autoscaler.prometheus.address")
    return policy


def policies_to_run(settings: AutoscalerSettings, spec: Job) -> dict[str, AutoscalingPolicy]:
    """By group."""
    policies = {}
    for group in spec.groups:
        with suppress(CannotRun):
            if policy := policy_of(settings, spec, group):
                policies[group.name] = policy
    return policies


def counts_to_keep(state: State, settings: AutoscalerSettings, spec: Job) -> dict[str, int]:
    """By autoscaled group of `spec`, its present count where that is above the one in `spec`.

    A release at a busy time would otherwise shrink the group, and its deployment would then keep
    the policy from growing it again.
    """
    job = state.job(spec.namespace, spec.id)
    if job is None or (current := state.current(job)).stopped:
        return {}
    counts = {}
    for name, policy in policies_to_run(settings, spec).items():
        old, new = current.spec.group(name), spec.group(name)
        if old and new and (count := min(old.count, policy.maximum)) > new.count:
            counts[name] = count
    return counts


def scaling_warnings(state: State, settings: AutoscalerSettings, spec: Job) -> Iterator[str]:
    """The warnings about a job's policies that its file alone cannot give."""
    for group in spec.groups:
        try:
            read_policy(spec, group)
        except CannotRun:
            continue
        try:
            policy_of(settings, spec, group)
        except CannotRun as error:
            if settings.enabled:  # or else the operator has chosen an outside autoscaler
                yield f'group "{group.name}", scaling, policy: {error.as_warning()}'
    for name, count in counts_to_keep(state, settings, spec).items():
        yield f'group "{name}" gets a count of {count}, and its scaling policy may then lower it'
