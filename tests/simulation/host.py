"""A machine, and the agent process on it."""

import asyncio
from random import Random

from msgspec.structs import replace

from tests.simulation.clock import WallClock, now
from tests.simulation.data import FakeDisks
from tests.simulation.link import SimulatedLink
from tests.simulation.runtime import EngineClient, FakeEngine, FakeRecordStore
from tests.simulation.templates import WithTemplates
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.core.supervisor import Supervisor
from trimtab_shared.link import messages
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.node import DriverInfo, HostNetwork, HostVolume, NodeInfo

MISSED_HEARTBEATS = 3


class SimulatedHost:
    def __init__(self, sim, name, cpu=4000, memory=4000, **info):
        self.sim = sim
        self.name = name
        self.info = NodeInfo(
            id=f"id-{name}",
            name=name,
            cpu=cpu,
            memory_mb=memory,
            disk_mb=100_000,
            **{
                "networks": {"default": HostNetwork("127.0.0.1")},
                "drivers": {"raw_exec": DriverInfo()},
                "host_volumes": {"pg": HostVolume("/srv/pg")},
                "fetches_disks": True,
                **info,
            },
        )
        self.secret = f"secret-{name}"
        self.clock = WallClock()
        self.engine = FakeEngine(self)
        self.disk = {}
        self.rendered = {}  # by allocation, the variables that its templates have written
        self.stamp = None
        self.stores_stamps = True  # the agent of the first release does not
        self.agent = None
        self.links = []
        self.cut_off = False
        self.echoes = False  # whether messages arrive twice
        self.lag = 0.0
        self.booted = now()
        self.last_heard = now()  # when a message of its own last reached a server
        self.disturbed = now()  # when anything last kept its heartbeats from a listening server

    def __repr__(self):
        return self.name

    @property
    def node(self):
        return self.sim.state.nodes.find(self.info.id)

    @property
    def reachable(self):
        return self.agent is not None and not self.cut_off

    def latency(self):
        return 0.001 + (self.lag and self.sim.random.uniform(0, self.lag))

    def start(self):
        if self.agent is None:
            self.disturbed = now()
            self.agent = SimulatedAgent(self)

    def kill_agent(self):
        if self.agent is not None:
            self.agent.kill()
            self.agent = None

    def lose_power(self):
        self.kill_agent()
        for process in self.engine.live:
            self.engine.end(process, 137)
        self.booted = now()

    def partition(self):
        self.cut_off = True

    def heal(self):
        if self.cut_off or self.lag:
            self.disturbed = now()
        self.cut_off, self.echoes, self.lag = False, False, 0.0
        for link in self.links:
            link.flow()
        del self.links[:-1]

    def change(self, **info):
        self.info = replace(self.info, **info)
        if self.agent is not None:
            self.agent.refingerprint()


class SimulatedAgent:
    """The real supervisor, with a minimal link client."""

    def __init__(self, host):
        self._host = host
        self._records = FakeRecordStore(host.disk)
        self._engine = EngineClient(host.engine)
        self._disks = FakeDisks(host)
        self._process = f"{host.sim.random.getrandbits(64):x}"
        self._link = None
        self.supervisor = Supervisor(
            Runtime(
                node=host.info,
                drivers={"raw_exec": self._engine},
                sandboxes=None,
                store=self._records,
                workspace=WithTemplates(host, self._disks),
                prober=self._engine,
                ask_server=None,
                now=host.clock,
                boot=str(host.booted),
                random=Random(host.sim.random.getrandbits(32)),
            )
        )
        self._task = host.sim.spawn(self._run())

    def kill(self):
        self._records.disconnect()
        self._engine.disconnect()
        self._disconnect()
        self._task.cancel()

    def refingerprint(self):
        self.supervisor.runtime.node = self._host.info
        if self._link:
            self._link.up.send(messages.Fingerprint(self._host.info))

    async def _run(self):
        host = self._host
        try:
            await self.supervisor.start()
            while True:
                if host.sim.server.listening and not host.cut_off:
                    await self._run_connection()
                await asyncio.sleep(host.sim.random.uniform(0.5, 2))
        finally:
            await self.supervisor.close()

    async def _run_connection(self):
        host, supervisor = self._host, self.supervisor
        link = self._link = SimulatedLink(host)
        host.links.append(link)
        ended = asyncio.get_running_loop().create_future()
        heard, interval, welcomed = now(), 5.0, False

        def receive(message):
            nonlocal heard, interval, welcomed
            if self._link is not link or ended.done():
                return
            heard = now()
            match message:
                case messages.Welcome():
                    interval, welcomed = message.heartbeat_interval / SECOND, True
                    supervisor.connected(message.cluster, link.up.send)
                case messages.Assign():
                    host.stamp = message.stamp
                    supervisor.assign(message)
                    self._disks.collect_released(supervisor.runners())
                case messages.Refusal() | None:
                    ended.set_result(None)

        def send_heartbeat():
            if self._link is link and not ended.done():
                if now() - heard > MISSED_HEARTBEATS * interval:
                    ended.set_result(None)
                    return
                link.up.send(messages.Heartbeat(host.sim.use.sample(host)))
                asyncio.get_running_loop().call_later(interval, send_heartbeat)

        link.down.deliver = receive
        host.sim.server.accept(link)
        link.up.send(
            messages.Hello(
                protocol=messages.PROTOCOL_VERSION,
                node=host.info,
                secret=host.secret,
                process=self._process,
                running=supervisor.running(),
                seen=host.stamp if host.stores_stamps else None,
                stamps=supervisor.stamps() if host.stores_stamps else (),
                batch_runs=supervisor.batch_runs() if host.stores_stamps else (),
            )
        )
        asyncio.get_running_loop().call_later(interval, send_heartbeat)
        await ended
        self._disconnect()
        if welcomed:
            supervisor.disconnected(int((now() - heard) * SECOND))

    def _disconnect(self):
        if self._link:
            self._link.up.close()
            self._link = None
