"""When an allocation that has failed is tried again, by its `reschedule` block."""

import math
from collections.abc import Iterable

from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation, RescheduleEvent
from trimtab_shared.model.policy import ReschedulePolicy

FAILURES_KEPT = 5  # or as many as the policy counts

_NEVER = ReschedulePolicy(unlimited=False)


def needs_rescheduling(state: State, alloc: Allocation) -> bool:
    """Whether the allocation has failed. For a service, any exit is a failure, even with code 0."""
    if alloc.desired != "run" or not alloc.ended:
        return False
    return alloc.status == "failed" or not state.profile(alloc).spec.runs_to_completion


def reschedule_time(state: State, alloc: Allocation) -> int | None:
    """Returns when to replace the allocation. None if it has not failed, or has no attempt left."""
    return next_attempt(state, alloc, alloc.ended_at) if needs_rescheduling(state, alloc) else None


def next_attempt(state: State, alloc: Allocation, failed_at: int) -> int | None:
    """Returns when to replace an allocation that failed at `failed_at`.

    None if no attempt is left.
    """
    policy = _policy(state, alloc)
    allowed = _attempts_left(policy, alloc.failures, failed_at) > 0
    return failed_at + _delay(policy, alloc) if allowed else None


def attempts_left(profile: Profile, failures: Iterable[RescheduleEvent], time: int) -> float:
    """How many more times a slot of batch work with these failures may be rescheduled at `time`."""
    return _attempts_left(profile.group.reschedule or _NEVER, failures, time)


def _attempts_left(
    policy: ReschedulePolicy, failures: Iterable[RescheduleEvent], time: int
) -> float:
    recent = sum(failure.time > time - policy.interval for failure in failures)
    return math.inf if policy.unlimited else policy.attempts - recent


def failures_after(state: State, alloc: Allocation, now: int) -> tuple[RescheduleEvent, ...]:
    """The history of failures for its replacement to carry, including this one."""
    policy = _policy(state, alloc)
    failure = RescheduleEvent(now, alloc.id, state.nodes[alloc.node].id, _delay(policy, alloc))
    return (*alloc.failures, failure)[-max(FAILURES_KEPT, policy.attempts) :]


def _policy(state: State, alloc: Allocation) -> ReschedulePolicy:
    profile = state.profile(alloc)
    if profile.spec.type == "system":
        # A system job has no `reschedule` block, but a node must not be left without it for good.
        return ReschedulePolicy()
    return profile.group.reschedule or _NEVER


def _delay(policy: ReschedulePolicy, alloc: Allocation) -> int:
    earlier = alloc.failures
    if policy.delay_function == "constant" or not earlier:
        return policy.delay
    if alloc.ended_at - earlier[-1].time > policy.max_delay > 0:
        return policy.delay  # it ran for long enough to start afresh
    if policy.delay_function == "exponential":
        delay = 2 * earlier[-1].delay
    else:
        restarted = len(earlier) < 2 or earlier[-1].delay < earlier[-2].delay
        delay = earlier[-1].delay + (0 if restarted else earlier[-2].delay)
    return min(delay, policy.max_delay or delay)
