"""What the core needs from whatever runs tasks."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from trimtab_agent.core.records import AllocSpec, Endpoint, HostProcess
from trimtab_shared.link.requests import ExecInput, ExecOutput
from trimtab_shared.model.allocation import BoundPort, Reservation
from trimtab_shared.model.drivers import DriverConfig
from trimtab_shared.model.network import Dns
from trimtab_shared.model.task import Task


class TaskError(Exception):
    """A task cannot be set up, started or reached. The message is for the job's author."""

    def __init__(self, message: str, *, retryable: bool = False, event: str = "Driver Failure"):
        super().__init__(message)
        self.retryable = retryable  # whether the restart policy applies; if not, the task fails
        self.event = event


class TaskKey(NamedTuple):
    """Identifies a task of an allocation. A driver holds at most one run for a key."""

    alloc: str
    task: str


@dataclass(frozen=True, slots=True)
class Run:
    """One start of a task. It stays with its driver, even once it has exited, until removed."""

    key: TaskKey
    number: int
    started_at: int
    reservation: Reservation  # kept by the driver, for an agent that has lost its own records
    running: bool = True
    endpoint: Endpoint = Endpoint()  # noqa: RUF009 (it is frozen)
    process: HostProcess | None = None  # to watch while the driver does not answer
    cores: tuple[int, ...] = ()  # as in its `Launch`


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    at: int
    signal: int = 0
    oom_killed: bool = False
    message: str = ""


def unknown_exit(at: int) -> Exit:
    message = "Its exit code is unknown: the host restarted, or its parent was killed"
    return Exit(255, at, message=message)


@dataclass(frozen=True, slots=True)
class HostMount:
    source: str
    target: str
    read_only: bool
    propagation: str
    selinux_label: str


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    """The network namespace that the tasks of a group in bridge mode share."""

    reservation: Reservation
    hostname: str
    dns: Dns
    extra_hosts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Sandbox:
    id: str  # meaningful only to the driver that made it
    pid: int  # of a process in the namespace
    address: str


@dataclass(frozen=True, slots=True)
class Launch:
    """Everything about one start of a task, with nothing left to interpolate."""

    key: TaskKey
    number: int
    spec: AllocSpec
    task: Task
    config: DriverConfig
    user: str
    env: Mapping[str, str]
    task_dir: Path
    ports: tuple[BoundPort, ...]  # the group's and its own
    mounts: tuple[HostMount, ...]
    dns: Dns
    sandbox: Sandbox | None
    cpu: int  # in MHz, with those of its reserved cores
    cores: tuple[int, ...]  # the IDs of the cores that it has reserved

    @property
    def memory_limit_mb(self) -> int:
        """Its hard limit, or 0 if it has none."""
        resources = self.task.resources
        most = resources.memory_max_mb if self.spec.assignment.oversubscribe else 0
        return 0 if most < 0 else max(resources.memory_mb, most)


class Usage(NamedTuple):
    """All but `memory_bytes` count from the start of the run."""

    cpu_seconds: float
    memory_bytes: int
    throttled_seconds: float = 0.0
    oom_kills: int = 0


class TaskSession(Protocol):
    """A command that runs beside a task."""

    async def read(self) -> ExecOutput:
        """Wait for the command's next output. The last output has the exit code."""

    async def write(self, given: ExecInput) -> None: ...


class Driver(Protocol):
    """Starts and controls tasks. Runs outlive the agent, so cancelling a call never stops one.

    `find`, `wait`, `stop` and `remove` keep trying while the runtime is out of reach: a missing
    answer is never taken for an exit. The others raise `TaskError`.
    """

    def inherited_environment(self) -> Mapping[str, str]:
        """The variables that a task gets from the host."""

    async def runs(self) -> list[Run]:
        """All the runs that the driver holds for this agent."""

    async def find(self, key: TaskKey) -> Run | None: ...

    async def prepare(self, launch: Launch, progress: Callable[[str], None]) -> None:
        """Do the slow part of a start, such as pulling an image. It is safe to cancel."""

    async def start(self, launch: Launch) -> Run:
        """Start a run and return it. If a run with this number has already started, return that."""

    async def wait(self, key: TaskKey) -> Exit:
        """Wait until the run has exited and all of its output is in its logs."""

    async def signal(self, key: TaskKey, name: str) -> None: ...

    async def stop(self, key: TaskKey, signal: str, timeout: int) -> None:
        """Send `signal`, or the driver's default, and kill what is left after `timeout`."""

    async def remove(self, key: TaskKey) -> None:
        """Remove the task's run, if there is one. A run that is still running is killed first."""

    def exec(
        self, launch: Launch, command: tuple[str, ...], tty: bool
    ) -> AbstractAsyncContextManager[TaskSession]: ...

    async def usage(self, key: TaskKey) -> Usage:
        """It is called for every task every few seconds, so it must be cheap."""


class Sandboxes(Protocol):
    async def ensure(self, spec: SandboxSpec) -> Sandbox:
        """Return the allocation's namespace, creating it if necessary. Raises `TaskError`."""

    async def remove(self, alloc: str) -> None: ...
