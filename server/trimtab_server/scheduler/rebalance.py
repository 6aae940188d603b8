"""Planning moves that lower the one cost: for lines 1 to 5, and then for load alone."""

from functools import partial
from typing import NamedTuple

from trimtab_server.scheduler.layout import Group, Layout
from trimtab_server.scheduler.shape import mend_shape
from trimtab_server.scheduler.steps import Delta, Path, Step
from trimtab_server.state.records.allocation import Allocation, MoveReason

ROUNDING = 1e-6


class PlannedMove(NamedTuple):
    alloc: Allocation
    destination: int  # a node's key
    reason: MoveReason
    detail: str


def plan_moves(layout: Layout) -> list[PlannedMove]:
    """In an order in which each has room. The layout is left as it will be after them."""
    path, groups = Path(layout), [group for group in layout.chosen() if not group.stays]
    mend_shape(path, groups)
    while not layout.binpack and path.descend(groups, partial(_gain_in_load, path)):
        pass
    return [
        PlannedMove(step.alloc, layout.fleet.node(step.destination).key, *_reason(step))
        for step in path.steps
    ]


def _gain_in_load(path: Path, group: Group) -> Step | None:
    layout, outliers = path.layout, path.layout.outliers
    if group.profile.spec.runs_to_completion or not outliers.any():
        return None
    view = layout.view(group)
    sources, with_room = view.has_rested & layout.fleet.open, view.fit.with_room()
    for off, to in ((sources & outliers, with_room), (sources, with_room & outliers)):
        for step in path.options(group, off, to):
            if step.delta < Delta(load=-ROUNDING):
                return step
    return None


def _reason(step: Step) -> tuple[MoveReason, str]:
    if step.aside_for:
        return "room", f"making room for {step.aside_for.profile.label}"
    if step.delta.misplaced:
        return "constraint", "its node no longer meets its constraints"
    details = (
        "every copy was on one host",
        "closer to its spread and affinity",
        "evens its group over datacenters",
        "evens its group over hosts",
    )
    for change, detail in zip(step.delta.shape[1:], details, strict=True):
        if change:
            return "spread", detail
    return "load", "evens the load"
