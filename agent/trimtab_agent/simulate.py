"""Simulated nodes, thousands to a process. They use the real link protocol but run no tasks."""

import asyncio
import itertools
import random
import secrets
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address

import aiohttp
import msgspec

from trimtab_agent.replayed_use import ReplayedUse, Shares
from trimtab_shared import __version__
from trimtab_shared.link import messages
from trimtab_shared.link.messages import (
    Assign,
    Assignment,
    Heartbeat,
    StatusReport,
    ToAgent,
    ToServer,
)
from trimtab_shared.model.allocation import AllocReport, ServiceInstance, TaskEvent, TaskState
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.drivers import DRIVERS
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.node import DriverInfo, HostNetwork, NodeInfo

CORE_MHZ = 2_000
DISK_MB = 1_000_000
# Loopback addresses, so that a proxy that reads the service catalog sends no traffic to real hosts.
FIRST_ADDRESS = IPv4Address("127.100.0.1")
DIALS_AT_ONCE = 100
# Like a real agent's timeouts, these let a node reach a new leader within its grace period.
DIAL_SECONDS = 5
LONGEST_BACKOFF_SECONDS = 2.0
UNANSWERED_HEARTBEATS = 1


@dataclass(frozen=True, kw_only=True)
class SimulatedFleet:
    """The nodes to simulate. Sizes, datacenters and meta values are assigned round-robin."""

    servers: Sequence[str]  # host:port
    nodes: int
    shapes: Sequence[tuple[int, int]]  # MHz and MB
    datacenters: int = 1
    meta: Mapping[str, Sequence[str]] = field(default_factory=dict)
    passive: bool = False
    region: str = "global"
    join_token: str = ""
    use: ReplayedUse | None = None  # without it, the nodes' use is unknown


