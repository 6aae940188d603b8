"""The index of each piece of data that clients read, and waiting for it to grow."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress

from trimtab_server.api.turns import Turns
from trimtab_server.state.catalogue import catalogue_changes
from trimtab_server.state.cluster import State
from trimtab_server.state.record import Record
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.steady_catalogue import steady_changes
from trimtab_server.state.transaction import ChangeSet

Subject = Hashable

SUBJECTS_KEPT = 50_000
CATALOGUE: Subject = "catalogue"  # an instance of any service comes, goes or changes


def every(kind: type[Record]) -> Subject:
    return kind


def one(kind: type[Record], identity: Hashable) -> Subject:
    """The record that `Table.find` knows by this identity, whether it exists yet or not."""
    return kind, identity


def of_job(kind: type[Record], namespace: str, job_id: str) -> Subject:
    """A job's records of one kind. Its `JobRecord`s are its children."""
    return kind, namespace, job_id


def on_node(node: int) -> Subject:
    """A node's allocations."""
    return "node", node


def service(namespace: str, name: str) -> Subject:
    return CATALOGUE, namespace, name


class Watches:
    """The indexes of recently read subjects, and the queries that wait on them.

    Any other subject starts at the state's index, which is never below its true one: a client may
    be answered early, but never late.
    """

    def __init__(self, state: State, turns: Turns) -> None:
        self._state = state
        self._turns = turns
        self._indexes: OrderedDict[Subject, int] = OrderedDict()
        self._waiters: dict[Subject, set[asyncio.Event]] = {}
        self._closed = False

    def index(self, subjects: Collection[Subject]) -> int:
        highest = 1  # to a client, 0 means "do not block"
        for subject in subjects:
            highest = max(highest, self._indexes.setdefault(subject, self._state.index))
            self._indexes.move_to_end(subject)
        while len(self._indexes) > SUBJECTS_KEPT:
            self._indexes.popitem(last=False)
        return highest

    async def wait(self, subjects: Collection[Subject], beyond: int, seconds: float) -> None:
        """Waits until a subject's index exceeds `beyond`, the time is up, or the server stops."""
        changed = asyncio.Event()
        for subject in subjects:
            self._waiters.setdefault(subject, set()).add(changed)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.index(subjects) <= beyond and not self._closed:
                        await changed.wait()
                        changed.clear()
        finally:
            for subject in set(subjects):
                self._waiters[subject].discard(changed)
                if not self._waiters[subject]:
                    del self._waiters[subject]

    def on_commit(self, change_set: ChangeSet) -> None:
        if not self._indexes:
            return
        index = self._state.index
        for subject in self._touched(change_set):
            if subject in self._indexes:
                self._indexes[subject] = index
            if subject in self._waiters:
                self._turns.wake(self._waiters[subject])

    def close(self) -> None:
        self._closed = True
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.set()

    def _touched(self, change_set: ChangeSet) -> Iterator[Subject]:
        """Yields the subjects that a commit changes.

        It may change very many allocations, so a subject that they share is yielded once.
        """
        owners: set[tuple[type[Record], int]] = set()
        nodes: set[int] = set()
        deleted: dict[int, JobRecord] = {}
        for old, new in change_set.changes:
            record = new or old
            assert record is not None
            yield type(record), record.identity
            if isinstance(record, Allocation):
                owners.add((Allocation, record.job))
                nodes.add(record.node)
            else:
                owners.add((type(record), record.owner))
                if new is None and isinstance(record, JobRecord):
                    deleted[record.key] = record
        yield from {kind for kind, _ in owners}
        yield from map(on_node, nodes)
        for kind, key in owners:
            if job := self._state.jobs.get(key) or deleted.get(key):
                yield of_job(kind, job.namespace, job.id)
        services = {
            service(registration.job.namespace, registration.service.name)
            for registration, _ in catalogue_changes(self._state, change_set.changes)
        }
        services.update(service(*each) for each in steady_changes(self._state, change_set.changes))
        if services:
            yield from (*services, CATALOGUE)
