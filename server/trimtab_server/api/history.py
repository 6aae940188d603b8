"""The latest commits, kept for the event stream. Nothing is rendered until someone reads it."""

from collections import ChainMap, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import msgspec

from trimtab_server.api.turns import Turns, Waiter
from trimtab_server.api.views.event import Event, event_of, service_event
from trimtab_server.state.catalogue import CatalogueChange, catalogue_changes
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import Deployment, JobRecord, JobVersion
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change, ChangeSet

COMMITS_KEPT = 512
# This does not count the oldest commit's changes, so that a large commit is not lost at once.
CHANGES_KEPT = 10_000
CHANGES_IN_A_PART = 25
PARTS_KEPT = 64


class Commit(NamedTuple):
    number: int  # the state's index after it
    changes: list[Change]
    services: list[CatalogueChange]
    deleted: list[int]

    @property
    def parts(self) -> int:
        return -(-(len(self.changes) + len(self.services)) // CHANGES_IN_A_PART)


class Part:
    """The events of a few changes. Each is encoded once, and only if some subscriber wants it."""

    def __init__(self, index: int, events: list[Event]) -> None:
        self._index = index
        self._events = events
        self._encoded: dict[int, bytes] = {}  # by position
        self._chosen: dict[Hashable, list[bytes]] = {}

    def encoded(self, key: Hashable, wants: Callable[[Event], bool]) -> bytes:
        """Returns the wanted events, joined by commas. Equal keys must want the same events."""
        if (chosen := self._chosen.get(key)) is None:
            wanted = (position for position, event in enumerate(self._events) if wants(event))
            chosen = self._chosen[key] = list(map(self._encode, wanted))
        return b",".join(chosen)

    def _encode(self, position: int) -> bytes:
        if position not in self._encoded:
            self._encoded[position] = msgspec.json.encode(self._events[position].json(self._index))
        return self._encoded[position]


class History:
    """The latest commits. It also serves as their `Records`, including deleted ones."""

    def __init__(self, state: State, turns: Turns) -> None:
        self._state = state
        self._commits: deque[Commit] = deque()
        self._changes = 0
        self._deleted: dict[int, Any] = {}
        self._turns = turns
        self._parts: dict[tuple[int, int], Part] = {}  # the most recently built parts
        self.subscribers: set[Waiter] = set()  # set by a commit, and when the server stops
        self.latest = state.index
        self.forgotten = state.index  # no commit up to this index is kept
        self.closed = False
        # The lines that a subscriber last caught up with, for the next one that is as far behind
        # and wants the same: the indexes before and after them, and the subscription's key.
        self.last_span: tuple[int, int, Hashable] | None = None
        self.last_lines = b""
        self.jobs: Mapping[int, JobRecord] = ChainMap(state.jobs, self._deleted)
        self.versions: Mapping[int, JobVersion] = ChainMap(state.versions, self._deleted)
        self.deployments: Mapping[int, Deployment] = ChainMap(state.deployments, self._deleted)
        self.nodes: Mapping[int, Node] = ChainMap(state.nodes, self._deleted)

    def after(self, index: int) -> Commit | None:
        """Returns the first commit after `index`.

        It searches from the end, where most readers are.
        """
        found = None
        for commit in reversed(self._commits):
            if commit.number <= index:
                break
            found = commit
        return found

    def part(self, commit: Commit, number: int) -> Part:
        if (part := self._parts.get((commit.number, number))) is None:
            start, count = number * CHANGES_IN_A_PART, len(commit.changes)
            end = start + CHANGES_IN_A_PART
            events = [event_of(self, *change) for change in commit.changes[start:end]]
            services = commit.services[max(start - count, 0) : max(end - count, 0)]
            events += [service_event(*change) for change in services]
            part = Part(commit.number, [event for event in events if event])
            self._parts[commit.number, number] = part
            if len(self._parts) > PARTS_KEPT:
                del self._parts[next(iter(self._parts))]
        return part

    def on_commit(self, change_set: ChangeSet) -> None:
        deleted = {
            old.key: old for old, new in change_set.changes if new is None and old is not None
        }
        services = list(catalogue_changes(self._state, change_set.changes))
        self._commits.append(Commit(self._state.index, change_set.changes, services, list(deleted)))
        self._deleted.update(deleted)
        self._changes += len(change_set.changes)
        while (
            len(self._commits) > COMMITS_KEPT
            or self._changes - len(self._commits[0].changes) > CHANGES_KEPT
        ):
            self._forget(self._commits.popleft())
        self.latest = self._state.index
        self._turns.wake(self.subscribers)

    def close(self) -> None:
        self.closed = True
        for waiter in self.subscribers:
            waiter.set()

    def _forget(self, commit: Commit) -> None:
        self.forgotten = commit.number
        self._changes -= len(commit.changes)
        for key in commit.deleted:
            del self._deleted[key]
