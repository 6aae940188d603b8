"""Which of the node's cores each task has reserved.

The server counts cores, and the agent chooses them: only it knows when a task has really exited.
"""

from collections.abc import Iterable

from trimtab_agent.core.changes import Changes
from trimtab_agent.core.driver import TaskKey


class CorePool:
    def __init__(self) -> None:
        self.changes = Changes()
        self.revision = 0  # it stays 0 on a node where no task has had cores
        self._held: dict[TaskKey, tuple[int, ...]] = {}

    def held_by(self, key: TaskKey) -> tuple[int, ...]:
        return self._held.get(key, ())

    def free(self, reservable: Iterable[int]) -> tuple[int, ...]:
        held = {core for cores in self._held.values() for core in cores}
        return tuple(core for core in reservable if core not in held)

    def hold(self, key: TaskKey, cores: tuple[int, ...]) -> None:
        """Set the cores of a task. Give none to release them."""
        self._held.pop(key, None)
        if cores:
            self._held[key] = cores
        self.revision += 1
        self.changes.notify()
