"""Which nodes are alive, judged on a monotonic clock and with the benefit of every doubt."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from trimtab_server.control import nodes
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Unavailable
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import ChangeSet, Transaction
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings

log = logging.getLogger(__name__)

# An outage: at least this many nodes, and more than half of the cluster or of a datacenter.
OUTAGE_AT_LEAST = 3
OUTAGE_SECONDS_PER_NODE = 10.0
# A node that went down this recently went silent "together" with one that goes down now.
TOGETHER_SECONDS = 60.0
NODES_PER_COMMAND = 100
# After a stall this long agents dial again, so what they have to report comes late.
LONG_STALL_SECONDS = 5.0


class Liveness:
    """Its times are seconds of listening: heartbeats that nobody could read prove nothing, so
    that clock stands still while the event loop is stalled."""

    def __init__(
        self, state: State, writer: Writer, settings: Callable[[], ControlSettings]
    ) -> None:
        self._state = state
        self._writer = writer
        self._settings = settings
        # The longest silent first, so that a tick looks only at the nodes that have expired.
        self._heard = OrderedDict.fromkeys(state.nodes.keys() - state.down, 0.0)
        self._spared = {key for key in state.down if state.nodes[key].replacement_deferred}
        self._went_down: dict[int, float] = {}
        self._next_write_off = 0.0
        self._caught_up_at = 0.0  # when the reports that a stall held back will have been read
        # These two are on the event loop's clock.
        self._tick_due: float | None = None
        self._origin = 0.0  # when listening began, moved on by every stall since
        writer.subscribe(self._on_commit)

    def heard(self, node: int) -> None:
        self._heard[node] = self._now()
        self._heard.move_to_end(node)

    def is_fresh(self, node: int) -> bool:
        """Whether it has missed no heartbeat."""
        return self._heard.get(node, -math.inf) > self._fresh_since()

    def grace_left(self) -> int:
        """Until every live node has had the time to report, after a start or a long stall."""
        now = self._now()
        return int((max(self._timeout, self._caught_up_at) - now) * SECOND)

    async def run(self) -> None:
        if self._tick_due is None:
            self._tick_due = self._origin = asyncio.get_running_loop().time()
        # Two tasks, because heartbeats are still read while a verdict waits for a slow commit.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time())
            tasks.create_task(self._keep_judging())

    @property
    def _interval(self) -> float:
        return self._settings().heartbeat_interval / SECOND

    @property
    def _timeout(self) -> float:
        return self._interval + self._settings().heartbeat_grace / SECOND

    @property
    def _tick(self) -> float:
        return min(1.0, self._interval / 4)

    def _fresh_since(self) -> float:
        return self._now() - 1.5 * self._interval

    def _now(self) -> float:
        """The time by which a tick is late is a stall, whoever runs first after it."""
        if self._tick_due is None:
            return 0.0
        now = asyncio.get_running_loop().time()
        if (stall := now - self._tick_due) > 0:
            self._tick_due = now
            self._origin += stall
            if stall > LONG_STALL_SECONDS:
                log.warning("the server stalled for %.1f s, which counts against no node", stall)
                # Not extended while it runs, or repeated stalls would put deadlines off for ever.
                if now - self._origin >= self._caught_up_at:
                    self._caught_up_at = now - self._origin + self._timeout
        return now - self._origin

    async def _keep_time(self) -> None:
        while True:
            self._tick_due = self._now() + self._origin + self._tick
            await asyncio.sleep(self._tick)

    async def _keep_judging(self) -> None:
        while True:
            await asyncio.sleep(self._tick)
            now = self._now()
            verdicts = list(self._judge(now).items())
            with suppress(Unavailable):  # judged afresh at the next tick
                for start in range(0, len(verdicts), NODES_PER_COMMAND):
                    batch = dict(verdicts[start : start + NODES_PER_COMMAND])
                    await self._writer.submit(self._pronounce, batch, now)

    def _on_commit(self, plan: ChangeSet) -> None:
        for old, new in plan.changes:
            if isinstance(new, Node):
                if new.status == "down":
                    self._heard.pop(new.key, None)
                elif new.key not in self._heard:
                    self._heard[new.key] = self._now()
                (self._spared.add if new.replacement_deferred else self._spared.discard)(new.key)
            elif isinstance(old, Node):
                self._heard.pop(old.key, None)
                self._spared.discard(old.key)

    def _silent_since(self, time: float) -> list[int]:
        """The ready nodes that were last heard no later than that."""
        silent = takewhile(lambda key: self._heard[key] <= time, self._heard)
        return [key for key in silent if key in self._state.nodes and key not in self._state.down]

    def _judge(self, now: float) -> dict[int, bool]:
        """The nodes that are down, each with whether it is spared for now."""
        if now < self._timeout:
            return {}
        verdicts = {}
        if expired := sorted(self._silent_since(now - self._timeout)):
            outage = self._outage(now)
            verdicts = {key: self._state.nodes[key].info.datacenter in outage for key in expired}
        if not self._spared:
            self._next_write_off = now + OUTAGE_SECONDS_PER_NODE
        elif now >= self._next_write_off:
            verdicts[min(self._spared)] = False
            self._next_write_off = now + OUTAGE_SECONDS_PER_NODE
        return verdicts

    def _outage(self, now: float) -> set[str]:
        """The datacenters in an outage. One missed heartbeat counts, since they are not in step."""
        state = self._state
        self._went_down = {k: t for k, t in self._went_down.items() if now - t < TOGETHER_SECONDS}
        silent = self._spared | (state.down & self._went_down.keys())
        silent.update(self._silent_since(self._fresh_since()))
        sites: dict[str, list[bool]] = {}
        for key, node in state.nodes.items():
            if (key in silent or node.status == "ready") and not node.leaving:
                sites.setdefault(node.info.datacenter, []).append(key in silent)
        if _is_outage([flag for flags in sites.values() for flag in flags]):
            return set(sites)
        return {site for site, flags in sites.items() if _is_outage(flags)}

    def _pronounce(self, txn: Transaction, verdicts: dict[int, bool], judged_at: float) -> None:
        for key, replacement_deferred in verdicts.items():
            node = txn.state.nodes.get(key)
            # It may have spoken, or registered again, while this command waited.
            if node and self._heard.get(key, 0.0) < judged_at and node.modify_index < txn.index:
                nodes.mark_down(txn, key, replacement_deferred=replacement_deferred)
                if node.leaving:
                    log.info("node %s has left", node.name)
                else:
                    log.warning(
                        "node %s missed its heartbeats%s",
                        node.name,
                        ", like many other nodes" * replacement_deferred,
                    )
                    self._went_down[key] = judged_at


def _is_outage(silent: list[bool]) -> bool:
    return sum(silent) >= OUTAGE_AT_LEAST and 2 * sum(silent) > len(silent)
