"""One connection to PostgreSQL, on which no call waits for ever."""

import os
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, LiteralString

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from trimtab_server.store.base import StoreAway, StoreError

ANSWER_SECONDS = 4.0

_DEFAULTS = {
    "application_name": "trimtab",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "target_session_attrs": "read-write",  # of several hosts, the primary
}
_SESSION = """
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    -- So that PostgreSQL drops the locks of a server that has vanished.
    SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3
"""
# libpq gives no code for a refused connection. A message in another language means waiting.
_NOT_WELCOME = re.compile(r"authentication failed|no password|does not exist|pg_hba\.conf|invalid ")


class NotWelcome(StoreAway):
    """The database answers, and turns down what the URL says."""


class Address:
    """A connection URL. Printed, it shows no password. Raises StoreError."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's message would quote the URL.
            raise StoreError(
                "server.store is not a URL such as postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
                "Write special characters in it as %XX."
            ) from None
        self.conninfo = make_conninfo(url, **{k: v for k, v in _DEFAULTS.items() if k not in given})
        host = str(given.get("host", "localhost")).rpartition("@")[2]
        self._shown = f'the PostgreSQL database "{given.get("dbname", "")}" at {host}'

    def __str__(self) -> str:
        return self._shown


class Connection:
    """Each statement is a transaction by itself, so a server that freezes holds no lock.

    Threads take turns. Once broken it stays so, and every call raises StoreAway.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self._turn = threading.Lock()
        try:
            self._db = psycopg.connect(address.conninfo, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            kind = NotWelcome if _NOT_WELCOME.search(str(error)) else StoreAway
            raise kind(f"Cannot reach {address}: {_cause(error)}.") from error
        self._socket = socket.socket(fileno=os.dup(self._db.fileno()))
        try:
            self.run(_SESSION)
        except StoreError:
            self.close()
            raise

    def run(
        self,
        statement: LiteralString,
        values: Mapping[str, object] | None = None,
        seconds: float = ANSWER_SECONDS,
    ) -> list[Any]:
        """The rows of the answer. After a StoreError that is not StoreAway, nothing has changed."""
        with self._turn, self._deadline(seconds) as late:
            try:
                cursor = self._db.execute(statement, values, binary=values is not None)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                if not self._db.closed:
                    raise StoreError(f"Cannot use {self.address}: {_cause(error)}.") from error
                cause = f"no answer in {seconds:.0f} s" if late.is_set() else _cause(error)
                raise StoreAway(f"Lost {self.address}: {cause}.") from error

    def close(self) -> None:
        with self._turn:
            self._db.close()
            self._socket.close()

    @contextmanager
    def _deadline(self, seconds: float) -> Iterator[threading.Event]:
        """Neither TCP's timeouts nor PostgreSQL's own notice a database that has hung."""
        late = threading.Event()

        def hang_up() -> None:
            late.set()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, hang_up)
        timer.start()
        try:
            yield late
        finally:
            timer.cancel()


def _cause(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.DiskFull):
        return "its disk is full"
    text = error.diag.message_primary or str(error).partition("\n")[0]
    return text.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
