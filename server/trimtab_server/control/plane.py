"""The control plane, assembled: what the API and the agents' links talk to."""

import asyncio
import logging
from functools import partial

from trimtab_server.control import root_keys
from trimtab_server.control import settings as settings_commands
from trimtab_server.control.capacity import CapacityAdvisor
from trimtab_server.control.collect import collect_periodically
from trimtab_server.control.counters import Counters
from trimtab_server.control.keyring import Keyring
from trimtab_server.control.liveness import Liveness
from trimtab_server.control.loops import keep_running
from trimtab_server.control.periodic import launch_periodically
from trimtab_server.control.rebalancer import Rebalancer
from trimtab_server.control.scaling.autoscaler import GroupAutoscaler
from trimtab_server.control.sessions import Sessions
from trimtab_server.control.trials import Trials
from trimtab_server.control.use.measured import MeasuredUse
from trimtab_server.control.use.recorder import UseRecorder
from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.health.jobs import HealthJudge
from trimtab_server.scheduler.schedule import SchedulerLimits
from trimtab_server.state.codec import decode_state
from trimtab_server.state.transaction import DecisionInputs, Transaction
from trimtab_server.store import Store
from trimtab_shared.model.settings import ControlSettings

log = logging.getLogger(__name__)


class ControlPlane:
    """The cluster's state, its writer and its background loops.

    `state` holds only what is durable, and may be read freely between awaits. Change it through
    `submit`.
    """

    def __init__(
        self,
        store: Store,
        settings: ControlSettings,
        encryption_key: bytes,
        world: World | None = None,
        limits: SchedulerLimits | None = None,
        previous_key: bytes | None = None,
    ) -> None:
        self.settings = settings
        self.encryption_key = encryption_key
        self.previous_key = previous_key
        self.world = world or World()
        self.state = decode_state(store.load())
        self.writer = Writer(
            self.state, store, self.world, self.inputs, limits or SchedulerLimits()
        )
        self.submit = self.writer.submit
        self.subscribe = self.writer.subscribe
        self.liveness = Liveness(self.state, self.writer, lambda: self.settings)
        self.use = MeasuredUse(self.state, self.world, lambda: self.settings)
        self._recorder = UseRecorder(
            self.use,
            self.state,
            self.writer,
            self.world,
            lambda: self.settings,
            lambda: self.rebalancer.nudge(),
        )
        self.sessions = Sessions(
            self.state,
            self.writer,
            self.liveness,
            lambda: self.settings,
            self.world.now(),
            self._recorder.receive,
        )
        # A question about one job must not wait for a search of the whole cluster.
        self.trials, self.cluster_trials = (
            Trials(name, self.state, self.writer, self.world, self.inputs)
            for name in ("job trials", "cluster trials")
        )
        self.rebalancer = Rebalancer(self.state, self.writer, self.cluster_trials, self.inputs)
        self.capacity = CapacityAdvisor(self.state, self.cluster_trials)
        self.autoscaler = GroupAutoscaler(
            self.state, self.writer, self.world, self.use, lambda: self.settings
        )
        self.health = HealthJudge(self.state)
        self.keyring = Keyring(
            self.state, self.writer, self.world, encryption_key, lambda: self.settings.keyring
        )
        self.counters = Counters()
        self.subscribe(self.counters.on_commit)
        self.ready = asyncio.Event()  # set once the file's settings are in force

    def inputs(self) -> DecisionInputs:
        now = self.world.now()
        grace_until, awaits_agents = now + self.liveness.grace_left(), self.liveness.awaits_agents
        seed, use = self.world.seed(), self.use.snapshot
        return DecisionInputs(now, seed, self.settings, grace_until, awaits_agents, use)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.writer.run())
                await self._change_encryption_key()
                await self.writer.submit_with_retry(_boot)
                self.ready.set()
                for name, loop in (
                    ("liveness", self.liveness.run),
                    ("reports", self.sessions.run),
                    ("measured use", self._recorder.run),
                    ("summaries of use", self._recorder.keep_storing),
                    ("job trials", self.trials.keep_up),
                    ("cluster trials", self.cluster_trials.keep_up),
                    ("rebalancing", self.rebalancer.run),
                    ("capacity", self.capacity.run),
                    ("scaling", self.autoscaler.run),
                    ("keyring", self.keyring.run),
                    ("garbage collection", partial(collect_periodically, self.state, self.writer)),
                    ("periodic", partial(launch_periodically, self.state, self.writer, self.world)),
                ):
                    tasks.create_task(keep_running(name, loop))
        finally:
            self.sessions.close_all()
            await self.world.aclose()

    async def _change_encryption_key(self) -> None:
        if self.previous_key is None:
            return
        command, keys = root_keys.change_encryption_key, (self.previous_key, self.encryption_key)
        if await self.writer.submit_with_retry(command, *keys):
            log.info("the stored secrets now have the new encryption key")

    async def reload(self, settings: ControlSettings) -> None:
        self.settings = settings
        self.rebalancer.nudge()
        self.keyring.nudge()
        self.autoscaler.reload()
        await self.writer.submit_with_retry(_boot)


def _boot(txn: Transaction) -> None:
    settings_commands.initialise(txn)
    settings_commands.apply_file(txn, txn.settings.scheduler)
