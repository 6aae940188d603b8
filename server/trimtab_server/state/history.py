"""Writing and reading the history."""

import heapq
from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from trimtab_server.state.cluster import State
from trimtab_server.state.records.history import HistoryEntry, HistoryKind, HistoryNote
from trimtab_server.state.transaction import Transaction

ENTRIES_KEPT = 10_000  # of each kind
LONGEST_DETAIL = 500


def record_decision(
    txn: Transaction, action: str, reason: str, *, job: int = 0, nodes: Iterable[int] = ()
) -> None:
    """Adds a decision to the history and the server's log, if the transaction is committed.

    `action` is a word or two, such as "move" or "scale". `job` and `nodes` are keys. Whoever may
    read the job sees the entry or, with no job, whoever may read nodes.
    """
    state = txn.state
    names = tuple(dict.fromkeys(state.nodes[key].name for key in nodes if key in state.nodes))
    note = HistoryNote(action=action, detail=reason, scope="node", nodes=names)
    txn.notes.append(about_job(state, note, job) if job else note)


def about_job(state: State, note: HistoryNote, key: int) -> HistoryNote:
    job = state.jobs[key]
    parent_id = state.current(job).spec.parent_id
    return replace(
        note, scope="namespace", namespace=job.namespace, job_id=job.id, parent_id=parent_id
    )


def store_notes(txn: Transaction) -> list[HistoryEntry]:
    """Turns the transaction's notes into records, and deletes as many of the oldest."""
    state, entries = txn.state, []
    if not txn.notes:
        return []
    counts = dict(state.header.history_counts)
    for note in txn.notes:
        kind = _kind_of(note)
        number = counts[kind] = counts.get(kind, 0) + 1
        if oldest := state.history_entries.find((kind, number - ENTRIES_KEPT)):
            txn.delete(oldest)
        if len(note.detail) > LONGEST_DETAIL:
            note = replace(note, detail=f"{note.detail[:LONGEST_DETAIL]}...")
        entry = HistoryEntry(key=txn.new_key(), kind=kind, number=number, time=txn.now, note=note)
        entries.append(txn.add(entry))
    txn.update(state.header, history_counts=counts)
    txn.notes.clear()
    return entries


def _kind_of(note: HistoryNote) -> HistoryKind:
    if note.parent_id:
        return "run"
    if note.actor:
        return "write"
    return "reschedule" if note.action == "reschedule" else "decision"


def newest_first(state: State) -> Iterator[HistoryEntry]:
    """The entries that exist now. The state may change while they are being taken."""

    def of_kind(kind: str, number: int) -> Iterator[HistoryEntry]:
        while entry := state.history_entries.find((kind, number)):
            yield entry
            number -= 1

    counts = state.header.history_counts
    kinds = [of_kind(kind, counts.get(kind, 0)) for kind in get_args(HistoryKind)]
    return heapq.merge(*kinds, key=lambda entry: -entry.key)
