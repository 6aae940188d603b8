"""From the readings of a policy's checks to a count, with the reason."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from trimtab_server.scheduler.scaling.strategies import proposed_count
from trimtab_server.state.records.job import CountChange
from trimtab_shared.durations import format_duration
from trimtab_shared.model.base import MINUTE, SECOND
from trimtab_shared.model.scaling import AutoscalingPolicy, ScalingCheck, TargetValue

LONGEST_STABILIZATION = MINUTE


class Reading(NamedTuple):
    """What a check's query gave."""

    values: Sequence[float] = ()  # oldest first
    missing: str = ""  # why data is missing: all of it if there are no values, or else some


class GroupFacts(msgspec.Struct, frozen=True):
    count: int
    running: int = 0
    unsettled: int = 0  # allocations that are starting, unreachable, or waiting to be rescheduled
    is_deploying: bool = False


class ProposedCount(msgspec.Struct, frozen=True):
    count: int
    reason: str


def propose(
    policy: AutoscalingPolicy, facts: GroupFacts, readings: Sequence[Reading]
) -> ProposedCount:
    """The count that the checks call for now. There is a reading for each check."""
    if facts.is_deploying:
        return ProposedCount(facts.count, "it waits for a deployment")
    wanted = _of_checks(policy.checks, facts, readings)
    if wanted.count > policy.maximum:
        return ProposedCount(policy.maximum, f"{wanted.reason}; the maximum is {policy.maximum}")
    if wanted.count < policy.minimum:
        return ProposedCount(policy.minimum, f"{wanted.reason}; the minimum is {policy.minimum}")
    return wanted


def _of_checks(
    checks: Sequence[ScalingCheck], facts: GroupFacts, readings: Sequence[Reading]
) -> ProposedCount:
    count, gaps = facts.count, []
    by_group: dict[str | int, list[ProposedCount]] = {}
    # Measured use ends with the last allocation, so it could never start the group again.
    can_restart = any(check.source == "prometheus" for check in checks)
    for index, (check, reading) in enumerate(zip(checks, readings, strict=True)):
        if reading.missing:
            gaps.append(f'check "{check.name}" lacks data: {reading.missing}')
            if check.is_required:
                return ProposedCount(count, gaps[-1])
        if reading.values or check.source is None:
            wanted = proposed_count(check.strategy, reading.values, count, facts.running)
            if isinstance(check.strategy, TargetValue) and not can_restart:
                wanted = max(wanted, min(count, 1))
            proposal = ProposedCount(wanted, _describe(check, reading))
            by_group.setdefault(check.group or index, []).append(proposal)
    # Within a group of checks, one that asks for a change outranks those that ask for none.
    candidates = [
        proposal
        for proposals in by_group.values()
        for proposal in [each for each in proposals if each.count != count] or proposals
    ]
    highest = max(candidates, key=lambda proposal: proposal.count, default=None)
    if highest is None or (gaps and highest.count <= count):
        return ProposedCount(count, gaps[0])
    if facts.unsettled and highest.count < count:
        return ProposedCount(
            count, f"{highest.reason}; it does not scale in until all allocations run"
        )
    return highest


def _describe(check: ScalingCheck, reading: Reading) -> str:
    if check.source is None:
        return f'check "{check.name}" is a fixed value'
    text = f'check "{check.name}" is at {_figure(reading.values[-1])}'
    if isinstance(check.strategy, TargetValue):
        return f"{text}, with a target of {_figure(check.strategy.target)}"
    return text


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def stabilization_window(policy: AutoscalingPolicy) -> int:
    """For how long the checks must have asked for a lower count before the group scales in.

    Without it, one low sample would shrink a group, and the cooldown would then keep it small.
    """
    return min(policy.cooldown, LONGEST_STABILIZATION)


def decide(
    policy: AutoscalingPolicy,
    count: int,
    proposal: ProposedCount,
    recent_highest: int,
    last_change: CountChange | None,
    now: int,
) -> ProposedCount:
    """The count to set now. `recent_highest` is of the proposals in the stabilization window."""
    if proposal.count == count or not policy.minimum <= count <= policy.maximum:
        return proposal
    if last_change is not None:
        cooldown = policy.cooldown_on_scale_up if last_change.grew else policy.cooldown
        if (left := last_change.time + cooldown - now) > 0:
            wait = format_duration(-(-left // SECOND) * SECOND)
            return ProposedCount(count, f"{proposal.reason}; the cooldown ends in {wait}")
    if proposal.count > count:
        return proposal
    if recent_highest >= count:
        window = format_duration(stabilization_window(policy))
        return ProposedCount(
            count, f"{proposal.reason}; it scales in once that has lasted {window}"
        )
    if recent_highest > proposal.count:
        reason = f"{proposal.reason}; a recent evaluation asked for {recent_highest}"
        return ProposedCount(recent_highest, reason)
    return proposal
