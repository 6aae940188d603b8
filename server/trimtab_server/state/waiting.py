"""Work that waits for a node, indexed by what it asks for.

Jobs that ask for the same size, constraints and priority form one class. When one of them is
refused, all would be, so the length of the queue does not matter to the scheduler.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from trimtab_server.state.profile import Profile
from trimtab_shared.model.job import Job
from trimtab_shared.model.size import DIMENSION_COUNT

# A position in the work queue is one integer. From the highest bits down, it holds a rank, the
# priority and the key.
_KEY_BITS = 44
_PRIORITY_BITS = 16
LAST_POSITION = (1 << 63) - 1


def queue_position(key: int, spec: Job | None) -> int:
    """System jobs come before others, which go by priority and then by age.

    Drains and stopped jobs are given no spec. They come first of all, so that nothing is evicted
    for capacity that is about to be free.
    """
    if spec is None:
        return key
    rank = 1 if spec.type == "system" else 2
    return (((rank + 1) << _PRIORITY_BITS) - 1 - spec.priority) << _KEY_BITS | key


def key_at(position: int) -> int:
    return position & ((1 << _KEY_BITS) - 1)


@dataclass
class WaitingClass:
    profile: Profile  # any one of its groups, which stands for all
    positions: list[int]  # of its jobs, in order

    def first_from(self, position: int) -> int:
        """The first of its positions that is not before this one, or `LAST_POSITION`."""
        index = bisect_left(self.positions, position)
        return self.positions[index] if index < len(self.positions) else LAST_POSITION


class WaitingClasses:
    """Classes are numbered, and the arrays have a column for each number."""

    def __init__(self) -> None:
        self.classes: dict[int, WaitingClass] = {}
        self.sizes = np.zeros((DIMENSION_COUNT, 0), np.int64)
        self.priorities = np.zeros(0, np.int64)
        self.is_system = np.zeros(0, np.bool_)
        self.first_positions = np.zeros(0, np.int64)  # `LAST_POSITION` for an unused number
        self._numbers: dict[Hashable, int] = {}
        self._unused: list[int] = []
        self._jobs: dict[int, tuple[int, list[int]]] = {}  # a job's position and classes

    def set(self, job: int, position: int, profiles: Iterable[Profile]) -> None:
        """Record which groups of the job are waiting. With no profiles, the job is removed."""
        before = self._jobs.pop(job, None)
        if numbers := list({self._number_of(profile) for profile in profiles}):
            self._jobs[job] = position, numbers
            for number in numbers:
                positions = self.classes[number].positions
                insort(positions, position)
                self.first_positions[number] = positions[0]
        if before:  # This comes last, so that a class in which the job stays keeps its number.
            self._leave(*before)

    def _leave(self, position: int, numbers: list[int]) -> None:
        for number in numbers:
            waiting = self.classes[number]
            del waiting.positions[bisect_left(waiting.positions, position)]
            self.first_positions[number] = waiting.first_from(0)
            if not waiting.positions:
                del self.classes[number], self._numbers[waiting.profile.demand]
                self._unused.append(number)

    def _number_of(self, profile: Profile) -> int:
        if (number := self._numbers.get(profile.demand)) is None:
            number = self._numbers[profile.demand] = self._unused_number()
            self.classes[number] = WaitingClass(profile, [])
            self.sizes[:, number] = profile.size
            self.priorities[number] = profile.spec.priority
            self.is_system[number] = profile.spec.type == "system"
        return number

    def _unused_number(self) -> int:
        if not self._unused:
            used = len(self.priorities)
            extra = (0, max(8, used))
            self.sizes = np.pad(self.sizes, ((0, 0), extra))
            self.priorities = np.pad(self.priorities, extra)
            self.is_system = np.pad(self.is_system, extra)
            self.first_positions = np.pad(
                self.first_positions, extra, constant_values=LAST_POSITION
            )
            self._unused = list(range(used, len(self.priorities)))
        return self._unused.pop()
