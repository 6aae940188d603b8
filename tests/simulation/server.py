"""The server's machine: a disk that can fail, and a process that can die at any point."""

import asyncio

from msgspec.structs import replace

from tests.simulation.clock import WallClock, now
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.writer import RETRY_SECONDS
from trimtab_server.state.codec import decode_state, encode_record
from trimtab_server.state.errors import Refused
from trimtab_server.store import MemoryStore, StoreError
from trimtab_shared.link.messages import Refusal


class SimulatedServer:
    def __init__(self, sim, settings, limits):
        self.sim = sim
        self.settings = settings
        self.clock = WallClock()
        self.store = MemoryStore()
        self.plane = None
        self.limits = limits  # of its scheduler, from its next start
        self.limits_in_force = limits
        self.running = False
        self.commit_seconds = 0.002
        self.slowest_commit = 0.0  # so far
        self.seconds_per_effort = 1e-6
        self.disturbed = 0.0  # when anything last kept it from marking a node down
        self.disk_is_full = False
        self.crash_point = None  # "before" or "after" the next commit reaches the disk
        self._tasks = []
        self._links = []

    def __repr__(self):
        return "server"

    @property
    def listening(self):
        return self.running and self.plane.ready.is_set()

    def start(self):
        if not self.running:
            self.running, self.disturbed = True, now()
            self.limits_in_force = self.limits
            self.plane = ControlPlane(
                self.store, self.settings, b"k" * 32, _World(self), self.limits
            )
            self.plane.subscribe(self.sim.rules.committed)
            self.sim.rules.server_started()
            self._tasks = [self.sim.spawn(self.plane.run())]

    def kill(self):
        if self.running and self.plane.writer.is_behind:
            self.sim.rules.reached.add("a crash between slices")
        self.running, self.crash_point = False, None
        for link in self._links:
            link.down.close()
            link.up.deliver = lambda message: None
        for task in self._tasks:
            task.cancel()
        self._links, self._tasks = [], []

    def snapshot(self):
        return list(self.store.load())

    def overwrite(self, record):
        """Change a record on disk, without the running server's knowledge."""
        self.store.commit([encode_record(record)], [])

    def replace_store(self, rows):
        """Wipe it, or restore a snapshot. Either way it starts as another cluster."""
        self.kill()
        self.store = MemoryStore()
        self.store.commit(rows, [])
        self.overwrite(replace(decode_state(rows).header, id=""))
        self.sim.rules.server_was_replaced()
        self.start()

    def accept(self, link):
        sessions, backlog = self.plane.sessions, []

        async def greet(hello):
            try:
                session = await sessions.open(hello, link.down, serve=None)
            except Refused as error:
                link.down.send(Refusal(str(error)))
                link.down.close()
                return

            def receive(message):
                link.host.last_heard = now()
                sessions.receive(session, message) if message else sessions.close(session)

            link.host.last_heard = now()
            link.up.deliver = receive
            for message in backlog:
                receive(message)

        def first(hello):
            link.host.last_heard = now()
            link.up.deliver = backlog.append
            self._tasks.append(self.sim.spawn(greet(hello)))

        link.up.deliver = first
        self._links.append(link)


class _World:
    def __init__(self, server):
        self._server = server
        self.now = server.clock

    def monotonic(self):
        return round(now() * 10**9)

    def seed(self):
        return self._server.sim.random.getrandbits(64)

    async def store(self, call):
        server = self._server
        server.slowest_commit = max(server.slowest_commit, server.commit_seconds)
        await asyncio.sleep(server.commit_seconds)
        if not server.running or server.plane.world is not self:
            await asyncio.Future()  # it was killed, and the cancellation is on its way
        if server.disk_is_full:
            server.disturbed = now() + (0 if server.listening else RETRY_SECONDS)  # of its start
            if server.plane.writer.is_behind:
                server.sim.rules.reached.add("a failed commit between slices")
            raise StoreError("the disk is full")
        await self._crash_if("before")
        result = call()
        await self._crash_if("after")
        return result

    async def compute(self, call):
        await asyncio.sleep(0.05)  # the cluster moves on meanwhile
        return call()

    async def trial(self, thread, call):
        return await self.compute(call)

    async def until_idle(self, most_seconds):
        await asyncio.sleep(0)

    def block_until_idle(self, loop, most_seconds):
        """Trials run on the event loop here."""

    async def aclose(self):
        pass

    async def _crash_if(self, point):
        if self._server.crash_point == point:
            self._server.kill()
            await asyncio.Future()
