"""A database that answers, but does not finish a write."""

from contextlib import closing, contextmanager

import psycopg
import pytest

from tests.support import wait_for
from tests.support.postgres import Postgres, sql
from trimtab_server.store import StoreUnavailable
from trimtab_server.store.postgres.connection import PostgresConnection

ROWS = [(key, 1, b"body") for key in range(1, 6)]


@pytest.fixture(scope="module")
def postgres():
    """One of its own: a missing standby stalls every database."""
    with closing(Postgres()) as own:
        yield own


@contextmanager
def held_lock(url):
    with psycopg.connect(url) as operator:
        operator.execute("LOCK TABLE trimtab_lease")
        yield


@contextmanager
def missing_standby(url):
    def expect(names):
        sql(url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        sql(url, "SELECT pg_reload_conf()")
        in_force = "SELECT 1 WHERE current_setting('synchronous_standby_names') = %s"
        wait_for(lambda: sql(url, in_force, names))

    expect("absent")
    try:
        yield
    finally:
        expect("")


def backends(url):
    ours = "application_name = 'trimtab' AND datname = current_database()"
    return len(sql(url, f"SELECT pid FROM pg_stat_activity WHERE {ours}"))


def is_away(election):
    try:
        election.poll()
    except StoreUnavailable as error:
        return "no answer" in str(error)
    return False


@pytest.mark.parametrize("stall", [held_lock, missing_standby])
def test_a_stalled_database_is_not_filled_with_connections(url, candidate, stall, monkeypatch):
    election = candidate(url, "a")
    old = election.poll().store
    old.commit(ROWS, [])
    monkeypatch.setattr(PostgresConnection.run, "__defaults__", (None, 1.0))
    with stall(url):
        for _ in range(3):
            wait_for(lambda: is_away(election))
            assert backends(url) == 1
    monkeypatch.undo()
    assert list(election.poll().store.load()) == ROWS
    assert backends(url) == 1
    with pytest.raises(StoreUnavailable):
        old.commit([], [1])


def test_the_lease_is_renewed_during_a_load_and_a_takeover_ends_it(url, candidate, monkeypatch):
    monkeypatch.setattr("trimtab_server.store.postgres.records._PAGE_ROWS", 2)
    election = candidate(url, "a")
    store = election.poll().store
    store.commit(ROWS, [])
    assert [row for row in store.load() if election.poll().store is store] == ROWS

    rows = store.load()
    next(rows)
    assert candidate(url, "a").poll().store
    with pytest.raises(StoreUnavailable, match="no longer leads"):
        list(rows)
