"""The lease: one row. Its `epoch` grows at each takeover, and its `beat` at each renewal."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec

from trimtab_server.store.base import Row, StoreError, StoreUnavailable
from trimtab_server.store.election import LEASE_SECONDS, ElectionStatus, Member, PeerServer
from trimtab_server.store.keys import KEY_VARIABLE
from trimtab_server.store.migrations import (
    MIGRATIONS,
    Migration,
    check_version,
    migrate,
    newest_version,
)
from trimtab_server.store.postgres.connection import (
    Address,
    Backend,
    ConnectionRejected,
    PostgresConnection,
)
from trimtab_server.store.postgres.records import PostgresStore, damaged, read_rows

_TABLES = ("trimtab_lease", "trimtab_records", "trimtab_servers")
_COUNT_TABLES = "SELECT count(to_regclass(name)) FROM unnest(%(names)s::text[]) AS name"
# Sent as one message, so it is one transaction. Its lock keeps two new servers from racing.
_CREATE = """
    SELECT pg_advisory_xact_lock(1953655149);
    CREATE TABLE IF NOT EXISTS trimtab_lease (
        format integer NOT NULL, epoch bigint NOT NULL, beat bigint NOT NULL, holder text NOT NULL
    );
    CREATE TABLE IF NOT EXISTS trimtab_records (
        key bigint PRIMARY KEY, kind integer NOT NULL, checksum bigint NOT NULL, body bytea NOT NULL
    );
    CREATE TABLE IF NOT EXISTS trimtab_servers (
        id text PRIMARY KEY, member text NOT NULL, seen timestamptz NOT NULL
    );
    INSERT INTO trimtab_lease SELECT 1, 0, 0, '' WHERE NOT EXISTS (SELECT FROM trimtab_lease)
"""
_READ = "SELECT format, epoch, beat, holder FROM trimtab_lease"
_RENEW = "UPDATE trimtab_lease SET beat = beat + 1 WHERE epoch = %(epoch)s RETURNING 1"
_TAKE = """
    UPDATE trimtab_lease SET epoch = epoch + 1, holder = %(id)s
    WHERE epoch = %(epoch)s AND beat = %(beat)s RETURNING epoch
"""
_REGISTER = """
    WITH present AS (
        INSERT INTO trimtab_servers VALUES (%(id)s, %(member)s, now())
        ON CONFLICT (id) DO UPDATE SET member = excluded.member, seen = excluded.seen
    ), forgotten AS (
        DELETE FROM trimtab_servers WHERE id <> %(id)s AND seen < now() - interval '1 day'
    )
    SELECT id, member, seen > now() - interval '10 seconds'
    FROM trimtab_servers WHERE id <> %(id)s ORDER BY id
"""
_LEAVE = """
    WITH gone AS (DELETE FROM trimtab_servers WHERE id = %(id)s)
    UPDATE trimtab_lease SET epoch = epoch + 1, holder = '' WHERE epoch = %(epoch)s
