"""The states of a task and of an allocation in this agent process.

They are not stored. A new agent process derives them from its records and from its drivers.
"""

from enum import Enum, auto
from typing import Literal


class TaskPhase(Enum):
    """A task goes from PENDING to RUNNING, and back to PENDING at each exit, until it is DEAD."""

    RESTORING = auto()  # its record says that it runs, and its driver has not been asked yet
    PENDING = auto()  # it has no run: it is waiting for its turn, being prepared or starting
    RUNNING = auto()
    EXITED = auto()  # its run was found ended, as after a reboot, and the exit is not recorded yet
    VANISHED = auto()  # its process has exited, and its driver cannot be asked for the exit code
    DEAD = auto()  # only a restart of all the allocation's tasks makes it PENDING again

    @property
    def reported(self) -> Literal["pending", "running", "dead"]:
        """The task state that is stored and sent to the server."""
        if self is TaskPhase.PENDING:
            return "pending"
        return "dead" if self is TaskPhase.DEAD else "running"

    @classmethod
    def from_reported(cls, state: str) -> "TaskPhase":
        return {"running": cls.RESTORING, "dead": cls.DEAD}.get(state, cls.PENDING)


class TaskOrder(Enum):
    """What a task has been told to do. A stop overrides a restart."""

    RUN = auto()
    RESTART = auto()
    RESTART_AS_FAILURE = auto()  # it counts against the restart policy
    STOP = auto()


class AllocPhase(Enum):
    """An allocation only moves down this list, and may skip phases.

    The supervisor makes two of the moves: `admit` from WAITING, and `allow_stop` from
    STOP_REQUESTED.
    """

    CHECKING = auto()  # no task is recorded as running; the drivers are being asked to confirm it
    RESTORING = auto()  # some task is recorded as running; its driver is being asked for it
    WAITING = auto()  # it waits for the supervisor to admit it
    CANCELLING = auto()  # like STOPPING, for an allocation that was not admitted
    STARTING = auto()
    UP = auto()  # its tasks have all been up, with passing checks, at least once
    STOP_REQUESTED = auto()  # its services are deregistered, and it waits for its turn to stop
    SHUTDOWN_DELAY = auto()
    STOPPING = auto()  # its tasks are stopped, and then its poststop tasks run
    ENDED = auto()

    @property
    def admitted(self) -> bool:
        """Whether the allocation counts as using its CPU, memory and ports."""
        return self not in _NOT_ADMITTED


_NOT_ADMITTED = (AllocPhase.CHECKING, AllocPhase.WAITING, AllocPhase.CANCELLING, AllocPhase.ENDED)
