"""Measured use as the scheduler reads it. It is an input to decisions, and is not stored."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec


class Used(NamedTuple):
    cpu: float  # MHz
    memory: float  # MB


class GroupUse(NamedTuple):
    """The sum over the allocations that are measured. Divide by `measured` for their mean."""

    used: Used
    reserved: Used  # by the tasks that `used` covers
    measured: int
    unknown: int = 0  # allocations that should be running, and have no fresh sample


class SmoothedUse(msgspec.Struct, frozen=True, gc=False):
    """What one node has used lately, as moving averages."""

    allocs: Mapping[int, tuple[float, float]]  # MHz and MB by allocation key
    other: Used  # what its host uses beside those
    share: Used  # of its capacity, for both together


class UseSnapshot(NamedTuple):
    """A new one is made every few seconds, and none is ever changed. Unknown use is left out."""

    nodes: Mapping[int, SmoothedUse] = {}  # by key
    hot: frozenset[int] = frozenset()  # the nodes that have been above the mark for `hot_for`
    tasks: Mapping[tuple[int, str, str], GroupUse] = {}  # by job key, group and task; not smoothed