"""


class _Lease(NamedTuple):
    format: int  # the version of the records
    epoch: int
    beat: int
    holder: str


class PostgresElection:
    """The election among the servers that share a PostgreSQL database.

    `validate` sees the records before this server first writes, and may raise StoreError. An epoch
    ends with its connection, since the outcome of a write that was under way cannot be known. The
    leader then takes the lease anew, which fences that write, and reads everything again.
    """

    lease_seconds = LEASE_SECONDS

    def __init__(
        self,
        url: str,
        member: Member,
        validate: Callable[[list[Row]], object],
        migrations: Sequence[Migration] = MIGRATIONS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._address = Address(url)
        self._member = member
        self._id = f"{member.name} {member.rpc}"
        self._validate = validate
        self._migrations = migrations
        self._version = newest_version(migrations)
        self._clock = clock
        self._connection: PostgresConnection | None = None
        self._abandoned: Backend | None = None  # of the last connection that broke
        self._store: PostgresStore | None = None
        self._checked = False
        # The lease as last read, and since when it is unchanged.
        self._watched: tuple[_Lease, float] | None = None

    def poll(self) -> ElectionStatus:
        try:
            connection = self._connection or PostgresConnection(self._address, self._abandoned)
            self._connection, self._abandoned = connection, None
            if not self._checked:
                self._check_database(connection)
                self._checked = True
            return self._renew_or_acquire(connection)
        except StoreError as error:
            self._disconnect()
            # An error that prevents a start must not stop a server that is already running.
            if self._checked:
                raise StoreUnavailable(str(error)) from error
            if isinstance(error, ConnectionRejected):
                raise StoreError(str(error)) from error
            raise

    def close(self) -> None:
        if self._connection:
            with suppress(StoreError):
                self._leave(self._connection)
        self._disconnect()

    def _check_database(self, connection: PostgresConnection) -> None:
        ((tables,),) = connection.run(_COUNT_TABLES, {"names": list(_TABLES)})
        if tables == 0:
            connection.run(_CREATE)
        elif tables < len(_TABLES):
            raise damaged(connection, f"it lacks one of the tables {', '.join(_TABLES)}")
        version = _read_lease(connection).format
        check_version(version, f"The data in {self._address}", self._migrations)
        self._validate(migrate(read_rows(connection), version, self._migrations))
        # Register first, so that of two servers that start together one sees the other.
        self._register(connection)
        for member, alive in self._register(connection).values():
            if alive and member.key_id != self._member.key_id:
                self._leave(connection)
                raise StoreError(
                    f"The server {member.name} uses {self._address} with another encryption key. "
                    f"Give every server the same {KEY_VARIABLE}."
                )

    def _renew_or_acquire(self, connection: PostgresConnection) -> ElectionStatus:
        if self._store and not connection.run(_RENEW, {"epoch": self._store.epoch}):
            self._store = None
        holder = self._id
        if self._store is None:
            lease = _read_lease(connection)
            holder = lease.holder
            if self._is_free(lease):
                self._store = self._take(connection, lease)
        peers = self._register(connection)
        leader = peers[holder].member if holder in peers and not self._store else None
        return ElectionStatus(self._store, leader, tuple(peers.values()))

    def _is_free(self, lease: _Lease) -> bool:
        # A server that starts or reconnects and finds its own name there need not wait.
        unheld = ("", self._id) if self._watched is None else ("",)
        if self._watched is None or self._watched[0] != lease:
            self._watched = lease, self._clock()
        lapsed = self._clock() - self._watched[1] >= LEASE_SECONDS
        return lease.format <= self._version and (lapsed or lease.holder in unheld)

    def _take(self, connection: PostgresConnection, lease: _Lease) -> PostgresStore | None:
        taken = connection.run(_TAKE, {"id": self._id, "epoch": lease.epoch, "beat": lease.beat})
        if not taken:
            return None
        store = PostgresStore(connection, taken[0][0], self._version)
        if lease.format < self._version:
            store.replace(migrate(store.load(), lease.format, self._migrations))
        return store

    def _register(self, connection: PostgresConnection) -> dict[str, PeerServer]:
        """Records that this server is alive, and returns the other servers by ID."""
        values = {"id": self._id, "member": msgspec.json.encode(self._member).decode()}
        return {
            name: PeerServer(msgspec.json.decode(member, type=Member), alive)
            for name, member, alive in connection.run(_REGISTER, values)
        }

    def _leave(self, connection: PostgresConnection) -> None:
        connection.run(_LEAVE, {"id": self._id, "epoch": self._store.epoch if self._store else -1})

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            if self._connection.broken:
                self._abandoned = self._connection.backend
        # Time without a connection does not count towards the expiry of the leader's lease.
        self._connection = self._store = self._watched = None


def peek(url: str) -> list[Row]:
    """The rows, if any, without joining the election. Raises StoreError."""
    try:
        connection = PostgresConnection(Address(url))
    except ConnectionRejected as error:
        raise StoreError(str(error)) from error
    with closing(connection):
        if connection.run(_COUNT_TABLES, {"names": list(_TABLES)}) == [(0,)]:
            return []
        version = _read_lease(connection).format
        check_version(version, f"The data in {connection.address}")
        return migrate(read_rows(connection), version)


def _read_lease(connection: PostgresConnection) -> _Lease:
    rows = connection.run(_READ)
    if len(rows) != 1 or rows[0][0] < 1:
        raise damaged(connection, "trimtab_lease does not hold its one row")
    return _Lease(*rows[0])
