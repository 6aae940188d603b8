"""The agent's files of state. Those in `format-1` are as its first release wrote them."""

import asyncio
import os
import shutil
import stat
from pathlib import Path

import msgspec
import pytest

from trimtab_agent.core.records import UnreadableAlloc
from trimtab_agent.drivers.process.run import RunRecord
from trimtab_agent.identity import load_identity
from trimtab_agent.servers import Servers
from trimtab_agent.store import FileStore

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "state")


def test_format_1_is_still_read(directory):
    (record,) = FileStore(directory).load()
    assert record.spec.reservation.name == "web.main[0]"
    assert [port.label for port in record.spec.assignment.ports] == ["http"]
    assert record.spec.group.tasks[0].config["command"] == "/bin/sh"
    task = record.tasks["main"]
    assert (record.prepared, task.state.state, task.run, task.restarts.count) == (
        True,
        "running",
        1,
        1,
    )
    run = msgspec.json.decode((directory / "run.json").read_bytes(), type=RunRecord)
    stored_then = msgspec.structs.replace(record.spec.reservation, namespace="")
    assert (run.reservation, run.number) == (stored_then, 1)
    stored = msgspec.json.decode((directory / "run.json").read_bytes())
    assert msgspec.json.decode(msgspec.json.encode(run)).keys() >= stored.keys()
    identity = load_identity([directory / "node.json"])
    assert (identity.id, identity.secret) == ("0b5c8f0e-1111-4222-8333-444455556666", "an example")


def test_a_record_is_synced_with_its_directories_only_on_request(directory, monkeypatch):
    store, synced = FileStore(directory), []
    (record,) = store.load()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    store.save(record)
    assert not synced
    asyncio.run(store.sync(record.spec.id))
    paths = (directory / f"{record.spec.id}.record", directory, directory.parent)
    assert synced == [path.stat().st_ino for path in paths]


def test_a_record_is_saved_with_mode_600_and_deleted(directory, tmp_path):
    (record,) = FileStore(directory).load()
    store = FileStore(tmp_path / "new")
    store.save(record)
    assert store.load() == [record]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "new").iterdir()] == [0o600]
    store.delete(record.spec.id)
    assert store.load() == []


def test_a_damaged_record_is_reported_and_the_others_load(directory):
    (record,) = FileStore(directory).load()
    (path,) = directory.glob("*.record")
    intact = path.read_bytes()
    for at in range(0, len(intact), 7):
        for damaged in (intact[:at], intact[:at] + bytes([intact[at] ^ 0x55]) + intact[at + 1 :]):
            (directory / "other.record").write_bytes(damaged)
            assert FileStore(directory).load() == [record, UnreadableAlloc("other")]


def test_a_record_in_a_newer_format_is_kept_until_its_allocation_is_deleted(directory, caplog):
    (record,) = FileStore(directory).load()
    (path,) = directory.glob("*.record")
    path.write_bytes(
        msgspec.msgpack.encode(msgspec.msgpack.decode(path.read_bytes()) | {"version": 2})
    )
    newer, store = path.read_bytes(), FileStore(directory)
    assert (store.load(), path.read_bytes()) == ([UnreadableAlloc(record.spec.id)], newer)
    assert "newer release" in caplog.text
    store.save(record)
    assert (store.load(), path.with_suffix(".unreadable").read_bytes()) == ([record], newer)
    store.delete(record.spec.id)
    assert not list(directory.glob(f"{record.spec.id}*"))


def test_a_failure_to_save_is_logged_once(directory, caplog):
    (record,) = FileStore(directory).load()
    store = FileStore(directory / "node.json" / "below")
    store.save(record)
    store.save(record)
    assert caplog.text.count("cannot save") == 1


def test_either_identity_file_repairs_the_other(tmp_path):
    copies = [tmp_path / "a", tmp_path / "b"]
    identity = load_identity(copies)
    for copy in copies:
        copy.write_text("{}")
        assert load_identity(copies) == identity
    assert load_identity([tmp_path / "c"]) != identity


def test_learned_servers_last_until_the_agent_is_pointed_elsewhere(tmp_path):
    Servers(tmp_path / "servers").learn(["a:1"], ["b:1", "a:1", "c:1"])
    servers = Servers(tmp_path / "servers")
    assert [servers.next(["a:1"]) for _ in range(4)] == ["a:1", "b:1", "c:1", "a:1"]
    assert servers.known(["other:1"]) == ["other:1"]
