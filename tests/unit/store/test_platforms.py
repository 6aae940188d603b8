"""What the stores need of their host: root certificates, and a version of SQLite."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from tests.support import run_cli, wait_for
from tests.support.postgres import Postgres, sql
from trimtab_server.store import SqliteStore, StoreUnavailable
from trimtab_server.store.postgres.connection import Address, PostgresConnection


def test_a_new_database_needs_no_serialize(tmp_path, monkeypatch):
    class Before336(sqlite3.Connection):
        serialize = deserialize = None

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Before336))
    with closing(SqliteStore(tmp_path)) as store:
        store.commit([(1, 1, b"row")], [])
        assert list(store.load()) == [(1, 1, b"row")]


def test_verify_full_trusts_the_systems_store_unless_other_roots_are_named(tmp_path, monkeypatch):
    def connect(query):
        with closing(PostgresConnection(Address(f"{url}?{query}"))) as connection:
            return connection.run("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    run_cli("init", "-server=127.0.0.1")
    keys = tmp_path / "trimtab-cluster/server"
    with closing(Postgres()) as postgres:
        url = postgres.new_database()
        postgres.serve_tls(keys / "server.pem", keys / "server-key.pem")
        wait_for(lambda: sql(url, "SELECT 1 WHERE current_setting('ssl')::bool"))
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            connect("sslmode=verify-full")
        monkeypatch.setenv("SSL_CERT_FILE", str(keys / "ca.pem"))  # OpenSSL's name for the store
        assert connect("sslmode=verify-full") == connect("sslrootcert=system") == [(True,)]
        with pytest.raises(StoreUnavailable, match=r"other\.pem"):
            connect("sslmode=verify-full&sslrootcert=other.pem")
