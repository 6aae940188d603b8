"""The latest commits, kept for the event stream. Nothing is rendered until someone reads it."""

import asyncio
from collections import ChainMap, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab_server.state.catalogue import CatalogueChange, catalogue_changes
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Change, Plan
from trimtab_server.state.records.job import Deployment, JobRecord, JobVersion
from trimtab_server.state.records.node import Node

COMMITS_KEPT = 512
CHANGES_KEPT = 10_000  # beside those of the oldest commit, so that a large one is not lost at once


class Commit(NamedTuple):
    number: int  # the state's index after it
    changes: list[Change]
    services: list[CatalogueChange]
    deleted: list[int]


class History:
    """It is also the `Records` that the kept changes point to, though some are since deleted."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._commits: deque[Commit] = deque()
        self._changes = 0
        self._deleted: dict[int, Any] = {}
        self._grown = asyncio.Event()
        self.forgotten = state.index  # no commit up to this index is kept
        self.closed = False
        self.jobs: Mapping[int, JobRecord] = ChainMap(state.jobs, self._deleted)
        self.versions: Mapping[int, JobVersion] = ChainMap(state.versions, self._deleted)
        self.deployments: Mapping[int, Deployment] = ChainMap(state.deployments, self._deleted)
        self.nodes: Mapping[int, Node] = ChainMap(state.nodes, self._deleted)

    def after(self, index: int) -> Commit | None:
        """The first commit later than `index`. Readers are mostly near the end."""
        found = None
        for commit in reversed(self._commits):
            if commit.number <= index:
                break
            found = commit
        return found

    async def grown(self) -> None:
        """Wait for the next commit, or for the server to stop."""
        await self._grown.wait()

    def on_commit(self, plan: Plan) -> None:
        deleted = {old.key: old for old, new in plan.changes if new is None and old is not None}
        services = list(catalogue_changes(self._state, plan.changes))
        self._commits.append(Commit(self._state.index, plan.changes, services, list(deleted)))
        self._deleted.update(deleted)
        self._changes += len(plan.changes)
        while (
            len(self._commits) > COMMITS_KEPT
            or self._changes - len(self._commits[0].changes) > CHANGES_KEPT
        ):
            self._forget(self._commits.popleft())
        self._grown.set()
        self._grown.clear()

    def close(self) -> None:
        self.closed = True
        self._grown.set()

    def _forget(self, commit: Commit) -> None:
        self.forgotten = commit.number
        self._changes -= len(commit.changes)
        for key in commit.deleted:
            del self._deleted[key]
