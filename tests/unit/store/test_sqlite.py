import os
import resource
import sqlite3
import subprocess
import sys
from base64 import b64encode
from contextlib import closing

import pytest

from trimtab_server.store import EncryptionKey, SqliteStore, StoreError

ROWS = [(key, 1, b"body of %04d" % key * 10) for key in range(500)]


@pytest.fixture
def database(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(ROWS, [])
    return store.path


def stored(directory, *migrations):
    with closing(SqliteStore(directory, migrations)) as store:
        return list(store.load())


def test_a_directory_has_one_owner_at_a_time(tmp_path):
    with closing(SqliteStore(tmp_path)), pytest.raises(StoreError, match=f"pid {os.getpid()}"):
        SqliteStore(tmp_path)
    assert stored(tmp_path) == []


def test_only_the_owner_reads_the_files(tmp_path):
    directory = tmp_path / "a b?#" / "server"
    with closing(SqliteStore(directory)) as store:
        store.commit(ROWS, [])
        EncryptionKey(directory, {}).save()
        modes = {path.name: path.stat().st_mode & 0o777 for path in directory.iterdir()}
    assert "state.db-wal" in modes
    assert set(modes.values()) == {0o600}
    assert directory.stat().st_mode & 0o777 == 0o700


def test_a_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="file/server: Not a directory"):
        SqliteStore(tmp_path / "file" / "server")


def test_a_failed_commit_leaves_nothing_and_the_next_one_works(database):
    large = [(key, 2, bytes(4000)) for key in range(2000)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(SqliteStore(database.parent)) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(StoreError, match=r"Cannot write to .*state\.db"):
                store.commit(large, [1])
            assert list(store.load()) == ROWS
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        store.commit(large, [])
    assert stored(database.parent) == large


def test_a_full_disk_is_named(database):
    with closing(SqliteStore(database.parent)) as store:
        store._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StoreError, match="the disk is full"):
            store.commit([(1, 1, bytes(1 << 20))], [])


WRITER = """
import itertools, pathlib, sys
from trimtab_server.store import SqliteStore
store = SqliteStore(pathlib.Path(sys.argv[1]))
for turn in itertools.count():
    store.commit([(key, 1, b"%d" % turn) for key in range(200)], [])
    print(turn, flush=True)
"""


def test_a_killed_writer_loses_no_commit_and_tears_none(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        acknowledged = [writer.stdout.readline() for _ in range(20)]
        writer.kill()
        acknowledged += writer.stdout.read().split()
    (body,) = {body for _, _, body in stored(tmp_path)}
    assert int(body) >= int(acknowledged[-1])


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="emptied"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: b"not a database" * 100, id="overwritten"),
        pytest.param(lambda data: data[:8192] + bytes(4096) + data[12288:], id="a lost page"),
        pytest.param(lambda data: data.replace(b"of 0250", b"of 0251", 1), id="one bit"),
    ],
)
def test_a_damaged_database_is_refused_and_left_alone(database, damage):
    damaged = damage(database.read_bytes())
    database.write_bytes(damaged)
    for _ in range(2):  # The first refusal gave the lock back.
        with pytest.raises(StoreError, match=r"state\.db is damaged"):
            SqliteStore(database.parent)
    assert database.read_bytes() == damaged


def test_the_database_of_another_program_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.execute("CREATE TABLE other (x)")
    with pytest.raises(StoreError, match="not a trimtab database"):
        SqliteStore(tmp_path)


def test_a_newer_database_stays_the_same_to_the_byte(database):
    stored(database.parent, list)
    before = database.read_bytes()
    with pytest.raises(StoreError, match="newer trimtab"):
        stored(database.parent)
    assert database.read_bytes() == before


def kept_key(directory, environ):
    key = EncryptionKey(directory, environ)
    key.save()
    return key.secret


def test_the_key_file_is_made_once_and_moves_to_the_environment(tmp_path):
    key = kept_key(tmp_path / "a", {})
    assert len(key) == 32
    assert kept_key(tmp_path / "a", {}) == key != kept_key(tmp_path / "b", {})
    environ = {"TRIMTAB_ENCRYPTION_KEY": (tmp_path / "a" / "encryption.key").read_text()}
    assert kept_key(tmp_path / "c", environ) == key
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize("text", ["hunter2!", "é", b64encode(bytes(16)).decode()])
def test_a_bad_key_is_refused_without_being_shown(tmp_path, text):
    with pytest.raises(StoreError, match="TRIMTAB_ENCRYPTION_KEY must hold 32 bytes") as refusal:
        kept_key(tmp_path, {"TRIMTAB_ENCRYPTION_KEY": text})
    assert text not in str(refusal.value)
