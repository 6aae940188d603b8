"""One connection to PostgreSQL, on which no call waits for ever."""

import math
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, LiteralString, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from trimtab_server.store.base import StoreError, StoreUnavailable

ANSWER_SECONDS = 4.0
_WATCH_SECONDS = 1.0  # no deadline is shorter
_EXIT_SECONDS = 1.0  # for a backend that was told to end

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
_IDENTIFY_BACKEND = """
    SELECT pid, extract(epoch FROM backend_start)::text
    FROM pg_stat_activity WHERE pid = pg_backend_pid()
"""
_TERMINATE = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = %(pid)s AND extract(epoch FROM backend_start)::text = %(started)s
    AND pid <> pg_backend_pid()
"""
# libpq gives no error code for a rejected connection, so its message is matched. One in another
# language does not match, and is treated as a temporary outage.
_REJECTED = re.compile(r"authentication failed|no password|does not exist|pg_hba\.conf|invalid ")


class ConnectionRejected(StoreUnavailable):
    """The database answers, but rejects the URL's user, password, database or options."""


class Backend(NamedTuple):
    """PostgreSQL's process for one connection. A process ID alone may be used again."""

    pid: int
    started: str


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
        defaults = {key: value for key, value in _DEFAULTS.items() if key not in given}
        self.conninfo = make_conninfo(url, **defaults, **_system_roots(given))
        host = str(given.get("host", "localhost")).rpartition("@")[2]
        self._shown = f'the PostgreSQL database "{given.get("dbname", "")}" at {host}'

    def __str__(self) -> str:
        return self._shown


def _system_roots(given: Mapping[str, object]) -> dict[str, str]:
    """The options that verify against the system's CAs, unless the user has named others.

    libpq looks only in the home directory. Its own `sslrootcert=system` needs version 16, and in
    psycopg's wheel means a directory of the machine that built it.
    """
    mode = given.get("sslmode", os.environ.get("PGSSLMODE"))
    roots = given.get("sslrootcert", os.environ.get("PGSSLROOTCERT"))
    in_home = os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH110, PTH111
    by_service = given.get("service", os.environ.get("PGSERVICE"))
    asked = roots == "system" and mode in (None, "verify-full")
    implied = mode == "verify-full" and not (roots or in_home or by_service)
    if (asked or implied) and (bundle := ssl.get_default_verify_paths().cafile):
        return {"sslmode": "verify-full", "sslrootcert": bundle}
    return {}


class PostgresConnection:
    """A connection on which every statement has a deadline.

    Each statement is a transaction by itself, so a server that freezes holds no lock.

    Calls from several threads run one at a time. Once the connection is broken, every call raises
    StoreUnavailable.

    A backend that waits for a lock or a standby does not notice that its client has gone. So the
    `abandoned` backend is terminated first, and no new connection is kept until it has ended.
    """

    def __init__(self, address: Address, abandoned: Backend | None = None) -> None:
        self.address = address
        self.broken = False
        self._lock = threading.Lock()
        try:
            self._db = psycopg.connect(address.conninfo, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            kind = ConnectionRejected if _REJECTED.search(str(error)) else StoreUnavailable
            raise kind(f"Cannot reach {address}: {_cause(error)}.") from error
        self._watchdog = _Watchdog(self._db.fileno())
        try:
            self.run(_SESSION)
            self.backend = Backend(*self.run(_IDENTIFY_BACKEND)[0])
            if abandoned:
                self._terminate(abandoned)
        except StoreError:
            self.close()
            raise

    def run(
        self,
        statement: LiteralString,
        values: Mapping[str, object] | None = None,
        seconds: float = ANSWER_SECONDS,
    ) -> list[Any]:
        """Runs one statement and returns its rows.

        After a StoreError other than StoreUnavailable, nothing has changed.
        """
        with self._lock:
            deadline = self._watchdog.deadline = time.monotonic() + seconds
            try:
                cursor = self._db.execute(statement, values, binary=values is not None)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                if not self._db.closed:
                    raise StoreError(f"Cannot use {self.address}: {_cause(error)}.") from error
                self.broken, late = True, time.monotonic() >= deadline
                cause = f"no answer in {seconds:.0f} s" if late else _cause(error)
                raise StoreUnavailable(f"Lost {self.address}: {cause}.") from error
            finally:
                self._watchdog.deadline = math.inf

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._watchdog.close()

    def _terminate(self, backend: Backend) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while self.run(_TERMINATE, backend._asdict()):
            if time.monotonic() > deadline:
                raise StoreUnavailable(
                    f"Cannot use {self.address}: this server's last connection, process "
                    f"{backend.pid}, does not end."
                )
            time.sleep(_EXIT_SECONDS / 20)


class _Watchdog:
    """Shuts a socket down at its `deadline`, by `time.monotonic`.

    Neither TCP's timeouts nor PostgreSQL's own notice a database that has hung.
    """

    def __init__(self, descriptor: int) -> None:
        self.deadline = math.inf
        self._socket = socket.socket(fileno=os.dup(descriptor))
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._socket.close()

    def _watch(self) -> None:
        # The clock is read first: a statement that has ended by then is never taken for late.
        while (left := -time.monotonic() + self.deadline) > 0:
            if self._closed.wait(min(left, _WATCH_SECONDS)):
                return
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def _cause(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.DiskFull):
        return "its disk is full"
    text = error.diag.message_primary or str(error).partition("\n")[0]
    return text.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
