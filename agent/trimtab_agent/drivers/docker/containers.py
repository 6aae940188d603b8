"""Naming, finding and ending the containers of one agent, and no others."""

import asyncio
import hashlib
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import msgspec
import tenacity
from docker.errors import APIError, NotFound

from trimtab_agent.core.driver import Exit, Launch, Run, TaskError, TaskKey
from trimtab_agent.core.records import Endpoint
from trimtab_agent.drivers.docker.engine import RECONNECT_DELAY, Client, Engine, EngineError, Json
from trimtab_agent.host_processes import find_process
from trimtab_shared.model.allocation import Reservation
from trimtab_shared.model.task import LogConfig

log = logging.getLogger(__name__)

# Stored in containers, which outlive an upgrade of the agent: never change these.
NODE_LABEL = "trimtab.node"
ALLOC_LABEL = "trimtab.alloc"
TASK_LABEL = "trimtab.task"
RUN_LABEL = "trimtab.run"
PAUSE_TASK = ""  # in place of a task's name, for a group's pause container

_KILL_AGAIN_AFTER = 10  # seconds


class RunLabel(msgspec.Struct, frozen=True):
    """What an agent that has lost its records needs to take a container over.

    It is stored in the container: keep each field's encoded name.
    """

    number: int
    reservation: Reservation = msgspec.field(name="footprint")
    task_dir: str
    logs: LogConfig
    port_map: dict[str, int] = {}
    ipv6: bool = False  # services are to be given its IPv6 address
    # The ID of the container whose network it shares.
    pause_container: str = msgspec.field(default="", name="holder")
    cores: tuple[int, ...] = ()  # those that it has reserved
    shares_cores: bool = False  # it has no cpuset of its own


def container_name(key: TaskKey) -> str:
    """Return the name of a task's container, or of an allocation's pause container.

    The name differs from Nomad's TASK-ALLOC, because a Nomad agent on the same host may remove
    containers with such names.
    """
    if key.task == PAUSE_TASK:
        return f"network_{key.alloc}"
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", key.task).lstrip("_.-")
    if plain != key.task:
        plain += hashlib.sha256(key.task.encode()).hexdigest()[:8]
    return f"{plain}.{key.alloc}"


def sibling_mode(launch: Launch, mode: str) -> str:
    """Translate a mode "container:NAME" that names a container of the same allocation.

    Returns the mode to give to Docker, or "" for any other mode. A job may also use the name that
    Nomad would give the container.
    """
    alloc = launch.key.alloc
    for task in (PAUSE_TASK, *(task.name for task in launch.spec.group.tasks)):
        name = container_name(TaskKey(alloc, task))
        in_nomad = f"{task}-{alloc}" if task else f"nomad_init_{alloc}"
        if mode in (f"container:{name}", f"container:{in_nomad}"):
            return f"container:{name}"
    return ""


def key_of(labels: dict[str, str]) -> TaskKey:
    return TaskKey(labels.get(ALLOC_LABEL, ""), labels.get(TASK_LABEL, PAUSE_TASK))


@dataclass(frozen=True, slots=True)
class Container:
    """A container as the engine described it at one moment."""

    details: Json

    @property
    def id(self) -> str:
        return str(self.details["Id"])

    @property
    def started(self) -> bool:
        return _nanoseconds(self.details["State"]["StartedAt"]) > 0

    @property
    def has_exit_code(self) -> bool:
        return _nanoseconds(self.details["State"]["FinishedAt"]) > 0

    @property
    def running(self) -> bool:
        return bool(self.details["State"]["Running"])

    @property
    def volumes_filled_by(self) -> int:
        """A time after Docker has filled its volumes from the image, and before its task ran.

        They are filled just after `Created`, and some engines set `StartedAt` after the start.
        """
        created, started = self.details["Created"], self.details["State"]["StartedAt"]
        return (_nanoseconds(created) + _nanoseconds(started)) // 2

    @property
    def label(self) -> RunLabel:
        return msgspec.json.decode(self.details["Config"]["Labels"][RUN_LABEL], type=RunLabel)

    def address(self, *, ipv6: bool = False) -> str:
        if self.details["HostConfig"]["NetworkMode"].startswith("container:"):
            return ""  # Podman would give the other container's
        networks = (self.details["NetworkSettings"]["Networks"] or {}).values()
        field = "GlobalIPv6Address" if ipv6 else "IPAddress"
        return next((network[field] for network in networks if network.get(field)), "")

    def run(self) -> Run:
        label = self.label
        address = self.address(ipv6=label.ipv6)
        # The address is advertised only on a network that the operator has created. Docker's
        # default bridge cannot be reached from other hosts.
        routed = self.details["HostConfig"]["NetworkMode"] not in ("default", "bridge")
        return Run(
            key=key_of(self.details["Config"]["Labels"]),
            number=label.number,
            started_at=_nanoseconds(self.details["State"]["StartedAt"]),
            reservation=label.reservation,
            running=self.running,
            endpoint=Endpoint(address, bool(address) and (routed or label.ipv6), label.port_map),
            process=find_process(self.details["State"]["Pid"], self.id),
            cores=label.cores,
        )

    def exit(self, *, oom_killed: bool = False) -> Exit:
        """`oom_killed` is for a kill that the engine has not noticed."""
        state = self.details["State"]
        code = state["ExitCode"]
        # Docker also sets OOMKilled if only a child was killed, and the task then succeeded.
        oom_killed = (oom_killed or state["OOMKilled"]) and code != 0
        limit = self.details["HostConfig"]["Memory"] >> 20
        cause = f"it reached its memory limit of {limit} MB" if limit else "the host ran out"
        return Exit(
            code=code,
            # Docker may note the exit of a brief task before its start.
            at=max(_nanoseconds(state["FinishedAt"]), _nanoseconds(state["StartedAt"])),
            oom_killed=oom_killed,
            message=f"OOM Killed: {cause}" if oom_killed else state["Error"],
        )


