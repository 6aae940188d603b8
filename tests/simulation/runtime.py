"""Fakes for the Docker engine, the disk and the network of one host."""

import asyncio
from dataclasses import dataclass, field, replace
from inspect import iscoroutinefunction
from pathlib import Path

import msgspec

from tests.simulation.clock import now
from trimtab_agent.core.driver import Exit, Launch, Run
from trimtab_agent.core.records import AllocRecord
from trimtab_agent.core.runtime import MountedSecrets, ProbeResult


@dataclass(eq=False)
class Process:
    """A task's `env` says how it behaves: START and STOP in seconds, and EXIT_AFTER."""

    launch: Launch
    run: Run
    since: float = field(default_factory=now)
    exit: Exit | None = None
    stopping: bool = False
    exited: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def spec(self):
        return self.launch.spec

    @property
    def name(self):
        return self.spec.reservation.name

    @property
    def answers(self):
        return not self.stopping and now() >= self.since + self.seconds("START")

    @property
    def is_up(self):
        """Its checks pass; without checks, it has run for a second."""
        return self.answers if self.spec.group.services else now() > self.since + 0.999

    def seconds(self, key):
        return float(self.launch.env.get(key, 0))


class FakeEngine:
    """A driver, and the prober of its tasks. Its processes outlive agents."""

    def __init__(self, host):
        self._host = host
        self.processes = {}
        self.broken = set()  # jobs and releases whose new tasks exit at once here

    @property
    def live(self):
        return [process for process in self.processes.values() if process.exit is None]

    def end(self, process, code):
        if process.exit is None:
            process.exit = Exit(code, self._host.clock())
            process.run = replace(process.run, running=False)
            process.exited.set()

    def inherited_environment(self):
        return {}

    async def runs(self):
        return [process.run for process in self.processes.values()]

    async def find(self, key):
        await self._delay()
        return self.processes[key].run if key in self.processes else None

    async def prepare(self, launch, progress):
        await self._delay()

    async def start(self, launch):
        known = self.processes.get(launch.key)
        if known is None or known.run.number != launch.number:
            assert known is None or known.exit, f"{known.name} is started twice"
            run = Run(launch.key, launch.number, self._host.clock(), launch.spec.reservation)
            process = Process(launch, run)
            self._host.sim.rules.task_starts(self._host, process)
            self.processes[launch.key] = process
            later = asyncio.get_running_loop().call_later
            if {
                launch.spec.job.id,
                launch.env.get("RELEASE"),
            } & self.broken or "BROKEN" in launch.env:
                later(0.1, self.end, process, 1)
            elif "EXIT_AFTER" in launch.env:
                later(process.seconds("EXIT_AFTER"), self.end, process, 0)
        return self.processes[launch.key].run

    async def wait(self, key):
        process = self.processes[key]
        await process.exited.wait()
        await self._delay()
        return process.exit

    async def stop(self, key, signal, timeout):
        process = self.processes.get(key)
        if process and not process.exit:
            self._terminate(process)
            asyncio.get_running_loop().call_later(process.seconds("STOP"), self.end, process, 0)
            await process.exited.wait()

    async def remove(self, key):
        await self._delay()
        if process := self.processes.get(key):
            self._terminate(process)
            self.end(process, 137)
            del self.processes[key]

    async def probe(self, check, address, port):
        listening = (p for p in self.live if any(own.number == port for own in p.launch.ports))
        return ProbeResult(any(process.answers for process in listening))

    async def _delay(self):
        if seconds := self._host.sim.engine_seconds:
            await asyncio.sleep(seconds)

    def _terminate(self, process):
        if not process.exit and not process.stopping:
            self._host.sim.rules.task_is_stopped(self._host, process)
            process.stopping = True


class EngineClient:
    """One agent process's access to its host's engine.

    After the process is killed no call gets through, although its coroutines may still run before
    they are cancelled.
    """

    def __init__(self, engine):
        self._engine = engine
        self._killed = False

    def disconnect(self):
        self._killed = True

    def __getattr__(self, name):
        member = getattr(self._engine, name)
        return _cancelled if self._killed and iscoroutinefunction(member) else member


async def _cancelled(*_):
    raise asyncio.CancelledError


class FakeRecordStore:
    """One agent process's access to its host's disk. A process that was killed writes nothing."""

    def __init__(self, disk):
        self._disk = disk

    def disconnect(self):
        self._disk = {}

    def load(self):
        return [msgspec.msgpack.decode(data, type=AllocRecord) for data in self._disk.values()]

    def save(self, record):
        self._disk[record.spec.id] = msgspec.msgpack.encode(record)

    async def sync(self, alloc):
        pass

    def delete(self, alloc):
        self._disk.pop(alloc, None)


class NoFiles:
    _DIRECTORY = Path("/alloc/task")

    def task_dir(self, alloc, task):
        return self._DIRECTORY

    async def create(self, spec, note):
        pass

    def mount_secrets(self, spec, tasks):
        return MountedSecrets()

    async def remove_secrets(self, spec):
        pass

    async def provision(self, spec, task, interpolate):
        pass

    async def delete(self, alloc):
        pass
