"""Reads a group's scaling policy.

A policy may be written for an outside autoscaler's plugins, so one that trimtab does not wholly
understand is not refused. It is not run either: an unknown key might be a limit.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from trimtab_shared.durations import format_duration, parse_duration
from trimtab_shared.model.base import HOUR, MINUTE, SECOND
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.scaling import (
    USE_METRICS,
    USE_OPERATIONS,
    AutoscalingPolicy,
    FixedValue,
    PassThrough,
    ScalingCheck,
    Strategy,
    TargetValue,
    Threshold,
)

MAX_CHECKS = 20
# A window is read in steps of a second, and Prometheus gives at most 11,000 points.
LONGEST_WINDOW = 3 * HOUR

_POLICY_KEYS = [
    "evaluation_interval",
    "cooldown",
    "cooldown_on_scale_up",
    "on_check_error",
    "check",
]
_CHECK_KEYS = [
    "source",
    "query",
    "query_window",
    "query_window_offset",
    "group",
    "on_error",
    "strategy",
]
_STRATEGIES: dict[str, type[Strategy]] = {
    "target-value": TargetValue,
    "threshold": Threshold,
    "pass-through": PassThrough,
    "fixed-value": FixedValue,
}
_FRACTIONAL_KEYS = ("target", "threshold", "lower_bound", "upper_bound", "percentage")
_SIGNED_KEYS = ("lower_bound", "upper_bound", "percentage", "delta")

_Block = dict[str, Any]


class CannotRun(Exception):
    """The message says why trimtab cannot run a policy."""

    def as_warning(self) -> str:
        return f"trimtab leaves this policy to an outside autoscaler: {self}"


def read_policy(job: Job, group: Group) -> AutoscalingPolicy | None:
    """Returns None if the group has no policy, or a disabled one. Raises CannotRun."""
    if (scaling := group.scaling) is None or not (scaling.enabled and scaling.policy):
        return None
    if job.type != "service":
        raise CannotRun(f"it scales only service jobs, and this is a {job.type} job")
    block = scaling.policy
    _check_keys(block, _POLICY_KEYS)
    on_error = _choice(block, "on_check_error", ("ignore", "fail"), "ignore")
    checks: list[ScalingCheck] = []
    for name, body in _labelled(block, "check"):
        if len(checks) == MAX_CHECKS:
            raise CannotRun(f"it has more than {MAX_CHECKS} checks")
        try:
            checks.append(_read_check(name, body, on_error))
        except CannotRun as error:
            raise CannotRun(f'check "{name}": {error}') from None
    if not checks:
        raise CannotRun("it has no check")
    cooldown = _duration(block, "cooldown", 5 * MINUTE)
    return AutoscalingPolicy(
        minimum=scaling.minimum,
        maximum=scaling.maximum,
        checks=tuple(checks),
        evaluation_interval=_duration(block, "evaluation_interval", 10 * SECOND, least=SECOND),
        cooldown=cooldown,
        cooldown_on_scale_up=_duration(block, "cooldown_on_scale_up", cooldown),
    )


def _read_check(name: str, block: _Block, on_error: str) -> ScalingCheck:
    _check_keys(block, _CHECK_KEYS)
    strategies = list(_labelled(block, "strategy"))
    if len(strategies) != 1:
        raise CannotRun(f"it needs one strategy, and has {len(strategies)}")
    strategy, group = _read_strategy(*strategies[0]), _text(block, "group")
    if isinstance(strategy, FixedValue):
        return ScalingCheck(name=name, strategy=strategy, source=None, group=group)
    source = _choice(block, "source", ("nomad-apm", "prometheus"), "nomad-apm")
    if not (query := _text(block, "query").strip()):
        raise CannotRun("it has no query")
    is_instant = block.get("query_window") == "instant"
    window = 0 if is_instant else _duration(block, "query_window", MINUTE)
    if source == "nomad-apm":
        _check_use_query(query)
        window = 0
    if isinstance(strategy, Threshold):
        _check_trigger(strategy, window)
    return ScalingCheck(
        name=name,
        strategy=strategy,
        source="prometheus" if source == "prometheus" else "nomad-apm",
        query=query,
        window=window if isinstance(strategy, Threshold) else 0,  # others use the latest value
        window_offset=_duration(block, "query_window_offset", 0),
        group=group,
        is_required=_choice(block, "on_error", ("ignore", "fail"), on_error) == "fail",
    )


def _check_use_query(query: str) -> None:
    operation, _, metric = query.partition("_")
    if operation not in USE_OPERATIONS or metric not in USE_METRICS:
        raise CannotRun(
            f'the query "{query}" is not OPERATION_METRIC, with one of '
            f"{', '.join(USE_OPERATIONS)} and one of {', '.join(USE_METRICS)}"
        )


def _check_trigger(strategy: Threshold, window: int) -> None:
    if window > LONGEST_WINDOW:
        raise CannotRun(f"query_window must be at most {format_duration(LONGEST_WINDOW)}")
    points, trigger = window // SECOND + 1, strategy.within_bounds_trigger
    if not 1 <= trigger <= points:
        allowed = f"from 1 to {points}" if points > 1 else "1, as the query gives one value"
        raise CannotRun(f"within_bounds_trigger is {trigger}, and must be {allowed}")


def _read_strategy(name: str, block: _Block) -> Strategy:
    if (kind := _STRATEGIES.get(name)) is None:
        raise CannotRun(f'the strategy "{name}" is not one of {", ".join(_STRATEGIES)}')
    fields = msgspec.structs.fields(kind)
    _check_keys(block, [field.name for field in fields])
    for field in fields:
        if field.required and field.name not in block:
            raise CannotRun(f'the strategy "{name}" needs a {field.name}')
    strategy = msgspec.convert({key: _number(key, value) for key, value in block.items()}, kind)
    if isinstance(strategy, Threshold):
        if len(block.keys() & {"delta", "percentage", "value"}) != 1:
            raise CannotRun("a threshold needs exactly one of delta, percentage and value")
        lower, upper = strategy.lower_bound, strategy.upper_bound
        if lower is None and upper is None:
            raise CannotRun("a threshold needs a lower_bound or an upper_bound")
        if lower is not None and upper is not None and lower >= upper:
            raise CannotRun("lower_bound must be less than upper_bound")
    return strategy


def _number(key: str, value: object) -> float | int:
    """Nomad's autoscaler takes a strategy's numbers as text too."""
    try:
        number = msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        number = math.nan
    if not math.isfinite(number):
        raise CannotRun(f"{key} must be a number")
    if number < 0 and key not in _SIGNED_KEYS:
        raise CannotRun(f"{key} must not be negative")
    if key in _FRACTIONAL_KEYS:
        return number
    if not number.is_integer():
        raise CannotRun(f"{key} must be a whole number")
    return int(number)


def _labelled(block: _Block, key: str) -> Iterator[tuple[str, _Block]]:
    """The blocks `key "LABEL" { ... }`. HCL makes a list at each level, which JSON may omit."""

    def objects(value: object) -> list[_Block]:
        items: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in items):
            raise CannotRun(f'write a {key} as a block with a name: {key} "NAME" {{ ... }}')
        return items

    for by_label in objects(block.get(key, [])):
        for label, bodies in by_label.items():
            for body in objects(bodies):
                yield label, body


def _check_keys(block: _Block, known: Collection[str]) -> None:
    for key in block:
        if key not in known:
            raise CannotRun(f'the key "{key}" is not one of {", ".join(known)}')


def _text(block: _Block, key: str) -> str:
    if not isinstance(value := block.get(key, ""), str):
        raise CannotRun(f"{key} must be a string")
    return value


def _choice(block: _Block, key: str, choices: Collection[str], default: str) -> str:
    if (value := _text(block, key) or default) not in choices:
        raise CannotRun(f'the {key} "{value}" is not one of {", ".join(choices)}')
    return value


def _duration(block: _Block, key: str, default: int, least: int = 0) -> int:
    if key not in block:
        return default
    try:
        duration = parse_duration(str(block[key]))
    except ValueError as error:
        raise CannotRun(f"{key}: {error}") from None
    if duration < least:
        raise CannotRun(f"{key} must be at least {format_duration(least)}")
    return duration
