"""What every store promises."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from trimtab_server.store import MemoryStore, SqliteStore


@pytest.fixture(params=["memory", "sqlite"])
def open_store(request, tmp_path):
    """Opens the same store at each call."""
    memory = MemoryStore()
    return lambda: closing(memory if request.param == "memory" else SqliteStore(tmp_path))


def test_rows_come_back_in_key_order_after_reopening(open_store):
    with open_store() as store:
        assert list(store.load()) == []
        store.commit([(2**62, 1, b"last"), (7, 2, b"\x00\xff"), (0, 3, b"")], [])
    with open_store() as store:
        assert list(store.load()) == [(0, 3, b""), (7, 2, b"\x00\xff"), (2**62, 1, b"last")]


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