def _ended(id: str) -> str:
    return f".ended-{id[:12]}"


def _nanoseconds(stamp: str) -> int:
    return max(round(datetime.fromisoformat(stamp).timestamp() * 1e6) * 1000, 0)


class Containers:
    """Operations on this agent's containers.

    The async methods retry until the engine answers. The methods that take a `Client` block.
    """

    def __init__(self, engine: Engine, node_id: str) -> None:
        self._engine = engine
        self._node_id = node_id
        self.own_label = f"{NODE_LABEL}={node_id}"

    def labels(self, key: TaskKey) -> dict[str, str]:
        return {NODE_LABEL: self._node_id, ALLOC_LABEL: key.alloc, TASK_LABEL: key.task}

    def inspect(self, client: Client, name: str) -> Container | None:
        try:
            details = client.inspect_container(name)
        except NotFound:
            return None
        ours = (details["Config"]["Labels"] or {}).get(NODE_LABEL) == self._node_id
        return Container(details) if ours else None

    def summaries(self, client: Client) -> list[Json]:
        return list(client.containers(all=True, filters={"label": self.own_label}))

    def listed(self, client: Client) -> dict[TaskKey, Json]:
        """A summary of each of this agent's containers.

        The name must match too, since an image committed from a container inherits its labels.
        """
        return {
            key: summary
            for summary in self.summaries(client)
            if f"/{container_name(key := key_of(summary['Labels']))}" in (summary["Names"] or ())
        }

    def remove_ended(self, client: Client) -> None:
        """Remove what `discard` had to rename, since Docker keeps a container's environment."""
        for summary in self.summaries(client):
            if any(name.endswith(_ended(summary["Id"])) for name in summary["Names"] or ()):
                with suppress(APIError):  # the next collection tries again
                    client.remove_container(summary["Id"], force=True, v=True)

    def launch(self, client: Client, key: TaskKey, body: Json) -> Container:
        """Create and start a container, in place of any earlier one for the key."""
        name = container_name(key)
        if earlier := self.inspect(client, name):
            client.remove_container(earlier.id, force=True, v=True)
        body = body | {"Labels": body.get("Labels", {}) | self.labels(key)}
        id = client.create_container_from_config(body, name)["Id"]
        client.start(id)
        return Container(client.inspect_container(id))

    async def find(self, name: str) -> Container | None:
        """Find a container by name or ID. Return None only if it is missing or is not ours.

        Any error other than the engine's "no such container" is retried.
        """
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(EngineError),
            wait=tenacity.wait_random_exponential(0.1, max=10),
            before_sleep=tenacity.before_sleep_log(log, logging.WARNING),
        )
        return await retrying(
            self._engine.call_with_retry, lambda client: self.inspect(client, name)
        )

    async def exited(self, id: str) -> Container | None:
        """Wait until the container has exited, and return it. Return None if it was removed."""

        def wait(client: Client) -> None:
            # The SDK's `wait` cannot be cancelled. After any answer we inspect it again.
            with client.open_stream("POST", f"/containers/{id}/wait") as response:
                response.raw.read()

        while (found := await self.find(id)) and found.running:
            try:
                await self._engine.call(wait)
            except TaskError:
                await asyncio.sleep(RECONNECT_DELAY)
        return found

    async def signal(self, id: str, name: str) -> None:
        """Send a signal. An error is logged, not raised, and ignored if the container exited."""
        try:
            await self._engine.call_with_retry(lambda client: client.kill(id, name))
        except EngineError as error:
            if error.status not in (404, 409):
                log.warning("cannot send %s to container %.12s: %s", name, id, error.reason)

    async def kill(self, id: str) -> None:
        while True:
            await self.signal(id, "SIGKILL")
            with suppress(TimeoutError):
                async with asyncio.timeout(_KILL_AGAIN_AFTER):
                    await self.exited(id)
                    return

    async def discard(self, container: Container, *, keep: bool = False) -> None:
        """Kill and remove a container, so that its name can be used again.

        With `keep`, or if it cannot be removed, it is renamed instead.
        """
        id = container.id
        if container.running:
            await self.kill(id)
        if not keep:
            try:
                await self._engine.call_with_retry(
                    lambda c: c.remove_container(id, force=True, v=True)
                )
                return
            except EngineError as error:
                if error.status == 404:
                    return
                log.warning("cannot remove container %.12s: %s", id, error.reason)
        name = container.details["Name"].lstrip("/") + _ended(id)
        with suppress(EngineError):
            await self._engine.call_with_retry(lambda client: client.rename(id, name))
