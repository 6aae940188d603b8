"""What the server asks of an allocation, and what its agent reports about it."""

from typing import Literal

import msgspec

ClientStatus = Literal["pending", "running", "complete", "failed", "lost", "unknown"]
_QUOTED_OUTPUT = 120


class BoundPort(msgspec.Struct, frozen=True, array_like=True, gc=False):
    label: str
    address: str
    number: int
    to: int = 0
    task: str = ""  # set for a port of the old `resources.network`, which belongs to one task


class HealthRule(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How to decide whether an allocation is healthy. The agent decides once per `epoch`."""

    epoch: int
    source: str  # "checks" or "task_states"
    min_healthy_time: int
    healthy_deadline: int


class TaskEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    type: str  # Nomad's names: "Received", "Started", "Terminated", "Restarting", ...
    time: int
    message: str = ""
    details: dict[str, str] = {}  # Nomad's keys: "exit_code", "signal", "oom_killed", ...
    fails_task: bool = False


class FailingCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    service: str
    since: int
    status_code: int = 0  # of an HTTP reply
    output: str = ""

    def describe(self) -> str:
        """One line, with the beginning of the output."""
        check = f'check "{self.name}"' if self.name else "the check"
        status = f" with status {self.status_code}" if self.status_code else ""
        output = " ".join(self.output.split())
        quoted = f"{output[:_QUOTED_OUTPUT]}..." if len(output) > _QUOTED_OUTPUT else output
        return f'{check} of service "{self.service}" fails{status}{quoted and ": "}{quoted}'


class TaskState(msgspec.Struct, frozen=True, omit_defaults=True):
    state: Literal["pending", "running", "dead"] = "pending"
    failed: bool = False
    restarts: int = 0
    started_at: int = 0
    finished_at: int = 0
    last_restart: int = 0
    events: tuple[TaskEvent, ...] = ()  # the last ten
    failing_checks: tuple[FailingCheck, ...] = ()  # only in a report
    cores: tuple[int, ...] = ()  # the IDs of the cores that it has reserved


class ServiceInstance(msgspec.Struct, frozen=True, array_like=True):
    name: str
    address: str
    port: int
    tags: tuple[str, ...] = ()
    task: str = ""  # empty for a group's service
    port_label: str = ""
    meta: dict[str, str] = {}
    # A canary's tags and meta for after its promotion, so that the server need not wait for them.
    promoted: tuple[tuple[str, ...], dict[str, str]] | None = None

    def after_promotion(self) -> "ServiceInstance":
        if self.promoted is None:
            return self
        tags, meta = self.promoted
        return msgspec.structs.replace(self, tags=tags, meta=meta, promoted=None)


class ServiceRead(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A service that a task's templates read."""

    name: str
    restarts: bool = False  # whether a change restarts the task
    # the `Input.handover` that the task's files show, and that the task has been told of
    handover: int = 0


RestartState = Literal["", "wanted", "restarting", "failed"]


class RestartStatus(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The status of a restart for a changed template or secret, within the group's budget."""

    # "restarting" lasts until the allocation is healthy again, and becomes "failed" if it is not
    # healthy by the deadline.
    state: RestartState = ""
    grant: int = 0  # the latest `Assignment.restart_grant`
    # while it is restarting, the services that it had before
    services: tuple[ServiceInstance, ...] = ()


class AllocReport(msgspec.Struct, frozen=True, array_like=True):
    """The whole status of an allocation: a later report replaces an earlier one."""

    id: str
    # "complete" and "failed" are final, and promise that every task has exited.
    status: Literal["pending", "running", "complete", "failed"]
    description: str = ""
    # True if, right now, every task that should be running is, and every check passes.
    ready: bool = False
    healthy: bool | None = None
    health_epoch: int = 0
    # Only the services that should get traffic: their task runs and their checks pass.
    services: tuple[ServiceInstance, ...] = ()
    # MessagePack of dict[str, TaskState]. The server stores it unread.
    tasks: bytes = b""
    # True until the disk that the allocation inherits has arrived.
    lacks_disk: bool = False
    # Its tasks have written under alloc/data, or into a volume that their image declares.
    wrote_data: bool = False
    restart: RestartStatus | None = None
    reads: tuple[ServiceRead, ...] = ()


class Reservation(msgspec.Struct, frozen=True, array_like=True):
    """The resources of a running allocation, for a server that has no record of it."""

    id: str
    cluster: str  # the ID of the cluster that last assigned it
    name: str
    cpu: int
    memory_mb: int
    disk_mb: int
    ports: tuple[BoundPort, ...] = ()
    cores: int = 0
    namespace: str = ""  # empty from an older agent


def decode_tasks(tasks: bytes) -> dict[str, TaskState]:
    return msgspec.msgpack.decode(tasks, type=dict[str, TaskState]) if tasks else {}
