"""The default store: one SQLite file in the data directory."""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from zlib import crc32

from trimtab_server.store.base import Row, StoreError
from trimtab_server.store.migrations import (
    MIGRATIONS,
    Migration,
    check_version,
    migrate,
    newest_version,
)
from trimtab_shared.directories import DirectoryInUse, file_failure, lock_directory, write_private

T = TypeVar("T")

FILE_NAME = "state.db"

_APPLICATION_ID = int.from_bytes(b"trim")
# SQLite checks its own structure and not what is stored in it, so each body has a checksum.
_SCHEMA = """
    CREATE TABLE records (
        key INTEGER PRIMARY KEY,
        kind INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        body BLOB NOT NULL
    )
"""
_ALL_ROWS = "SELECT key, kind, body FROM records ORDER BY key"
# After each statement the store's thread waits for the interpreter's lock, so each statement
# carries many rows.
_ROWS_PER_STATEMENT = 64
_LEAST_FREE_BYTES = 64 << 10
_WAL_BYTES_KEPT = 16 << 20  # after a burst, the log shrinks back to this


class SqliteStore:
    """Locks `directory`, and checks and migrates the database in it. Raises StoreError."""

    def __init__(self, directory: Path, migrations: Sequence[Migration] = MIGRATIONS) -> None:
        self.path = directory.absolute() / FILE_NAME
        self._version = newest_version(migrations)
        with _as_store_error(self.path, "open"), ExitStack() as held:
            held.enter_context(lock_directory(directory))
            if not self.path.exists():
                write_private(self.path, _empty_database(self._version, directory))
            version = _inspect(self.path, migrations)
            self._db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            held.callback(self._db.close)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
            if version < self._version:
                self.replace(migrate(self.load(), version, migrations))
            self._held = held.pop_all()

    def load(self) -> Iterator[Row]:
        with _as_store_error(self.path, "read"):
            yield from self._db.execute(_ALL_ROWS)

    def commit(self, puts: Sequence[Row], deletes: Sequence[int]) -> None:
        # One statement is a transaction by itself.
        alone = not deletes and len(puts) <= _ROWS_PER_STATEMENT
        with _as_store_error(self.path, "write to") if alone else self._transaction():
            self._put(puts)
            for keys in _pieces(deletes):
                marks = ",".join("?" * len(keys))
                self._db.execute(f"DELETE FROM records WHERE key IN ({marks})", keys)

    def replace(self, rows: Sequence[Row]) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM records")
            self._put(rows)
            self._db.execute(f"PRAGMA user_version = {self._version}")

    def close(self) -> None:
        self._held.close()

    def _put(self, rows: Sequence[Row]) -> None:
        for piece in _pieces(rows):
            marks = ",".join(["(?,?,?,?)"] * len(piece))
            values = [each for key, kind, body in piece for each in (key, kind, crc32(body), body)]
            self._db.execute(f"INSERT OR REPLACE INTO records VALUES {marks}", values)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with _as_store_error(self.path, "write to"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield


def peek(directory: Path) -> list[Row]:
    """The rows, if any, without the lock that a running server holds. Raises StoreError."""
    path = directory.absolute() / FILE_NAME
    with _as_store_error(path, "read"):
        if not path.exists():
            return []
        version = _inspect(path, MIGRATIONS)
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            return migrate(db.execute(_ALL_ROWS), version)


@contextmanager
def _as_store_error(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except DirectoryInUse as error:
        raise StoreError(str(error)) from None
    except OSError as error:
        place = error.filename or path
        raise StoreError(f"Cannot {action} {place}: {file_failure(error)}.") from error
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _damaged(path, str(error)) from error
        # For the files beside the database, SQLite reports only an I/O error.
        full = code == sqlite3.SQLITE_FULL or (code == sqlite3.SQLITE_IOERR and _is_full(path))
        cause = "the disk is full" if full else error
        raise StoreError(f"Cannot {action} {path}: {cause}.") from error


def _pieces(items: Sequence[T]) -> Iterator[Sequence[T]]:
    starts = range(0, len(items), _ROWS_PER_STATEMENT)
    return (items[start : start + _ROWS_PER_STATEMENT] for start in starts)


def _empty_database(version: int, directory: Path) -> bytes:
    """Returns a new database's bytes.

    They are written atomically, so a file without the schema is a damaged one.
    """
    # Built in a file, since `Connection.serialize` needs SQLite 3.36.
    with TemporaryDirectory(dir=directory) as scratch:
        path = Path(scratch, FILE_NAME)
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {version}")
            db.execute(_SCHEMA)
        return path.read_bytes()


def _inspect(path: Path, migrations: Sequence[Migration]) -> int:
    """Checks the database and returns its version. It only reads, so a bad file is unchanged."""
    # SQLite would take an empty file for a new database, and delete the log beside it.
    if path.stat().st_size == 0:
        raise _damaged(path, "the file is empty")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID or version < 1:
            raise StoreError(f"{path} is not a trimtab database. Nothing was changed.")
        check_version(version, path, migrations)
        verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
        if verdict != "ok":
            raise _damaged(path, verdict.splitlines()[-1])
        for key, checksum, body in db.execute("SELECT key, checksum, body FROM records"):
            if not isinstance(body, bytes) or crc32(body) != checksum:
                raise _damaged(path, f"record {key} does not match its checksum")
    return version


def _is_full(path: Path) -> bool:
    try:
        return shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES
    except OSError:
        return False


def _damaged(path: Path, detail: str) -> StoreError:
    return StoreError(
        f"{path} is damaged ({detail}). Nothing was changed. Move the {FILE_NAME}* files away to "
        "start an empty cluster, and restore a snapshot into it. Running tasks are kept."
    )
