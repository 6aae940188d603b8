"""Decides when to rebalance, and runs each pass to its end.

A pass plans on a snapshot, starts its moves as their budgets allow, and plans again until nothing
is left. Only the moves in flight are stored: after a restart the rest is planned anew.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from trimtab_server.control.trials import Trials
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.rebalance.layout import LayoutCache
from trimtab_server.scheduler.rebalance.plan import PlannedMove, Proposal, propose
from trimtab_server.scheduler.rebalance.start import start_planned
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.cluster import Settings
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import ChangeSet, DecisionInputs
from trimtab_shared.model.advice import MoveInfo, RebalancePlan, RebalanceProgress
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

# Nodes that keep changing can delay a pass by at most this many `settle` periods.
LONGEST_SETTLE = 8
# A plan can be outdated before any of its moves starts. After this many such plans in a row, the
# rest is left to the next pass.
MOST_IDLE_PLANS = 3
# Only the latest pass is shown, so after an operator's pass the next automatic one waits this many
# seconds, in which the operator can read the result.
SHOWN_FOR = 5.0


@dataclass
class _Pass:
    job: int | None
    asked_for: bool
    started: int
    finished: int = 0
    moves: list[MoveInfo] = field(default_factory=list)
    waiting: dict[int, PlannedMove] = field(default_factory=dict)  # by position in `moves`
    in_flight: dict[int, int] = field(default_factory=dict)  # a move's key -> its position
    idle_plans: int = 0  # how many were made since a move last started

    def extend(self, proposal: Proposal) -> None:
        self.waiting = dict(enumerate(proposal.moves, len(self.moves)))
        self.moves += proposal.report.moves
        self.idle_plans += 1

    def mark(self, position: int, status: str) -> None:
        self.waiting.pop(position, None)
        self.moves[position] = replace(self.moves[position], status=status)

    def drop_waiting(self) -> None:
        for position in list(self.waiting):
            self.mark(position, "cancelled")


class Rebalancer:
    def __init__(
        self, state: State, writer: Writer, trials: Trials, inputs: Callable[[], DecisionInputs]
    ) -> None:
        self._state = state
        self._writer = writer
        self._trials = trials
        self._cache = LayoutCache()  # only trials touch it
        self._inputs = inputs
        self._pass: _Pass | None = None
        self._changed = asyncio.Event()
        self._lock = asyncio.Lock()  # a request must not swap the pass while moves are starting
        self._last_pass = 0.0  # times are on the event loop's clock
        # Times of the first and the last change since the last plan.
        self._changes: tuple[float, float] | None = None
        self._retry_at: float | None = None
        self._shown_until = 0.0
        self._unhealthy: set[int] = set()  # jobs that the last plan had to leave out
        self._healthy_since: set[int] = set()  # jobs whose health changed during planning
        self._planning = 0  # how many plans are being made
        self._balanced_index: int | None = None  # the index of a state with nothing to move
        self._outcomes: dict[int, str] = {}
        writer.subscribe(self._on_commit)

    def nudge(self) -> None:
        """Notes that the cluster has changed, so that a plan is made once it has been quiet."""
        self._changes = (self._changes[0] if self._changes else _now(), _now())
        self._changed.set()

    async def request(self, job: int | None, dry_run: bool) -> RebalancePlan:
        """Starts an operator's pass, or only plans it if `dry_run`.

        Returns the plan. The pass runs even where automatic ones are turned off.
        """
        if dry_run:
            return (await self._trials.run(propose, job, self._cache, in_full=True)).report
        proposal = await self._propose(job, in_full=True)
        async with self._lock:
            self._pass = self._take_over(job)
            self._pass.extend(proposal)
            if not self._pass.moves:
                self._finish(self._pass)
        self._changed.set()
        return proposal.report

    def progress(self) -> RebalanceProgress:
        last = self._pass or _Pass(None, asked_for=False, started=0)
        return RebalanceProgress(
            enabled=self._inputs().settings.rebalance.enabled,
            running=self._pass is not None and not last.finished,
            paused=self._why_paused(),
            started=last.started,
            finished=last.finished,
            moves=tuple(last.moves),
        )

    async def run(self) -> None:
        self._last_pass = _now()
        self.nudge()
        while True:
            self._changed.clear()
            try:
                async with self._lock:
                    wait = await self._step()
            except Exception:
                log.exception("a rebalance pass failed")
                wait = self._inputs().settings.rebalance.interval / SECOND
                if self._pass is not None:
                    self._finish(self._pass)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._changed.wait()

    def _take_over(self, job: int | None) -> _Pass:
        """Returns an operator's new pass, which adopts the current pass's moves in flight."""
        old, new = self._pass, _Pass(job, asked_for=True, started=self._inputs().now)
        if old is None or old.finished:
            return new
        for key, position in old.in_flight.items():
            if (move := self._state.moves.get(key)) and job in (None, move.job):
                new.in_flight[key] = len(new.moves)
                new.moves.append(old.moves[position])
        if job not in (None, old.job):
            self.nudge()  # the old pass's remaining moves are not in the new plan
        return new

    async def _step(self) -> float:
        """Advances rebalancing. Returns the seconds to wait, unless something changes sooner."""
        enabled = self._inputs().settings.rebalance.enabled
        current = self._pass if self._pass and not self._pass.finished else None
        if current is not None:
            self._note_outcomes(current)
        if self._why_paused():
            return 1.0
        if self._writer.is_behind:
            return 0.1  # unplaced allocations get free capacity first
        if current is None:
            wait = self._next_pass() - _now() if enabled else 3600.0
            if wait > 0:
                return wait
            current = _Pass(None, asked_for=False, started=self._inputs().now)
            if not await self._plan(current):
                self._last_pass = _now()
                return 0
            self._pass = current
        elif not current.asked_for and not enabled:
            current.drop_waiting()
        elif current.job is None and self._changes and self._settled_at() <= _now():
            current.drop_waiting()  # the nodes have changed since it was planned
        # A move that blocks the waiting ones may end in the same commit that tries them.
        held_back = bool(self._state.moves)
        await self._start_moves(current)
        if current.in_flight or (current.waiting and (held_back or self._state.moves)):
            return 1.0
        current.drop_waiting()  # with no move in flight, the waiting ones can never start
        goes_on = (enabled or current.asked_for) and current.idle_plans < MOST_IDLE_PLANS
        if not (goes_on and await self._plan(current)):
            self._finish(current)
        return 0

    def _next_pass(self) -> float:
        periodic = self._last_pass + self._inputs().settings.rebalance.interval / SECOND
        due = self._settled_at() if self._changes else periodic
        return max(min(due, self._retry_at or due), self._shown_until)

    def _settled_at(self) -> float:
        assert self._changes is not None
        settle = self._inputs().settings.rebalance.settle / SECOND
        return min(self._changes[1] + settle, self._changes[0] + LONGEST_SETTLE * settle)

    def _why_paused(self) -> str:
        state = self._state
        if state.scheduler.pause_eval_broker:
            return "pause_eval_broker is on"
        if any(state.nodes[key].replacement_deferred for key in state.down):
            return "many nodes are down"
        return ""

    async def _propose(self, job: int | None, *, in_full: bool = False) -> Proposal:
        """Plans moves for the current state, and notes which later changes need a new plan."""
        index = self._state.index
        if job is None:
            self._changes = self._retry_at = None
        self._planning += 1
        try:
            proposal = await self._trials.run(propose, job, self._cache, in_full=in_full)
        finally:
            self._planning -= 1
        if not proposal.unhealthy_jobs.isdisjoint(self._healthy_since):
            self.nudge()
        if not self._planning:
            self._healthy_since.clear()
        if job is None:
            self._unhealthy = proposal.unhealthy_jobs
            self._balanced_index = index if proposal.is_final and not proposal.moves else None
        if proposal.retry_at is not None:
            self._retry_at = _now() + (proposal.retry_at - self._inputs().now) / SECOND
        return proposal

    async def _plan(self, current: _Pass) -> bool:
        """Adds a new plan's moves to the pass. Returns whether there are any."""
        if self._balanced_index == self._state.index and not self._changes:
            return False
        proposal = await self._propose(current.job)
        current.extend(proposal)
        if proposal.moves:
            log.info("rebalance: moves planned: %d", len(proposal.moves))
        return bool(proposal.moves)

    async def _start_moves(self, current: _Pass) -> None:
        if not current.waiting:
            return
        started = await self._writer.submit_with_retry(start_planned, current.waiting.items())
        for position in started.dropped:
            current.mark(position, "cancelled")
        for position, key in started.moves.items():
            current.mark(position, "moving")
            current.in_flight[key] = position
            current.idle_plans = 0
        self._note_outcomes(current)

    def _note_outcomes(self, current: _Pass) -> None:
        for key in [key for key in current.in_flight if key not in self._state.moves]:
            outcome = self._outcomes.get(key, "cancelled")
            current.mark(current.in_flight.pop(key), outcome)
            if outcome != "done":
                current.drop_waiting()  # the remaining moves may depend on this one
        self._outcomes.clear()

    def _finish(self, current: _Pass) -> None:
        current.drop_waiting()
        current.finished = self._inputs().now
        self._last_pass = _now()
        if current.asked_for:
            self._shown_until = _now() + SHOWN_FOR

    def _on_commit(self, change_set: ChangeSet) -> None:
        if change_set.ended_moves:
            if self._pass and not self._pass.finished:
                self._outcomes |= {move.key: outcome for move, outcome in change_set.ended_moves}
            self._changed.set()
        for old, new in change_set.changes:
            if isinstance(new, Node):
                if not isinstance(old, Node) or _placement_inputs(old) != _placement_inputs(new):
                    self.nudge()
            elif isinstance(new, Settings):
                self.nudge()
            elif isinstance(new, Allocation) and new.ready and new.healthy is not None:
                if self._planning:
                    self._healthy_since.add(new.job)
                if new.job in self._unhealthy:
                    self._unhealthy.discard(new.job)
                    self.nudge()


def _placement_inputs(node: Node) -> tuple[object, ...]:
    return (
        node.info,
        node.meta,
        node.is_open,
        node.suspended_until,
        node.replacement_deferred,
        node.drain is None,
        node.orphans,
    )


def _now() -> float:
    return asyncio.get_running_loop().time()
