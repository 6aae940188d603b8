"""What every store promises."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from trimtab_server.store import MemoryStore, SqliteStore, StoreError
from trimtab_server.store.election import SingleServerElection

ROWS = [(key, 1, b"body of %d" % key) for key in range(50)]

durable = pytest.mark.parametrize("open_store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_store(request, tmp_path, candidate):
    """Opens the same store at each call, as a release with these migrations would."""
    memory = MemoryStore()
    url = request.getfixturevalue("url") if request.param == "postgres" else None

    @contextmanager
    def opened(*migrations):
        if url:
            election = candidate(url, "only", migrations=migrations)
        else:
            durable = request.param == "sqlite"
            election = SingleServerElection(
                SqliteStore(tmp_path, migrations) if durable else memory
            )
        with closing(election):
            yield election.poll().store

    return opened


@pytest.fixture
def stored(open_store):
    """Fills the store, and gives a way to read it."""

    def read(*migrations):
        with open_store(*migrations) as store:
            return list(store.load())

    with open_store() as store:
        store.commit(ROWS, [])
    return read


def test_rows_come_back_in_key_order_after_reopening(open_store):
    with open_store() as store:
        assert list(store.load()) == []
        store.commit([(2**62, 1, b"last"), (7, 2, b"\x00\xff"), (0, 3, b"")], [])
    with open_store() as store:
        assert list(store.load()) == [(0, 3, b""), (7, 2, b"\x00\xff"), (2**62, 1, b"last")]


def test_a_commit_of_thousands_of_rows_is_kept_whole(open_store):
    rows = [(key, 1, b"%d" % key) for key in range(5000)]
    with open_store() as store:
        store.commit(rows, range(0, 5000, 2))
        assert list(store.load()) == rows[1::2]


def test_the_last_put_wins_and_deletes_follow_puts(open_store):
    with open_store() as store:
        store.commit([(1, 1, b"a"), (2, 1, b"b")], [])
        store.commit([(1, 1, b"x"), (1, 2, b"y"), (3, 1, b"c")], [2, 3, 99])
        assert list(store.load()) == [(1, 2, b"y")]


def test_a_worker_thread_commits_a_large_batch(open_store):
    rows = [(key, key % 5, b"%d" % key * 20) for key in range(100_000)]
    with open_store() as store, ThreadPoolExecutor(1) as worker:
        worker.submit(store.commit, rows, []).result()
        assert list(store.load()) == rows


def test_a_commit_may_only_delete(open_store, stored):
    with open_store() as store:
        store.commit([], range(1, 50))
    assert stored() == ROWS[:1]


@pytest.mark.parametrize("rows", [[(3, 7, b"changed"), (99, 1, b"new")], []])
def test_replacing_leaves_no_other_row(open_store, stored, rows):
    with open_store() as store:
        store.replace(rows)
    assert stored() == rows


def shout(rows):
    return ((key, kind, body.upper() + b"!") for key, kind, body in rows)


def keep_two(rows):
    return [(key + 1000, 9, body) for key, _, body in rows if key < 2]


@durable
def test_each_migration_runs_once_and_in_order(stored):
    assert stored(shout) == list(shout(ROWS))
    for _ in range(2):
        assert stored(shout, keep_two, shout) == list(shout(keep_two(shout(ROWS))))


@durable
def test_a_failed_migration_changes_nothing(stored):
    with pytest.raises(StoreError, match="from format 2 to 3: ZeroDivisionError"):
        stored(shout, lambda rows: (1 / 0 for _ in rows))
    assert stored() == ROWS


@durable
def test_a_newer_database_is_refused_and_left_alone(stored):
    newer = stored(shout)
    with pytest.raises(StoreError, match=r"newer trimtab.*version 2"):
        stored()
    assert stored(shout) == newer
