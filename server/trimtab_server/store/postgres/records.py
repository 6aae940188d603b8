"""The cluster's records in PostgreSQL, where each write is fenced by its leader's epoch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import LiteralString
from zlib import crc32

from trimtab_server.store.base import Row, StoreError, StoreUnavailable
from trimtab_server.store.postgres.connection import ANSWER_SECONDS, PostgresConnection

_BULK_SECONDS = 120.0  # for reading or replacing every record
_SLOWEST_BYTES_A_SECOND = 1 << 20
_ROW_BYTES = 100  # what a row costs beside its body
_PAGE_ROWS = 2_000

# The fence locks the lease's row, so a takeover comes wholly before the write, which then matches
# no row and does nothing, or wholly after it, and then the new leader reads it.
_WRITE: LiteralString = """
    WITH fence AS (
        UPDATE trimtab_lease SET beat = beat + 1, format = %(format)s
        WHERE epoch = %(epoch)s RETURNING 1
    ), put AS (
        INSERT INTO trimtab_records
        SELECT * FROM unnest(
            %(keys)b::bigint[], %(kinds)b::integer[], %(checksums)b::bigint[], %(bodies)b::bytea[]
        ) WHERE EXISTS (SELECT FROM fence)
        ON CONFLICT (key) DO UPDATE
        SET kind = excluded.kind, checksum = excluded.checksum, body = excluded.body
    ), gone AS (
        DELETE FROM trimtab_records WHERE {to_delete} AND EXISTS (SELECT FROM fence)
    )
    SELECT 1 FROM fence
"""
_COMMIT = _WRITE.format(to_delete="key = ANY(%(deletes)b::bigint[])")
_REPLACE = _WRITE.format(
    to_delete="NOT EXISTS (SELECT FROM unnest(%(keys)b::bigint[]) AS kept WHERE kept = key)"
)
# If the epoch has ended, this gives no row. Otherwise it gives at least one: past the last record,
# a row of nulls.
_PAGE = """
    SELECT key, kind, checksum, body FROM trimtab_lease LEFT JOIN (
        SELECT * FROM trimtab_records WHERE key > %(after)s ORDER BY key LIMIT %(rows)s
    ) AS page ON true
    WHERE epoch = %(epoch)s ORDER BY key
"""
_NOT_LEADER = "This server no longer leads."


class PostgresStore:
    """What one leader writes through, for one epoch and on one connection."""

    def __init__(self, connection: PostgresConnection, epoch: int, version: int) -> None:
        self.epoch = epoch
        self._connection = connection
        self._version = version

    def load(self) -> Iterator[Row]:
        """Yields every row, reading in pages so that the lease can be renewed between them.

        The pages are consistent, since nobody else writes during this epoch.
        """
        values = {"epoch": self.epoch, "after": -1, "rows": _PAGE_ROWS}
        while page := self._connection.run(_PAGE, values, _BULK_SECONDS):
            if page[-1][0] is None:
                return
            yield from _checked(self._connection, page)
            values["after"] = page[-1][0]
        raise StoreUnavailable(_NOT_LEADER)

    def commit(self, puts: Sequence[Row], deletes: Sequence[int]) -> None:
        size = sum(len(body) for _, _, body in puts) + _ROW_BYTES * (len(puts) + len(deletes))
        self._write(_COMMIT, puts, deletes, ANSWER_SECONDS + size / _SLOWEST_BYTES_A_SECOND)

    def replace(self, rows: Sequence[Row]) -> None:
        self._write(_REPLACE, rows, (), _BULK_SECONDS)

    def close(self) -> None:
        """Does nothing: the election owns the connection."""

    def _write(
        self, statement: LiteralString, puts: Sequence[Row], deletes: Sequence[int], seconds: float
    ) -> None:
        # One statement may touch a row only once.
        latest = {row[0]: row for row in puts}
        for key in deletes:
            latest.pop(key, None)
        values = {
            "epoch": self.epoch,
            "format": self._version,
            "keys": list(latest),
            "kinds": [kind for _, kind, _ in latest.values()],
            "checksums": [crc32(body) for _, _, body in latest.values()],
            "bodies": [body for _, _, body in latest.values()],
            "deletes": list(deletes),
        }
        if not self._connection.run(statement, values, seconds):
            raise StoreUnavailable(_NOT_LEADER)


def read_rows(connection: PostgresConnection) -> Iterator[Row]:
    """Reads all rows in one statement, so that they are consistent while a leader writes."""
    query = "SELECT key, kind, checksum, body FROM trimtab_records ORDER BY key"
    return _checked(connection, connection.run(query, {}, _BULK_SECONDS))


def _checked(
    connection: PostgresConnection, rows: Iterable[tuple[int, int, int, bytes]]
) -> Iterator[Row]:
    for key, kind, checksum, body in rows:
        if crc32(body) != checksum:
            raise damaged(connection, f"record {key} does not match its checksum")
        yield key, kind, body


def damaged(connection: PostgresConnection, detail: str) -> StoreError:
    return StoreError(
        f"The data in {connection.address} is damaged ({detail}). Nothing was changed. Start on "
        "an empty database, and restore a snapshot into it. Running tasks are kept."
    )
