"""Saving a snapshot of the state, and preparing one to be restored."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec.structs import replace

from trimtab_server.control import nodes, periodic, root_keys
from trimtab_server.control.clock import shift_deadlines
from trimtab_server.control.encryption import check_key
from trimtab_server.control.plane import ControlPlane
from trimtab_server.scheduler.reconcile import restored
from trimtab_server.state.cluster import State
from trimtab_server.state.codec import UnreadableRecord, decode_state, encode_record
from trimtab_server.state.record import Record
from trimtab_server.state.transaction import DecisionInputs, open_transaction
from trimtab_server.store import Row, StoreError
from trimtab_server.store.migrations import newest_version
from trimtab_server.store.snapshot import Meta, pack, unpack
from trimtab_shared import __version__


async def save(plane: ControlPlane) -> bytes:
    """Packs the state from memory, so it delays no write, and works while the store fails."""
    tables = _tables(plane.state)  # Records never change, so a thread may read them later.
    header, now = plane.state.header, plane.world.now()

    def write() -> bytes:
        meta = Meta(
            format=newest_version(),
            release=__version__,
            cluster=header.id,
            index=header.modify_index,
            create_time=now,
            records={type(t[0]).__name__.removesuffix("Record"): len(t) for t in tables},
        )
        return pack(meta, _rows(tables))

    return await plane.world.compute(write)


@contextmanager
def readable(source: str) -> Iterator[None]:
    """Turns an `UnreadableRecord` into a StoreError that names `source`."""
    try:
        yield
    except UnreadableRecord as error:
        raise StoreError(f"Cannot load {source}: {error}. Nothing was changed.") from error


def read_state(
    rows: Iterable[Row], encryption_key: bytes, source: str, previous_key: bytes | None = None
) -> State:
    """Decodes the rows. Raises StoreError if one is unreadable, or the key does not match."""
    with readable(source):
        state = decode_state(rows)
    check_key(state, encryption_key, previous_key)
    return state


def check_acls(state: State, enabled: bool | None, source: str) -> None:
    """Raises StoreError if the state uses ACLs, and the config does not say whether they are on."""
    if enabled is None and (state.tokens or state.bootstraps):
        raise StoreError(
            f"There are ACL tokens in {source}, but acl.enabled is not set, so no caller would be "
            "asked for one. Is a config file missing? To turn ACLs off, set acl.enabled = false."
        )


def prepare(
    packed: bytes, encryption_key: bytes, inputs: DecisionInputs, previous_key: bytes | None = None
) -> State:
    """Returns the state that restoring the snapshot gives. Raises StoreError."""
    state = read_state(unpack(packed).rows, encryption_key, "the snapshot", previous_key)
    with open_transaction(state, inputs) as txn:
        root_keys.change_encryption_key(txn, previous_key, encryption_key)
        # With a new ID, agents keep the tasks that this state does not know.
        txn.update(state.header, id="", ancestors=state.header.lineage)
        # The snapshot's age must not fail a deployment, and its drains may have been cancelled
        # since.
        shift_deadlines(txn, inputs.now - state.header.time)
        periodic.skip_missed_launches(txn)
        restored.mark(txn, state.index)
        for key in sorted(state.draining):
            nodes.cancel_drain(txn, state.nodes[key].id, eligible=False)
        change_set = txn.plan()
    change_set.apply(state)
    return state


def rows_after(state: State, index: int) -> list[Row]:
    """Returns the state's rows, after raising its index to at least `index`.

    Clients have already seen `index`, and the index must never go back for them.
    """
    state.swap(state.header, replace(state.header, modify_index=max(state.index, index)))
    return list(_rows(_tables(state)))


def _tables(state: State) -> list[list[Record]]:
    return [list(table.values()) for table in state.tables.values() if table]


def _rows(tables: list[list[Record]]) -> Iterator[Row]:
    """Yields rows in key order. One sort of them all would block the event loop."""
    in_order = [sorted(table, key=attrgetter("key")) for table in tables]
    return heapq.merge(*(map(encode_record, table) for table in in_order))
