"""Records as the store keeps them: a key, the number of their kind, and MessagePack."""

from collections.abc import Iterable

import msgspec

from trimtab_server.state.cluster import State
from trimtab_server.state.record import Record
from trimtab_server.state.transaction import ChangeSet

_encode = msgspec.msgpack.Encoder().encode


class UnreadableRecord(Exception):
    pass


def encode_record(record: Record) -> tuple[int, int, bytes]:
    return record.key, record.KIND, _encode(record)


def encode_changes(change_set: ChangeSet) -> tuple[list[tuple[int, int, bytes]], list[int]]:
    """The rows to write, and the keys to delete."""
    puts = [encode_record(new) for _, new in change_set.changes if new is not None]
    return puts, [old.key for old, new in change_set.changes if old is not None and new is None]


def decode_state(rows: Iterable[tuple[int, int, bytes]]) -> State:
    state = State()
    decoders = {kind.KIND: msgspec.msgpack.Decoder(kind).decode for kind in state.tables}

    def decode(key: int, kind: int, body: bytes) -> Record:
        if kind not in decoders:
            raise UnreadableRecord(f"record {key} is of kind {kind}: a newer trimtab wrote it")
        try:
            return decoders[kind](body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UnreadableRecord(f"record {key} is damaged: {error}") from error

    try:
        state.load(decode(*row) for row in rows)
    except KeyError as error:
        raise UnreadableRecord(f"record {error} is missing, but others refer to it") from error
    return state
