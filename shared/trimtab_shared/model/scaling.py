"""The contents of a `scaling` block's `policy`, which a job stores without a schema."""

from typing import Literal

import msgspec

USE_OPERATIONS = ("avg", "min", "max", "sum")
USE_METRICS = ("cpu", "memory", "cpu-allocated", "memory-allocated")


class TargetValue(msgspec.Struct, frozen=True):
    target: float
    threshold: float = 0.01
    max_scale_up: int | None = None
    max_scale_down: int | None = None


class Threshold(msgspec.Struct, frozen=True):
    """Exactly one of `delta`, `percentage` and `value` is set."""

    lower_bound: float | None = None  # included
    upper_bound: float | None = None  # excluded
    delta: int | None = None
    percentage: float | None = None
    value: int | None = None
    within_bounds_trigger: int = 5


class PassThrough(msgspec.Struct, frozen=True):
    max_scale_up: int | None = None
    max_scale_down: int | None = None


class FixedValue(msgspec.Struct, frozen=True):
    value: int


Strategy = TargetValue | Threshold | PassThrough | FixedValue


class ScalingCheck(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    strategy: Strategy
    source: Literal["nomad-apm", "prometheus"] | None  # None if the strategy needs no data
    query: str = ""
    window: int = 0
    window_offset: int = 0
    group: str = ""
    is_required: bool = False  # while it has no data, the policy does nothing


class AutoscalingPolicy(msgspec.Struct, frozen=True, kw_only=True):
    minimum: int
    maximum: int
    checks: tuple[ScalingCheck, ...]
    evaluation_interval: int
    cooldown: int
    cooldown_on_scale_up: int