class Simulation:
    """Runs a simulated fleet. Node IDs are random, so several can join the same cluster."""

    def __init__(self, fleet: SimulatedFleet) -> None:
        self.fleet = fleet
        self.connected = 0
        self.problem = ""  # why a node last failed to connect
        self.began = time.monotonic()
        self.process = secrets.token_hex(16)
        self.dialling = asyncio.Semaphore(DIALS_AT_ONCE)
        self._nodes = [_Node(self, self._node_info(number)) for number in range(fleet.nodes)]

    @property
    def running(self) -> int:
        return sum(len(node.work) for node in self._nodes)

    def end_batch_run(self) -> None:
        """Complete the batch allocation that has run longest, if there is one."""
        runs = [(node, work) for node in self._nodes for work in node.work.values() if work.batch]
        if runs:
            node, work = min(runs, key=lambda run: run[1].started)
            node.complete(work)

    async def run(self) -> None:
        """Keep every node connected until cancelled."""
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as tasks:
            for node in self._nodes:
                tasks.create_task(node.run(http))

    def _node_info(self, number: int) -> NodeInfo:
        fleet = self.fleet
        name, address = f"sim-{self.process[:4]}-{number}", str(FIRST_ADDRESS + number)
        cpu, memory_mb = fleet.shapes[number % len(fleet.shapes)]
        cores = max(1, cpu // CORE_MHZ)
        return NodeInfo(
            id=str(uuid.uuid4()),
            name=name,
            datacenter=f"dc{number % fleet.datacenters + 1}",
            attributes={
                "cpu.arch": "amd64",
                "cpu.numcores": str(cores),
                "cpu.totalcompute": str(cpu),
                "driver.docker": "1",
                "driver.exec": "1",
                "driver.java": "1",
                "driver.raw_exec": "1",
                "kernel.name": "linux",
                "memory.totalbytes": str(memory_mb << 20),
                "trimtab.credentials": "true",
                "trimtab.version": __version__,
                "unique.hostname": name,
                "unique.network.ip-address": address,
            },
            meta={key: values[number % len(values)] for key, values in fleet.meta.items()},
            zone="",
            fetches_disks=True,
            drivers=dict.fromkeys(DRIVERS, DriverInfo(description="Simulated")),
            cpu=cpu,
            cores=cores,
            reservable_cores=tuple(range(cores)),
            memory_mb=memory_mb,
            disk_mb=DISK_MB,
            networks={"default": HostNetwork(address, "lo")},
        )


@dataclass(slots=True)
class _SimulatedAlloc:
    assignment: Assignment
    group: Group
    started: int
    batch: bool
    healthy_epoch: int | None = None
    use: Shares = field(default_factory=list)


class _Node:
    def __init__(self, simulation: Simulation, info: NodeInfo) -> None:
        self.work: dict[str, _SimulatedAlloc] = {}
        self._simulation = simulation
        self._info = info
        self._secret = secrets.token_hex(16)
        self._outbox: list[ToServer] = []
        self._reports: dict[str, AllocReport] = {}
        self._completed: dict[str, AllocReport] = {}  # until the server acknowledges them
        self._has_output = asyncio.Event()
        self._unanswered = 0

    async def run(self, http: aiohttp.ClientSession) -> None:
        simulation, backoff = self._simulation, 0.25
        for server in itertools.cycle(simulation.fleet.servers):
            try:
                async with simulation.dialling, asyncio.timeout(DIAL_SECONDS):
                    socket, welcome = await self._connect(http, server)
                backoff = 0.25
                await self._serve(socket, welcome.heartbeat_interval / SECOND)
            except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
                simulation.problem = f"{server}: {str(error) or 'no answer'}"
            await asyncio.sleep(random.uniform(backoff / 2, backoff))
            backoff = min(backoff * 2, LONGEST_BACKOFF_SECONDS)

    def complete(self, work: _SimulatedAlloc) -> None:
        del self.work[work.assignment.id]
        report = _completed(work, TaskEvent("Terminated", time.time_ns(), "Simulated"))
        self._reports[report.id] = self._completed[report.id] = report
        self._has_output.set()

    async def _connect(
        self, http: aiohttp.ClientSession, server: str
    ) -> tuple[aiohttp.ClientWebSocketResponse, messages.Welcome]:
        fleet = self._simulation.fleet
        hello = messages.Hello(
            protocol=messages.PROTOCOL_VERSION,
            node=self._info,
            secret=self._secret,
            process=self._simulation.process,
            region=fleet.region,
            join_token=fleet.join_token,
        )
        socket = await http.ws_connect(
            f"http://{server}{messages.PATH}",
            max_msg_size=messages.MAX_MESSAGE_BYTES,
            timeout=aiohttp.ClientWSTimeout(ws_close=1),
        )
        try:
            await socket.send_bytes(messages.encode(hello))
            answer = _decode(await socket.receive())
            if not isinstance(answer, messages.Welcome):
                reason = answer.reason if isinstance(answer, messages.Refusal) else "no welcome"
                raise ConnectionError(reason)
        except BaseException:
            await socket.close()
            raise
        return socket, answer

    async def _serve(self, socket: aiohttp.ClientWebSocketResponse, interval: float) -> None:
        self._outbox.clear()
        self._unanswered = 0
        writer = asyncio.create_task(self._write(socket, interval))
        self._simulation.connected += 1
        try:
            while True:
                message = _decode(await socket.receive())
                self._unanswered = 0
                if isinstance(message, Assign) and not self._simulation.fleet.passive:
                    self._apply(message)
                elif isinstance(message, messages.Open):
                    refusal = f"{self._info.name} is simulated, and runs nothing"
                    self._send(messages.Close(message.stream, 501, refusal))
        finally:
            self._simulation.connected -= 1
            writer.cancel()
            await socket.close()

    async def _write(self, socket: aiohttp.ClientWebSocketResponse, interval: float) -> None:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            self._unanswered += 1
            self._send(self._heartbeat())
            timer = loop.call_later(interval, beat)

        timer = loop.call_later(random.uniform(0, interval), beat)
        try:
            while self._unanswered <= UNANSWERED_HEARTBEATS:
                await self._has_output.wait()
                self._has_output.clear()
                outbox, self._outbox = self._outbox, []
                if self._reports:
                    outbox.append(StatusReport(tuple(self._reports.values())))
                    self._reports = {}
                for message in outbox:
                    await socket.send_bytes(messages.encode(message))
        except ConnectionError:
            pass
        finally:
            timer.cancel()
        await socket.close()  # this also ends the read loop

    def _heartbeat(self) -> Heartbeat:
        if (use := self._simulation.fleet.use) is None:
            return Heartbeat()
        allocs = ((alloc, work.group, work.use) for alloc, work in self.work.items())
        return Heartbeat(use.sample(self._info, allocs, time.monotonic() - self._simulation.began))

    def _send(self, message: ToServer) -> None:
        self._outbox.append(message)
        self._has_output.set()

    def _apply(self, assign: Assign) -> None:
        if assign.complete:
            listed = {assignment.id for assignment in assign.allocations}
            self.work = {key: work for key, work in self.work.items() if key in listed}
        for alloc_id in assign.removed:
            self.work.pop(alloc_id, None)
            self._completed.pop(alloc_id, None)
        jobs = {key: _job(bytes(job.spec)) for key, job in assign.jobs.items()}
        now = time.time_ns()
        for assignment in assign.allocations:
            before = self.work.pop(assignment.id, None)
            job = jobs[assignment.job]
            group = job.group(assignment.group)
            if assignment.ended or group is None:
                self._completed.pop(assignment.id, None)
                continue
            if report := self._completed.get(assignment.id):
                self._reports[report.id] = report
                self._has_output.set()
                continue
            work = _SimulatedAlloc(assignment, group, now, batch=job.type == "batch")
            if use := self._simulation.fleet.use:
                work.use = use.series_for(job.id, group.name, assignment.index)
            if before is not None:
                work.started, work.healthy_epoch = before.started, before.healthy_epoch
            if assignment.run:
                self.work[assignment.id] = work
                self._await_health(work, before)
            self._report(work)

    def _await_health(self, work: _SimulatedAlloc, before: _SimulatedAlloc | None) -> None:
        rule = work.assignment.health
        if rule is None or (before is not None and before.assignment.health == rule):
            return
        asyncio.get_running_loop().call_later(
            rule.min_healthy_time / SECOND, self._turn_healthy, work.assignment.id, rule.epoch
        )

    def _turn_healthy(self, alloc_id: str, epoch: int) -> None:
        work = self.work.get(alloc_id)
        if work and work.assignment.health and work.assignment.health.epoch == epoch:
            work.healthy_epoch = epoch
            self._report(work)

    def _report(self, work: _SimulatedAlloc) -> None:
        report = _running(work, self._info) if work.assignment.run else _stopped(work)
        self._reports[report.id] = report
        self._has_output.set()


def _decode(frame: aiohttp.WSMessage) -> ToAgent:
    if frame.type is not aiohttp.WSMsgType.BINARY:
        raise ConnectionError("the link was closed")
    return messages.to_agent.decode(frame.data)


_job: Callable[[bytes], Job] = lru_cache(maxsize=4096)(msgspec.msgpack.Decoder(Job).decode)


def _running(work: _SimulatedAlloc, node: NodeInfo) -> AllocReport:
    started = TaskEvent("Started", work.started, "Simulated")
    state = TaskState("running", started_at=work.started, events=(started,))
    return AllocReport(
        work.assignment.id,
        "running",
        "Tasks are running",
        ready=True,
        healthy=None if work.healthy_epoch is None else True,
        health_epoch=work.healthy_epoch or 0,
        services=tuple(_services(work, node)),
        tasks=messages.encode({task.name: state for task in work.group.tasks}),
    )


def _stopped(work: _SimulatedAlloc) -> AllocReport:
    return _completed(work, TaskEvent("Killed", time.time_ns(), "Simulated"))


def _completed(work: _SimulatedAlloc, last: TaskEvent) -> AllocReport:
    state = TaskState("dead", started_at=work.started, finished_at=last.time, events=(last,))
    tasks = messages.encode({task.name: state for task in work.group.tasks})
    return AllocReport(work.assignment.id, "complete", "All tasks have completed", tasks=tasks)


def _services(work: _SimulatedAlloc, node: NodeInfo) -> Iterator[ServiceInstance]:
    group, canary = work.group, work.assignment.canary
    for task, services in [("", group.services), *((t.name, t.services) for t in group.tasks)]:
        for service in services:
            label = service.port_label
            numbers = (port.number for port in work.assignment.ports if port.label == label)
            yield ServiceInstance(
                name=service.name,
                address=node.networks["default"].address,
                port=next(numbers, int(label) if label.isdecimal() else 0),
                tags=(canary and service.canary_tags) or service.tags,
                task=task,
                port_label=label,
                meta=(canary and service.canary_meta) or service.meta,
            )
