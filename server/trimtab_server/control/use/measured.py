"""The latest use and the history of allocations, tasks, groups and nodes.

CPU is in MHz and memory in MB. Use that was never measured, or whose sample is stale, is None in a
latest value and NaN in a history. It is never zero.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from trimtab_server.control.use.series import DAY, RECENT, Resolution, Series, Trend, total
from trimtab_server.control.use.summaries import Summarizer, stored_summary
from trimtab_server.control.world import World
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.use import UseSummary
from trimtab_server.state.resources import Floats
from trimtab_server.state.use import GroupUse, Used, UseSnapshot
from trimtab_shared.link.samples import NodeSample, TaskSample
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings

# A sample is stale after this many heartbeat intervals, and never sooner than `SHORTEST_FRESH`.
STALE_AFTER_HEARTBEATS = 3
SHORTEST_FRESH = 5 * SECOND

TaskName = tuple[int, str, str]  # a job's key, a group and a task


class NodeUse(NamedTuple):
    tasks: Used  # the sum over its tasks
    # From 0 to 1 or more: the greater of `tasks` over its capacity, and the host's own used share.
    share: Used
    capacity: Used  # what it offers to allocations


class UseHistory(NamedTuple):
    """Rows of mean CPU and peak memory, oldest first. The last step is still in progress."""

    start: int  # when the first step began
    step: int
    used: Floats
    reserved: Floats


class MeasuredUse:
    """Takes agents' samples, and answers from memory. A `UseRecorder` writes the history."""

    def __init__(self, state: State, world: World, settings: Callable[[], ControlSettings]) -> None:
        self._state = state
        self._world = world
        self._settings = settings
        self.samples: dict[int, tuple[NodeSample, int]] = {}  # by node, with the time of arrival
        self.task_series: dict[tuple[int, str], Series] = {}  # by allocation key and task
        self.task_trends: dict[TaskName, Trend] = {}
        self.node_trends: dict[int, Trend] = {}
        self.summarizers: dict[TaskName, Summarizer] = {}
        self.snapshot = UseSnapshot()  # as of the last round

    def receive(self, node: int, sample: NodeSample) -> None:
        self.samples[node] = sample, self._world.monotonic()

    # The latest use.

    def sample(self, node: int) -> NodeSample | None:
        """Returns all that a node last sent, the host's pressure included."""
        if (latest := self.samples.get(node)) is None or node not in self._state.nodes:
            return None
        fresh = max(STALE_AFTER_HEARTBEATS * self._settings().heartbeat_interval, SHORTEST_FRESH)
        return latest[0] if self._world.monotonic() - latest[1] <= fresh else None

    def sampled_at(self, node: int) -> int:
        """When the node's latest sample arrived. It must have sent one."""
        return self._world.now() - (self._world.monotonic() - self.samples[node][1])

    def tasks(self, alloc: Allocation) -> tuple[TaskSample, ...]:
        """Returns a sample for each of the allocation's tasks that runs and is measured."""
        sample = None if alloc.ended else self.sample(alloc.node)
        return sample.allocations.get(alloc.id, ()) if sample else ()

    def allocation(self, alloc: Allocation, task: str = "") -> Used | None:
        """Returns the use of one task, or of all of them."""
        samples = [each for each in self.tasks(alloc) if task in ("", each.task)]
        return sum_of(samples) if samples else None

    def group(self, job: int, group: str, task: str = "") -> GroupUse | None:
        """Returns the use of a group, or of one task in it. It reads each of its allocations."""
        return self.of_allocations(self._state.allocs_of_group(job, group).values(), task)

    def of_allocations(self, allocs: Iterable[Allocation], task: str = "") -> GroupUse | None:
        cpu = memory = 0.0
        reserved_cpu = reserved_memory = measured = unknown = 0
        for alloc in allocs:
            found = False
            for sample in self.tasks(alloc):
                spec = self._state.profile(alloc).group.task(sample.task)
                if spec and task in ("", sample.task):
                    found = True
                    cpu, memory = cpu + sample.cpu, memory + sample.memory
                    reserved_cpu += self._state.nodes[alloc.node].info.cpu_of(spec.resources)
                    reserved_memory += spec.resources.memory_mb
            measured += found
            unknown += not found and alloc.wanted and not alloc.next
        if not measured:
            return None
        return GroupUse(Used(cpu, memory), Used(reserved_cpu, reserved_memory), measured, unknown)

    def node(self, node: int) -> NodeUse | None:
        if (sample := self.sample(node)) is None:
            return None
        fleet, host = self._state.fleet, sample.host
        _, cpu_total, _, memory_total = fleet.resources.load(fleet.rows[node])
        tasks = sum_of([each for samples in sample.allocations.values() for each in samples])
        host_cpu = sum(host.cpu_percent) / (100 * len(host.cpu_percent) or 1)
        host_memory = 1 - host.memory_available / host.memory_total if host.memory_total else 0
        share = Used(
            max(tasks.cpu / cpu_total, host_cpu), max(tasks.memory / memory_total, host_memory)
        )
        return NodeUse(tasks, share, Used(cpu_total, memory_total))

    # History. `DAY` has a day in steps of 5 minutes, and `RECENT` 15 minutes in steps of 10 s.

    def allocation_history(self, alloc: Allocation, task: str = "") -> UseHistory:
        """Returns a `DAY` of one task, or of all of them. It goes with the allocation's record."""
        profile = self._state.profile(alloc)
        specs = [each for each in profile.group.tasks if task in ("", each.name)]
        series = (self.task_series.get((alloc.key, each.name)) for each in specs)
        history = self._history(filter(None, series), (), DAY)
        info, resources = self._state.nodes[alloc.node].info, [each.resources for each in specs]
        history.reserved[:] = sum(map(info.cpu_of, resources)), sum(r.memory_mb for r in resources)
        return history

    def group_history(
        self, job: int, group: str, task: str = "", resolution: Resolution = DAY
    ) -> UseHistory:
        """Returns the sum over the allocations that were measured at each time."""
        names = [task] if task else dict.fromkeys(self._task_names(job, group))
        trends = (self.task_trends.get((job, group, name)) for name in names)
        return self._of_trends([each for each in trends if each], resolution)

    def node_history(self, node: int, resolution: Resolution = DAY) -> UseHistory:
        """Returns `NodeUse.share` times the node's capacity, beside its reservations."""
        trend = self.node_trends.get(node)
        return self._of_trends([trend] if trend else [], resolution)

    def summary(self, job: int, group: str, task: str) -> UseSummary:
        """Returns a task's last days and OOM kills. No other history survives a restart."""
        owner = self.owner_of(job)
        summarizer = self.summarizers.get((owner, group, task))
        if summarizer and summarizer.since == self._state.jobs[owner].create_index:
            return summarizer.summary()
        return stored_summary(self._state, owner, group, task)

    def owner_of(self, job: int) -> int:
        """Returns the job whose summaries cover this one: its parent, or itself."""
        parent = self._state.jobs[job].parent
        return parent if parent in self._state.jobs else job

    def _task_names(self, job: int, group: str) -> Iterator[str]:
        for version in self._state.versions.of(job).values():
            if spec := version.spec.group(group):
                yield from (task.name for task in spec.tasks)

    def _of_trends(self, trends: list[Trend], resolution: Resolution) -> UseHistory:
        which = (DAY, RECENT).index(resolution)
        used, reserved = [t.used[which] for t in trends], [t.reserved[which] for t in trends]
        return self._history(used, reserved, resolution)

    def _history(
        self, used: Iterable[Series], reserved: Iterable[Series], resolution: Resolution
    ) -> UseHistory:
        time, (step, points) = self._world.monotonic(), resolution
        start = self._world.now() - time % step - (points - 1) * step
        rows = total(used, resolution, time), total(reserved, resolution, time)
        return UseHistory(start, step, *rows)


def sum_of(samples: Iterable[TaskSample]) -> Used:
    cpu = memory = 0.0
    for sample in samples:
        cpu += sample.cpu
        memory += sample.memory
    return Used(cpu, memory)
