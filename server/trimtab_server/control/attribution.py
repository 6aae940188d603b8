"""Puts a caller's write into the history, in the same commit as the change itself.

The API sets `current_write` around each handler that may write. Any command that the handler
submits is then attributed to the caller, so no handler or command has to know of the history.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from trimtab_server.state.cluster import State
from trimtab_server.state.history import about_job, store_notes
from trimtab_server.state.records.acl import AclPolicy, AclToken
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.cluster import Namespace, Settings
from trimtab_server.state.records.history import HistoryNote
from trimtab_server.state.records.job import JobRecord, JobVersion
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import (
    Change,
    DecisionInputs,
    Savepoint,
    Transaction,
    net_changes,
    open_transaction,
)

T = TypeVar("T")
log = logging.getLogger("trimtab_server.history")


@dataclass
class ApiWrite:
    """A request in progress that may change something."""

    describe: Callable[[], HistoryNote]
    has_commands: bool = False
    is_recorded: bool = False
    has_ended: bool = False  # a task that the handler has started may outlive it


current_write: ContextVar[ApiWrite | None] = ContextVar("current_write", default=None)


def attributed(command: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    """Returns the command so that it records the current write, if it changes anything."""
    if (write := current_write.get()) is None or write.is_recorded or write.has_ended:
        return command
    write.has_commands, note = True, write.describe()

    def run_and_record(txn: Transaction) -> T:
        before = txn.savepoint()
        result = command(txn)
        if len(txn.steps) > before.steps and not write.is_recorded:
            write.is_recorded = True
            _record(txn, note, before)
        return result

    return run_and_record


def add_note(state: State, inputs: DecisionInputs, note: HistoryNote) -> None:
    """Adds a note to a state that no writer has yet, such as one that is about to be restored."""
    with open_transaction(state, inputs) as txn:
        txn.notes.append(note)
        store_notes(txn)
        change_set = txn.plan()
    change_set.apply(state)


def log_note(note: HistoryNote) -> None:
    subjects = [f"job {note.namespace}/{note.job_id}"] if note.job_id else []
    subjects += [f"variable {note.namespace}/{note.path}"] if note.path else []
    subjects += [f"node {name}" for name in note.nodes]
    actor = f'"{note.actor}"' if note.actor else "trimtab"
    parts = (f"{note.action} by {actor}", ", ".join(subjects), note.detail)
    log.info("%s", " ".join(": ".join(filter(None, parts)).split()))


def _record(txn: Transaction, note: HistoryNote, before: Savepoint) -> None:
    """Adds one note for the write. What the command has noted itself becomes its detail."""
    changes = net_changes(txn.steps[before.steps :])
    if note.scope == "namespace":
        note = _with_job(txn.state, note, changes)
    own = txn.notes[before.notes :]
    del txn.notes[before.notes :]
    # A note that other readers may see than the write's stays apart.
    merged = [each for each in own if _audience(each) == _audience(note)]
    details = [note.detail, *(each.detail for each in merged), *_details(txn.state, note, changes)]
    nodes = note.nodes or tuple(dict.fromkeys(name for each in merged for name in each.nodes))
    txn.notes.append(replace(note, detail="; ".join(filter(None, details)), nodes=nodes))
    txn.notes += [
        replace(each, actor=note.actor, accessor=note.accessor, request=note.request)
        for each in own
        if _audience(each) != _audience(note)
    ]


def _audience(note: HistoryNote) -> tuple[str, str, str]:
    return note.scope, note.namespace, note.job_id


def _with_job(state: State, note: HistoryNote, changes: Iterable[Change]) -> HistoryNote:
    """Names the job that the command has made a version of, such as the run of a dispatch."""
    for old, new in changes:
        if old is None and isinstance(new, JobVersion):
            return about_job(state, note, new.job)
    return note


def _details(state: State, note: HistoryNote, changes: Iterable[Change]) -> Iterator[str]:
    """What the changes amount to, as far as the readers of the note may know."""
    for old, new in changes:
        match note.scope, old, new:
            case "namespace", None, JobVersion() as version:
                yield _describe_version(state, version)
            case "namespace", JobRecord(purged=False), JobRecord(purged=True):
                yield "purged"
            case "namespace", Claim() as claim, None:
                yield f'gave up the claim of index {claim.index} of group "{claim.group}"'
            case "node", Node() as was, Node() as node if was.dynamic_meta != node.dynamic_meta:
                keys = {key for key, _ in was.dynamic_meta.items() ^ node.dynamic_meta.items()}
                yield f"meta keys {', '.join(sorted(keys))}"
            case "operator", Settings() as earlier, Settings() as settings:
                changed = settings.from_api.items() - earlier.from_api.items()
                yield ", ".join(f"{key} = {value}".lower() for key, value in sorted(changed))
            case "management" | "open", _, _:
                record = new or old
                if isinstance(record, AclToken):
                    yield f'token "{record.name}" ({record.accessor[:8]})'
                elif isinstance(record, AclPolicy | Namespace):
                    yield f'"{record.name}"'


def _describe_version(state: State, version: JobVersion) -> str:
    if version.spec.parent_id and not version.number:
        return ""
    text = f"version {version.number}"
    earlier = state.history(state.jobs[version.job])[1:2]
    before = {group.name: group.count for each in earlier for group in each.spec.groups}
    for group in version.spec.groups:
        if before.get(group.name, group.count) != group.count:
            text += f', group "{group.name}" from {before[group.name]} to {group.count}'
    return text
