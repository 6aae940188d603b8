"""Taking a snapshot of the state, and making one fit to be restored."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from trimtab_server.control import nodes
from trimtab_server.control.clock import shift_deadlines
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.sealing import check_key
from trimtab_server.state.cluster import State
from trimtab_server.state.codec import UnreadableRecord, decode_state, encode_record
from trimtab_server.state.draft import Moment, drafting
from trimtab_server.state.record import Record
from trimtab_server.store import Row, StoreError
from trimtab_server.store.migrations import newest_version
from trimtab_server.store.snapshot import Meta, pack, unpack
from trimtab_shared import __version__


async def save(plane: ControlPlane) -> bytes:
    """From memory, so it holds up no write, and works while the store is full or away."""
    records = _records(plane.state)  # They never change, so a thread may read them later.
    header, now = plane.state.header, plane.world.now()

    def write() -> bytes:
        kinds = Counter(type(record).__name__.removesuffix("Record") for record in records)
        meta = Meta(
            format=newest_version(),
            release=__version__,
            cluster=header.id,
            index=header.modify_index,
            create_time=now,
            records=dict(kinds),
        )
        return pack(meta, sorted(map(encode_record, records)))

    return await plane.world.compute(write)


@contextmanager
def readable(source: str) -> Iterator[None]:
    try:
        yield
    except UnreadableRecord as error:
        raise StoreError(f"Cannot load {source}: {error}. Nothing was changed.") from error


def read_state(rows: Iterable[Row], encryption_key: bytes, source: str) -> State:
    """Raises StoreError unless this server could lead on these rows."""
    with readable(source):
        state = decode_state(rows)
    check_key(state, encryption_key)
    return state


def prepare(packed: bytes, encryption_key: bytes, moment: Moment) -> State:
    """The state that a snapshot restores. Raises StoreError."""
    state = read_state(unpack(packed).rows, encryption_key, "the snapshot")
    with drafting(state, moment) as draft:
        # With a new ID, agents keep the tasks that this state does not know.
        draft.update(state.header, id="")
        # Its age must fail no deployment, and a drain in it may have been called off since.
        shift_deadlines(draft, moment.now - state.header.time)
        for key in sorted(state.draining):
            nodes.cancel_drain(draft, state.nodes[key].id, eligible=False)
        plan = draft.plan()
    plan.apply(state)
    return state


def rows_after(state: State, index: int) -> list[Row]:
    """Its rows, with an index that goes on from `index`, which clients may be waiting beyond."""
    state.swap(state.header, replace(state.header, modify_index=max(state.index, index)))
    return sorted(map(encode_record, _records(state)))


def _records(state: State) -> list[Record]:
    return [record for table in state.tables.values() for record in table.values()]
