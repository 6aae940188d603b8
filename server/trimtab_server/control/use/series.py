"""CPU and memory over time, in arrays of a fixed size."""

import math
import struct
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from trimtab_server.state.resources import Floats
from trimtab_shared.model.base import MINUTE, SECOND

# A point is two half-precision floats, which are exact to 0.05%. They count in units of 1,024 MHz
# or MB, as the largest such float is 65,504.
_POINT = struct.Struct("ee")
_UNIT = 1024
_LARGEST = 65_504
_UNKNOWN = _POINT.pack(math.nan, math.nan)


class Resolution(NamedTuple):
    step: int  # the time that one point covers
    points: int


DAY = Resolution(5 * MINUTE, 288)
RECENT = Resolution(10 * SECOND, 90)


class Series(msgspec.Struct, gc=False):
    """The mean CPU and the peak memory in each step. Times are on the monotonic clock."""

    resolution: Resolution
    _step: int  # the number of the step that is still being added to
    _ring: bytearray  # earlier steps, each at its number modulo the ring's length
    _samples: int = 0
    _cpu_sum: float = 0.0
    _memory_peak: float = 0.0

    @classmethod
    def starting(cls, resolution: Resolution, time: int) -> "Series":
        return cls(resolution, time // resolution.step, bytearray(_UNKNOWN * resolution.points))

    def add(self, time: int, cpu: float, memory: float) -> None:
        if (step := time // self.resolution[0]) > self._step:
            self._advance_to(step)
        self._samples += 1
        self._cpu_sum += cpu
        if memory > self._memory_peak:
            self._memory_peak = memory

    def read(self, time: int) -> Floats:
        """Returns rows of CPU and memory, oldest first, up to `time`. NaN is unknown."""
        points, age = self.resolution.points, time // self.resolution.step - self._step
        rows = np.full((points, 2), np.nan)
        if 0 <= age < points:
            ring = np.frombuffer(self._ring, np.float16).reshape(points, 2)
            rows[: points - age] = np.roll(ring, -self._step - 1, axis=0)[age:]
            rows *= _UNIT
            rows[-1 - age] = self._open_point()
        return rows

    def _open_point(self) -> tuple[float, float]:
        if not self._samples:
            return math.nan, math.nan
        return self._cpu_sum / self._samples, self._memory_peak

    def _advance_to(self, step: int) -> None:
        points = self.resolution.points
        cpu, memory = self._open_point()
        at = self._step % points * _POINT.size
        _POINT.pack_into(self._ring, at, min(cpu / _UNIT, _LARGEST), min(memory / _UNIT, _LARGEST))
        for skipped in range(max(self._step + 1, step - points), step):
            _POINT.pack_into(self._ring, skipped % points * _POINT.size, math.nan, math.nan)
        self._step, self._samples, self._cpu_sum, self._memory_peak = step, 0, 0.0, 0.0


def total(series: Iterable[Series], resolution: Resolution, time: int) -> Floats:
    """Adds up what `Series.read` gives. A point is unknown only if it is so in every series."""
    rows = np.full((resolution.points, 2), np.nan)
    for each in series:
        more = each.read(time)
        rows = np.where(np.isnan(rows), more, rows + np.nan_to_num(more))
    return rows


class Trend:
    """Use beside reservation, at both resolutions."""

    __slots__ = ("reserved", "used")

    def __init__(self, time: int) -> None:
        self.used = Series.starting(DAY, time), Series.starting(RECENT, time)
        self.reserved = Series.starting(DAY, time), Series.starting(RECENT, time)

    def add(self, time: int, used: tuple[float, float], reserved: tuple[float, float]) -> None:
        for series in self.used:
            series.add(time, *used)
        for series in self.reserved:
            series.add(time, *reserved)
