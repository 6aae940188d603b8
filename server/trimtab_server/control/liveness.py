"""Marks nodes down when they miss their heartbeats. A stall of the server counts against none."""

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
# Nodes that went down within this time count towards the same outage.
TOGETHER_SECONDS = 60.0
NODES_PER_COMMAND = 100
# After a stall this long agents reconnect, so their reports arrive late.
LONG_STALL_SECONDS = 5.0


class Liveness:
    """Tracks each node's last heartbeat.

    Times are seconds on a clock that stands still while the event loop is stalled, because the
    server can read no heartbeats during a stall.
    """

    def __init__(
        self, state: State, writer: Writer, settings: Callable[[], ControlSettings]
    ) -> None:
        self._state = state
        self._writer = writer
        self._settings = settings
        # Oldest heartbeat first, so that a tick looks only at the nodes that have expired.
        self._heard = OrderedDict.fromkeys(state.nodes.keys() - state.down, 0.0)
        self._deferred = {key for key in state.down if state.nodes[key].replacement_deferred}
        self._not_reconnected = set(self._heard)
        self._went_down: dict[int, float] = {}
        self._next_replacement = 0.0
        self._caught_up_at = 0.0  # when the reports that a stall held back will have been read
        # These two are on the event loop's clock.
        self._tick_due: float | None = None
        self._origin = 0.0  # when this class's clock read 0; each stall moves it forward
        writer.subscribe(self._on_commit)

    def heard(self, node: int) -> None:
        self._heard[node] = self._now()
        self._heard.move_to_end(node)

    def joined(self, node: int) -> None:
        """Notes that the node's `Hello` has been stored."""
        self._not_reconnected.discard(node)

    @property
    def awaits_agents(self) -> bool:
        """Whether a node that was ready at the start has neither reconnected nor gone down."""
        return bool(self._not_reconnected)

    def is_fresh(self, node: int) -> bool:
        """Whether the node has missed no heartbeat."""
        return self._heard.get(node, -math.inf) > self._fresh_since()

    def grace_left(self) -> int:
        """Nanoseconds until every live node has had time to report, after a start or a stall."""
        now = self._now()
        return int((max(self._timeout, self._caught_up_at) - now) * SECOND)

    async def run(self) -> None:
        if self._tick_due is None:
            self._tick_due = self._origin = asyncio.get_running_loop().time()
        # Two tasks, because the clock must keep running while a check waits for a slow commit.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time())
            tasks.create_task(self._keep_checking())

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
        """Returns the time without stalls. The time by which a tick is overdue is a stall."""
        if self._tick_due is None:
            return 0.0
        now = asyncio.get_running_loop().time()
        if (stall := now - self._tick_due) > 0:
            self._tick_due = now
            self._origin += stall
            if stall > LONG_STALL_SECONDS:
                log.warning("the server stalled for %.1f s, which counts against no node", stall)
                # Do not extend a running grace period, or repeated stalls would postpone deadlines
                # for ever.
                if now - self._origin >= self._caught_up_at:
                    self._caught_up_at = now - self._origin + self._timeout
        return now - self._origin

    async def _keep_time(self) -> None:
        while True:
            self._tick_due = self._now() + self._origin + self._tick
            await asyncio.sleep(self._tick)

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(self._tick)
            now = self._now()
            down = list(self._find_down(now).items())
            with suppress(Unavailable):  # they are checked again at the next tick
                for start in range(0, len(down), NODES_PER_COMMAND):
                    batch = dict(down[start : start + NODES_PER_COMMAND])
                    await self._writer.submit(self._mark_down, batch, now)

    def _on_commit(self, change_set: ChangeSet) -> None:
        for old, new in change_set.changes:
            if isinstance(new, Node):
                if new.status == "down":
                    self._heard.pop(new.key, None)
                    self._not_reconnected.discard(new.key)
                elif new.key not in self._heard:
                    self._heard[new.key] = self._now()
                (self._deferred.add if new.replacement_deferred else self._deferred.discard)(
                    new.key
                )
            elif isinstance(old, Node):
                self._heard.pop(old.key, None)
                self._not_reconnected.discard(old.key)
                self._deferred.discard(old.key)

    def _not_heard_since(self, time: float) -> list[int]:
        """Returns the ready nodes whose last heartbeat was no later than `time`."""
        missing = takewhile(lambda key: self._heard[key] <= time, self._heard)
        return [key for key in missing if key in self._state.nodes and key not in self._state.down]

    def _find_down(self, now: float) -> dict[int, bool]:
        """Returns the nodes to mark down, each with whether its replacement is deferred."""
        if now < self._timeout:
            return {}
        down = {}
        if expired := sorted(self._not_heard_since(now - self._timeout)):
            outage = self._outage(now)
            down = {key: self._state.nodes[key].info.datacenter in outage for key in expired}
        if not self._deferred:
            self._next_replacement = now + OUTAGE_SECONDS_PER_NODE
        elif now >= self._next_replacement:
            down[min(self._deferred)] = False
            self._next_replacement = now + OUTAGE_SECONDS_PER_NODE
        return down

    def _outage(self, now: float) -> set[str]:
        """Returns the datacenters that are in an outage.

        One missed heartbeat is enough to count a node, since nodes send theirs at different times.
        """
        state = self._state
        self._went_down = {k: t for k, t in self._went_down.items() if now - t < TOGETHER_SECONDS}
        missing = self._deferred | (state.down & self._went_down.keys())
        missing.update(self._not_heard_since(self._fresh_since()))
        datacenters: dict[str, list[bool]] = {}
        for key, node in state.nodes.items():
            if (key in missing or node.status == "ready") and not node.leaving:
                datacenters.setdefault(node.info.datacenter, []).append(key in missing)
        if _is_outage([flag for flags in datacenters.values() for flag in flags]):
            return set(datacenters)
        return {datacenter for datacenter, flags in datacenters.items() if _is_outage(flags)}

    def _mark_down(self, txn: Transaction, down: dict[int, bool], checked_at: float) -> None:
        for key, replacement_deferred in down.items():
            node = txn.state.nodes.get(key)
            # The node may have sent a heartbeat, or registered again, while this command waited.
            if node and self._heard.get(key, 0.0) < checked_at and node.modify_index < txn.index:
                nodes.mark_down(txn, key, replacement_deferred=replacement_deferred)
                if node.leaving:
                    log.info("node %s has left", node.name)
                else:
                    log.warning(
                        "node %s missed its heartbeats%s",
                        node.name,
                        ", like many other nodes" * replacement_deferred,
                    )
                    self._went_down[key] = checked_at


def _is_outage(missing: list[bool]) -> bool:
    return sum(missing) >= OUTAGE_AT_LEAST and 2 * sum(missing) > len(missing)
