"""Constraints, affinities and spreads."""

from msgspec import field

from trimtab_shared.model.base import Spec


class Constraint(Spec, frozen=True, kw_only=True):
    left: str = field(default="", name="LTarget")
    right: str = field(default="", name="RTarget")
    operand: str = "="


class Affinity(Spec, frozen=True, kw_only=True):
    left: str = field(default="", name="LTarget")
    right: str = field(default="", name="RTarget")
    operand: str = "="
    weight: int = 50


class SpreadTarget(Spec, frozen=True, kw_only=True):
    value: str = ""
    percent: int = 0


class Spread(Spec, frozen=True, kw_only=True):
    attribute: str = ""
    weight: int = 50
    targets: tuple[SpreadTarget, ...] = field(default=(), name="SpreadTarget")
