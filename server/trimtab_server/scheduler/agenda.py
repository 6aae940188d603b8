"""Which jobs and drains a set of changes may concern, and in which order to look at them."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import cast

from trimtab_server.state.draft import Change, Draft
from trimtab_server.state.record import R, Record
from trimtab_server.state.records.allocation import Allocation, Claim, Move
from trimtab_server.state.records.cluster import Settings
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.model.base import SECOND

# A job comes up again whenever others free room. Past this it waits for the next pass, so that no
# mistake of ours can keep a pass from ending.
MAX_VISITS = 50
# In a larger cluster, news of health alone is gathered for a moment before anything looks at it.
PROMPT_UP_TO_ALLOCATIONS = 1_000
DELAY_PER_ALLOCATION = 10_000
LONGEST_DELAY = 2 * SECOND


class Agenda:
    """Drains come first, then system jobs, then other jobs by priority, and then by age."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._state = draft.state
        self._heap: list[tuple[int, int, int]] = []
        self._listed: set[int] = set()
        self._visits: Counter[int] = Counter()

    def add(self, keys: Iterable[int]) -> None:
        for key in set(keys) - self._listed:
            if job := self._state.jobs.get(key):
                spec = self._state.current(job).spec
                heappush(self._heap, (1 if spec.type == "system" else 2, -spec.priority, key))
            elif key in self._state.draining:
                heappush(self._heap, (0, 0, key))
            else:
                continue
            self._listed.add(key)

    def next(self) -> int | None:
        while self._heap:
            *_, key = heappop(self._heap)
            self._listed.discard(key)
            self._visits[key] += 1
            if self._visits[key] <= MAX_VISITS:
                return key
            self._draft.due(key, self._draft.now + SECOND)
        return None

    def notice(self, changes: Iterable[Change], by: int = 0) -> None:
        """`by` made these changes, and has already drawn its own conclusions from them."""
        state, news = self._state, _News()
        for old, new in changes:
            record = new or old
            if isinstance(record, Allocation):
                if old is not None or record.job != by:
                    self._notice_allocation(*_as(Allocation, old, new), record, by, news)
            elif isinstance(record, Node):
                self._notice_node(*_as(Node, old, new), record, news)
            elif isinstance(record, Settings):
                news.now.update(state.jobs, state.draining)
            elif isinstance(record, Claim | Move):
                news.room |= new is None
                if record.job != by:
                    news.now.add(record.job)
            elif isinstance(new, JobRecord):
                if not isinstance(old, JobRecord) or old.version != new.version:
                    news.now.add(new.key)
            elif isinstance(new, Evaluation):
                if new.status == "pending" and new.job != by:
                    news.now.add(new.job)
            elif (
                isinstance(new, Deployment)
                and isinstance(old, Deployment)
                and _phase(old) != _phase(new)
            ):
                news.now.add(new.job)
                news.health = True
        self.add(
            news.now
            | (state.waiting if news.room else set())
            | (state.everywhere if news.nodes else set())
        )
        self._add_soon(news.soon | (state.waiting if news.health else set()))

    def _notice_allocation(
        self,
        old: Allocation | None,
        new: Allocation | None,
        alloc: Allocation,
        by: int,
        news: "_News",
    ) -> None:
        state = self._state
        news.room |= old is not None and old.takes_room and not (new and new.takes_room)
        if old is None or new is None:
            changed = alloc.desired == "run" or alloc.takes_room or not alloc.gone
        else:
            changed = _standing(old) != _standing(new)
            if (old.ready, old.healthy, old.status) != (new.ready, new.healthy, new.status):
                changed |= bool(state.moves.of(alloc.job))
                if old.healthy != new.healthy and alloc.job != by:
                    news.soon.add(alloc.job)
                # A group that has settled may be moved to make room.
                news.health |= new.ready and new.healthy is not None
        if changed:
            if alloc.job != by:
                news.now.add(alloc.job)
            if alloc.node in state.draining and alloc.node != by:
                news.now.add(alloc.node)

    def _notice_node(self, old: Node | None, new: Node | None, node: Node, news: "_News") -> None:
        if old is None or new is None or _offer(old) != _offer(new):
            news.room = news.nodes = True
        if old is not None and new is not None and _fate(old) != _fate(new):
            news.room = news.nodes = True
            news.now.add(node.key)
            news.now.update(
                a.job
                for a in self._state.allocs.of(node.key).values()
                if a.takes_room or not a.gone
            )

    def _add_soon(self, keys: set[int]) -> None:
        size = len(self._state.allocs)
        if size <= PROMPT_UP_TO_ALLOCATIONS:
            self.add(keys)
        else:
            for key in keys:
                self._draft.due(
                    key, self._draft.now + min(size * DELAY_PER_ALLOCATION, LONGEST_DELAY)
                )


class _News:
    def __init__(self) -> None:
        self.now: set[int] = set()
        self.soon: set[int] = set()
        self.room = False  # waiting work may fit now
        self.health = False  # waiting work may be able to move others now
        self.nodes = False  # system jobs may be due elsewhere now


def _as(kind: type[R], old: Record | None, new: Record | None) -> tuple[R | None, R | None]:
    """Both sides of a change are of one kind."""
    return cast("R | None", old), cast("R | None", new)


def _standing(alloc: Allocation) -> tuple[object, ...]:
    return alloc.desired, alloc.gone, alloc.ended, alloc.silent, alloc.keeps_room


def _offer(node: Node) -> tuple[object, ...]:
    return node.info, node.dynamic_meta, node.eligible, node.orphans


def _fate(node: Node) -> tuple[object, ...]:
    return node.status, node.spared, node.drain


def _phase(deployment: Deployment) -> tuple[object, ...]:
    return deployment.status, [rollout.promoted for rollout in deployment.groups.values()]
