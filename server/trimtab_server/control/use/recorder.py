"""Adds the latest samples to the history, in rounds, so that a heartbeat itself costs little."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from trimtab_server.control.use.hot_nodes import HotTimer, smoothed, weight_of_sample
from trimtab_server.control.use.measured import MeasuredUse, NodeUse, TaskName, sum_of
from trimtab_server.control.use.series import DAY, RECENT, Series, Trend
from trimtab_server.control.use.summaries import Summarizer, store_summaries, stored_summary
from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.records.use import KilledTask, UseSummary
from trimtab_server.state.use import GroupUse, Used, UseSnapshot
from trimtab_shared.link.samples import NodeSample, OomKill, TaskSample
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings

log = logging.getLogger(__name__)

# Other work gets a turn after about this many samples of tasks. A request takes several passes of
# the event loop, and waits for one turn in each.
SAMPLES_PER_TURN = 200
SUMMARIES_PER_COMMAND = 100


@dataclass(slots=True)
class _Gathered:
    """One round's samples of a task, from all of its allocations."""

    samples: list[TaskSample] = field(default_factory=list)
    reserved_cpu: int = 0
    reserved_memory: int = 0


class UseRecorder:
    def __init__(
        self,
        use: MeasuredUse,
        state: State,
        writer: Writer,
        world: World,
        settings: Callable[[], ControlSettings],
        on_hot: Callable[[], None],
    ) -> None:
        self._use = use
        self._state = state
        self._writer = writer
        self._world = world
        self._settings = settings
        self._on_hot = on_hot
        self._timers: dict[int, HotTimer] = {}
        self._unstored: dict[TaskName, tuple[UseSummary, int]] = {}
        self._has_unstored = asyncio.Event()
        self._has_samples = asyncio.Event()
        self._forgotten_at = world.monotonic()

    def receive(self, node: int, sample: NodeSample) -> None:
        self._use.receive(node, sample)
        self._has_samples.set()

    async def run(self) -> None:
        await self._has_samples.wait()
        while True:
            period = min(2 * self._settings().heartbeat_interval, RECENT.step)
            # In the middle of a step, so that a timer that is early or late does not skip one.
            wait = period - (self._world.monotonic() + period // 2) % period
            await asyncio.sleep((wait if wait > period // 10 else wait + period) / SECOND)
            work = 0
            for done in self._round(period):
                if (work := work + done) >= SAMPLES_PER_TURN:
                    work = 0
                    await asyncio.sleep(0)

    async def keep_storing(self) -> None:
        """Stores the summaries that are due. Rounds go on while the store is slow or failing."""
        while await self._has_unstored.wait():
            self._has_unstored.clear()
            while self._unstored:
                count = min(len(self._unstored), SUMMARIES_PER_COMMAND)
                batch = [self._unstored.popitem()[1] for _ in range(count)]
                await self._writer.submit_with_retry(store_summaries, batch)

    def _round(self, period: int) -> Iterator[int]:
        """Yields the amount of work done, wherever it may pause. The state may change meanwhile."""
        use, time, settings = self._use, self._world.monotonic(), self._settings().rebalance
        gathered: dict[TaskName, _Gathered] = {}
        earlier, nodes, timers, hot = use.snapshot.nodes, {}, {}, set()
        weight = weight_of_sample(period, settings)
        for node in list(use.samples):
            if (sample := use.sample(node)) and (latest := use.node(node)):
                self._record_node(node, latest, time)
                allocs = self._record_tasks(node, sample, time, gathered)
                nodes[node] = average = smoothed(
                    self._state, earlier, node, latest, allocs, weight, sample.host.uptime_seconds
                )
                timers[node] = timer = self._timers.get(node) or HotTimer()
                timer.advance(max(latest.share), period, settings)
                if timer.expired and 0 < settings.hot < max(average.share):
                    hot.add(node)
                for kill in sample.oom_kills:
                    self._record_kill(node, kill)
            yield 5 + (len(sample.allocations) if sample else 0)
        self._timers, totals = timers, {}
        by_owner: dict[TaskName, list[TaskSample]] = {}
        while gathered:
            name, task = gathered.popitem()
            if name[0] in self._state.jobs:
                trend = use.task_trends.get(name) or use.task_trends.setdefault(name, Trend(time))
                used, reserved = sum_of(task.samples), Used(task.reserved_cpu, task.reserved_memory)
                trend.add(time, used, reserved)
                totals[name] = GroupUse(used, reserved, len(task.samples))
                by_owner.setdefault((use.owner_of(name[0]), *name[1:]), []).extend(task.samples)
            yield 5 + len(task.samples) // 10
        self._publish(UseSnapshot(nodes, frozenset(hot), totals))
        now = self._world.now()
        while by_owner:
            name, samples = by_owner.popitem()
            if name[0] in self._state.jobs:
                summarizer = self._summarizer(name)
                summarizer.add(now, samples, period / SECOND)
                self._store_if_due(name, summarizer)
            yield 5 + len(samples) // 2
        if time - self._forgotten_at > DAY.step:
            self._forgotten_at = time
            yield from self._forget_deleted()

    def _publish(self, snapshot: UseSnapshot) -> None:
        newly_hot = (snapshot.hot - self._use.snapshot.hot) & self._state.nodes.keys()
        self._use.snapshot = snapshot
        if newly_hot:
            names = sorted(self._state.nodes[node].name for node in newly_hot)
            log.info("nodes have become hot: %s", ", ".join(names))
            self._on_hot()

    def _record_node(self, node: int, use: NodeUse, time: int) -> None:
        fleet, trends = self._state.fleet, self._use.node_trends
        cpu, _, memory, _ = fleet.resources.load(fleet.rows[node])
        used = use.share.cpu * use.capacity.cpu, use.share.memory * use.capacity.memory
        trend = trends.get(node) or trends.setdefault(node, Trend(time))
        trend.add(time, used, (cpu, memory))

    def _record_tasks(
        self, node: int, sample: NodeSample, time: int, gathered: dict[TaskName, _Gathered]
    ) -> dict[int, tuple[float, float]]:
        """Returns the MHz and MB of each allocation, by key."""
        state, all_series, allocs = self._state, self._use.task_series, {}
        cpu_of = state.nodes[node].info.cpu_of
        for alloc_id, tasks in sample.allocations.items():
            alloc = state.allocs.find(alloc_id)
            if alloc is None or alloc.node != node or alloc.ended:
                continue
            group, cpu, memory = state.profile(alloc).group, 0.0, 0.0
            for task in tasks:
                if (spec := group.task(task.task)) is None:
                    continue
                if (series := all_series.get((alloc.key, spec.name))) is None:
                    series = all_series[alloc.key, spec.name] = Series.starting(DAY, time)
                series.add(time, task.cpu, task.memory_peak)
                if (of_group := gathered.get(name := (alloc.job, group.name, spec.name))) is None:
                    of_group = gathered[name] = _Gathered()
                of_group.samples.append(task)
                of_group.reserved_cpu += cpu_of(spec.resources)
                of_group.reserved_memory += spec.resources.memory_mb
                cpu += task.cpu
                memory += task.memory
            allocs[alloc.key] = cpu, memory
        return allocs

    def _record_kill(self, node: int, kill: OomKill) -> None:
        alloc = self._state.allocs.find(kill.alloc)
        if alloc is None or alloc.node != node:
            return
        if spec := self._state.profile(alloc).group.task(kill.task):
            limit = spec.resources.memory_mb
            if alloc.oversubscribe:
                limit = max(limit, spec.resources.memory_max_mb)
            name = self._use.owner_of(alloc.job), alloc.group, spec.name
            summarizer = self._summarizer(name)
            summarizer.add_kill(KilledTask(kill.time, alloc.id, limit))
            self._store_if_due(name, summarizer)

    def _summarizer(self, name: TaskName) -> Summarizer:
        summarizers, since = self._use.summarizers, self._state.jobs[name[0]].create_index
        if name not in summarizers or summarizers[name].since != since:
            summarizers[name] = Summarizer(stored_summary(self._state, *name), since)
        return summarizers[name]

    def _store_if_due(self, name: TaskName, summarizer: Summarizer) -> None:
        if summary := summarizer.take_if_due():
            self._unstored[name] = summary, summarizer.since
            self._has_unstored.set()

    def _forget_deleted(self) -> Iterator[int]:
        use, state = self._use, self._state
        by_node: tuple[dict[int, Any], ...] = use.samples, use.node_trends
        for kept in by_node:
            for node in kept.keys() - state.nodes.keys():
                del kept[node]
        by_task: tuple[tuple[dict[Any, Any], dict[int, Any]], ...] = (
            (use.task_series, state.allocs),
            (use.task_trends, state.jobs),
            (use.summarizers, state.jobs),
        )
        for history, records in by_task:
            for key in list(history):
                if key[0] not in records:
                    del history[key]
                yield 1
