"""Which nodes are alive, judged on a monotonic clock and with the benefit of every doubt."""

import asyncio
import logging
from collections.abc import Callable

from trimtab_server.control import nodes
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import Unavailable
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings

log = logging.getLogger(__name__)

# An outage: at least this many nodes, and more than half of the cluster or of a datacenter.
OUTAGE_AT_LEAST = 3
OUTAGE_SECONDS_PER_NODE = 10.0
# A node that went down this recently went silent "together" with one that goes down now.
TOGETHER_SECONDS = 60.0


class Liveness:
    def __init__(
        self, state: State, writer: Writer, settings: Callable[[], ControlSettings]
    ) -> None:
        self._state = state
        self._writer = writer
        self._settings = settings
        self._heard: dict[int, float] = {}
        self._went_down: dict[int, float] = {}
        self._listening_since: float | None = None
        self._next_write_off = 0.0

    def heard(self, node: int) -> None:
        self._heard[node] = _now()

    def is_fresh(self, node: int) -> bool:
        """Whether it has missed no heartbeat."""
        return node in self._heard and _now() - self._heard[node] < 1.5 * self._interval

    def grace_left(self) -> int:
        """Until every live node must have been heard from, after a start or a stall."""
        if self._listening_since is None:
            return int(self._timeout * SECOND)
        return int((self._listening_since + self._timeout - _now()) * SECOND)

    async def run(self) -> None:
        self._listening_since = _now()
        while True:
            tick = min(1.0, self._interval / 4)
            before = _now()
            await asyncio.sleep(tick)
            self._excuse_stall(_now() - before - tick)
            if verdicts := self._judge():
                before = _now()
                try:
                    await self._writer.submit(self._pronounce, verdicts, before)
                except Unavailable:
                    continue  # judged afresh at the next tick
                finally:
                    self._excuse_stall(_now() - before)

    @property
    def _interval(self) -> float:
        return self._settings().heartbeat_interval / SECOND

    @property
    def _timeout(self) -> float:
        return self._interval + self._settings().heartbeat_grace / SECOND

    def _excuse_stall(self, seconds: float) -> None:
        """Heartbeats that we were not there to read prove nothing."""
        if seconds > (self._timeout - self._interval) / 2:
            log.warning(
                "the server stalled for %.1f s: every node gets a fresh grace period", seconds
            )
            self._listening_since = _now()

    def _judge(self) -> dict[int, bool]:
        """The nodes that are down, each with whether it is spared for now."""
        state, now = self._state, _now()
        if self.grace_left() > 0:
            return {}
        for key in self._heard.keys() - state.nodes.keys():
            del self._heard[key]
        self._went_down = {k: t for k, t in self._went_down.items() if now - t < TOGETHER_SECONDS}
        ready = state.nodes.keys() - state.down
        since = now - self._timeout
        expired = sorted(key for key in ready if self._heard.get(key, since) <= since)
        verdicts = {}
        if expired:
            outage = self._outage({key for key in ready if not self.is_fresh(key)})
            verdicts = {key: state.nodes[key].info.datacenter in outage for key in expired}
        spared = [key for key in state.down if state.nodes[key].spared]
        if not spared:
            self._next_write_off = now + OUTAGE_SECONDS_PER_NODE
        elif now >= self._next_write_off:
            verdicts[min(spared)] = False
            self._next_write_off = now + OUTAGE_SECONDS_PER_NODE
        return verdicts

    def _outage(self, quiet: set[int]) -> set[str]:
        """The datacenters in an outage. `quiet` nodes count, since heartbeats are not in step."""
        state = self._state
        silent = quiet | {k for k in state.down if state.nodes[k].spared or k in self._went_down}
        sites: dict[str, list[bool]] = {}
        for key, node in state.nodes.items():
            if (key in silent or node.status == "ready") and not node.leaving:
                sites.setdefault(node.info.datacenter, []).append(key in silent)
        if _is_outage([flag for flags in sites.values() for flag in flags]):
            return set(sites)
        return {site for site, flags in sites.items() if _is_outage(flags)}

    def _pronounce(self, draft: Draft, verdicts: dict[int, bool], judged_at: float) -> None:
        for key, spared in verdicts.items():
            node = draft.state.nodes.get(key)
            # It may have spoken, or registered again, while this command waited.
            if node and self._heard.get(key, 0) < judged_at and node.modify_index < draft.index:
                nodes.mark_down(draft, key, spared=spared)
                if node.leaving:
                    log.info("node %s has left", node.name)
                else:
                    log.warning("node %s is silent%s", node.name, ", like many others" * spared)
                    self._went_down[key] = judged_at


def _is_outage(silent: list[bool]) -> bool:
    return sum(silent) >= OUTAGE_AT_LEAST and 2 * sum(silent) > len(silent)


def _now() -> float:
    return asyncio.get_running_loop().time()
