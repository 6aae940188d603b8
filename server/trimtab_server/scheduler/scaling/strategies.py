"""The count that one check asks for."""

import math
from collections.abc import Sequence

from trimtab_shared.model.scaling import FixedValue, PassThrough, Strategy, TargetValue, Threshold

_LARGEST = 1e9  # above any count, so that an overflow to infinity can be rounded


def proposed_count(strategy: Strategy, values: Sequence[float], count: int, running: int) -> int:
    """`values` are the query's, oldest first. The result is not yet within the policy's bounds.

    A relative change starts from the allocations that run, since those produced the values. If it
    started from `count`, a group that waits for capacity would grow again at every evaluation.
    """
    match strategy:
        case FixedValue(value):
            return value
        case PassThrough():
            return _limited(strategy, _rounded_up(values[-1]), count)
        case TargetValue(target, threshold):
            factor = values[-1] / target if target else values[-1]
            if running and round(abs(factor - 1), 9) <= threshold:
                return count
            wanted = _rounded_up(max(running, 1) * factor)
            # With nothing running, any demand counts as a reason to grow.
            grows = factor > 1 if running else factor > 0
            return _limited(strategy, max(wanted, count) if grows else wanted, count)
        case Threshold():
            return _after_threshold(strategy, values, count, running)


def _after_threshold(strategy: Threshold, values: Sequence[float], count: int, running: int) -> int:
    lower = -math.inf if strategy.lower_bound is None else strategy.lower_bound
    upper = math.inf if strategy.upper_bound is None else strategy.upper_bound
    if sum(lower <= value < upper for value in values) < strategy.within_bounds_trigger:
        return count
    if strategy.value is not None:
        return strategy.value
    change = strategy.delta or running * (strategy.percentage or 0) / 100
    wanted = _rounded_up(running + change)
    return wanted if change < 0 else max(wanted, count)


def _limited(strategy: TargetValue | PassThrough, wanted: int, count: int) -> int:
    if strategy.max_scale_up is not None:
        wanted = min(wanted, count + strategy.max_scale_up)
    if strategy.max_scale_down is not None:
        wanted = max(wanted, count - strategy.max_scale_down)
    return wanted


def _rounded_up(amount: float) -> int:
    # Rounding first keeps 3.0000000000000004 from becoming 4.
    return math.ceil(round(min(max(amount, 0), _LARGEST), 9))
