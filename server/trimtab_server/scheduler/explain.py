"""Putting a refusal into words: for one node, and in brief for all of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.fit import Fit
from trimtab_server.state.attributes import DATACENTER
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import Shortfall
from trimtab_server.state.room import Mask

# The reason, the name and the unit of each part of a `Size`.
_DIMENSIONS = (
    ("cpu", "cpu", " MHz"),
    ("memory", "memory", " MB"),
    ("disk", "disk", " MB"),
    ("dynamic_ports", "dynamic ports", ""),
)


class Misfit(NamedTuple):
    reason: str
    detail: str


def misfit(state: State, fit: Fit, row: int) -> Misfit | None:
    """What rules the node out. What cannot change is named before what can."""
    node = fit.fleet.node(row)
    for rule in fit.rules:
        if not rule.passes[row]:
            return Misfit(rule.reason, f"{rule.label}: {rule.found(node)}")
    if not node.is_open:
        word = "down" if node.status == "down" else "draining" if node.drain else "ineligible"
        return Misfit(word, f"the node is {word}")
    for limit in fit.limits:
        if (taken := limit.taken(row)) >= limit.most:
            return Misfit(limit.reason, f"{limit.label}: has {taken} of {limit.most} already")
    lacks = list(_lacks(state, fit, row))
    return Misfit(lacks[0].reason, "; ".join(lack.detail for lack in lacks)) if lacks else None


def _lacks(state: State, fit: Fit, row: int) -> Iterator[Misfit]:
    free = fit.fleet.room.free(row)
    for (reason, name, unit), need, left in zip(_DIMENSIONS, fit.size, free, strict=True):
        if need and need > left:
            yield Misfit(reason, f"{name}: needs {need}{unit}, {max(left, 0)} free")
    for number in sorted({number for number, _ in fit.ports_in_the_way(row)}):
        allocs = state.allocs.of(fit.fleet.node(row).key).values()
        holders = (a for a in allocs if a.takes_room and any(p.number == number for p in a.ports))
        holder = next((f" by {state.profile(alloc).label}" for alloc in holders), "")
        yield Misfit("port", f"port {number}: taken{holder}")


def shortfall(state: State, fit: Fit, count: int, rows: Sequence[int] | None = None) -> Shortfall:
    """Each open node, or each of `rows`, is counted under the first thing that rules it out."""
    fleet = fit.fleet
    left = fleet.open.copy()
    if rows is not None:
        left = np.isin(np.arange(len(fleet)), rows)
    datacenters = fleet.column(DATACENTER)
    available = Counter(str(datacenters.values[code]) for code in datacenters.codes[left].tolist())
    filtered: dict[str, int] = {}
    exhausted: dict[str, int] = {}
    phrases: list[str] = []
    reason, most = "no_nodes", 0
    for test in _tests(fit):
        failing = left & ~test.passes
        if number := int(failing.sum()):
            (exhausted if test.for_now else filtered)[test.label] = number
            phrases.append(f"{_phrase(fit, test, failing)} on {_nodes(number)}")
            # The last rule that thins the nodes out, or else what most of those that remain lack.
            if not test.for_now or number > most:
                reason, most = test.reason, number * test.for_now
            left &= test.passes
    claims = [
        c for c in state.claims.of(fit.profile.job).values() if c.group == fit.profile.group.name
    ]
    if claims:
        reason = "making_room"
        phrases = [f"moves are making room on {_nodes(len({claim.node for claim in claims}))}"]
    elif left.any():
        # The dynamic range is full of static ports, or its data ties it to a full node.
        phrases.append(f"it may not use the {_nodes(int(left.sum()))} with room")
    closed = "every node is down, draining or ineligible" if state.nodes else "there are no nodes"
    return Shortfall(
        count=count,
        reason=reason,
        summary="; ".join(reversed(phrases)) or closed,
        available=dict(available),
        filtered=filtered,
        exhausted=exhausted,
    )


class _Test(NamedTuple):
    reason: str
    label: str
    passes: Mask
    for_now: bool = False  # it is room that is lacking
    dimension: int | None = None


def _tests(fit: Fit) -> Iterator[_Test]:
    room = fit.fleet.room
    yield from (_Test(rule.reason, rule.label, rule.passes) for rule in fit.rules)
    yield from (_Test(lim.reason, lim.label, lim.taken_by_row() < lim.most) for lim in fit.limits)
    for dimension, ((reason, name, _), need) in enumerate(zip(_DIMENSIONS, fit.size, strict=True)):
        if need:
            enough = room.capacity[dimension] - room.used[dimension] >= need
            yield _Test(reason, name, enough, for_now=True, dimension=dimension)
    if fit.profile.static_ports:
        taken = {row: dict(fit.ports_in_the_way(row)) for row, _ in fit.fleet.among(fit.capable)}
        for port, _ in fit.profile.static_ports:
            free = np.array(
                [port.value not in taken.get(row, ()) for row in range(len(fit.fleet))], bool
            )
            yield _Test("port", f"port {port.value}", free, for_now=True)


def _phrase(fit: Fit, test: _Test, failing: Mask) -> str:
    if test.dimension is None:
        return f"{test.label} is taken" if test.for_now else f"{test.label} is not met"
    room, unit = fit.fleet.room, _DIMENSIONS[test.dimension][2]
    best = max(0, (room.capacity[test.dimension] - room.used[test.dimension])[failing].max())
    return f"{test.label}: needs {fit.size[test.dimension]}{unit}, at most {best} free"


def _nodes(number: int) -> str:
    return "1 node" if number == 1 else f"{number} nodes"
