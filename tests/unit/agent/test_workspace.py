"""Sticky disks on one node: the real supervisor, directories and collector, with no server."""

import asyncio
import os
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace
from uuid import UUID

import msgspec
import pytest

from tests.support.jobs import shell_job
from tests.unit.taskfiles.support import in_loop, link, make_alloc, until
from trimtab_agent import disk_space, pruning
from trimtab_agent.core.changes import Changes
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files import export_disk, import_disk
from trimtab_agent.host_mounts import unmount_below
from trimtab_agent.store import FileStore
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.config import ClientConfig
from trimtab_shared.jobspec import read_job
from trimtab_shared.link.messages import Assign, AssignedJob, Assignment
from trimtab_shared.link.requests import ExportDisk
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.node import NodeInfo

A, B, C = (str(UUID(int=number)) for number in (1, 2, 3))
DISK = "ephemeral_disk {\n sticky = true\n size = 200\n}"
JOB = read_job(shell_job("db", group=DISK), "db.hcl").check().job
ROWS = {"one": "1", "two": "2", "three": "3"}


def refuse(request):
    raise StreamError(507, "its files are missing")


NO_DISK = SimpleNamespace(up=True, changes=Changes(), open=refuse)  # the link


class IdleDriver:
    """It never gets as far as a start."""

    def inherited_environment(self):
        return {}

    async def runs(self):
        return []

    async def find(self, key):
        return None

    async def prepare(self, launch, progress):
        await asyncio.Event().wait()


class Node:
    def __init__(self, path):
        self.root = path / "alloc"
        self.root.mkdir(exist_ok=True)
        self.directories = AllocDirectories(self.root, ClientConfig(), NO_DISK, lambda: self.agent)
        self.agent = Supervisor(
            Runtime(
                node=NodeInfo(id="node", name="node", cpu=1000, memory_mb=1000),
                drivers={"raw_exec": IdleDriver()},
                sandboxes=None,
                store=FileStore(path / "records"),
                workspace=self.directories,
                prober=None,
                ask_server=None,
                now=count(1).__next__,
            )
        )

    def assign(self, id, run=True, **fields):
        jobs = {0: AssignedJob(0, msgspec.Raw(msgspec.msgpack.encode(JOB)))}
        assignment = Assignment(id, 0, "main", 0, run, **fields)
        self.agent.assign(Assign(jobs=jobs, allocations=(assignment,)))
        return self.agent.runner(id)

    def sync(self, cluster="cluster"):
        self.agent.connected(cluster, lambda _: None)
        self.agent.assign(Assign(complete=True))

    async def start(self, id, **fields):
        runner = self.assign(id, **fields)
        await until(lambda: runner.record.prepared)
        return runner

    async def stop(self, id, **fields):
        runner = self.assign(id, False, **fields)
        await until(lambda: runner.ended)

    async def leave_rows(self, id):
        await self.start(id)
        for name, text in ROWS.items():
            (self.root / id / "alloc/data" / name).write_text(text)
        await self.stop(id)

    def rows(self, id):
        return {path.name: path.read_text() for path in (self.root / id).glob("alloc/data/*")}

    async def collect(self):
        await pruning.prune(self.agent, self.directories, ClientConfig(), everything=True)
        await pruning.prune_unknown(self.agent, self.directories)


@asynccontextmanager
async def running(path):
    node = Node(path)
    node.sync()
    await node.agent.start()
    try:
        yield node
    finally:
        await node.agent.close()
        unmount_below(node.root)  # the secrets of allocations that still run


def messages(runner):
    return " ".join(event.message for event in runner.tasks["main"].state.events)


@in_loop
async def test_a_disk_is_collected_only_once_it_is_released(tmp_path):
    async with running(tmp_path) as node:
        await node.leave_rows(A)
        for keep_disk, left in ((None, ROWS), (True, ROWS), (False, {})):
            node.assign(A, False, ended=True, keep_disk=keep_disk)
            await node.collect()
            assert node.rows(A) == left


@pytest.mark.parametrize("damage", ["deleted", "garbled"])
@in_loop
async def test_a_disk_outlives_its_record(tmp_path, damage):
    async with running(tmp_path) as node:
        await node.leave_rows(A)
    record = tmp_path / f"records/{A}.record"
    record.unlink() if damage == "deleted" else record.write_text("junk")
    async with running(tmp_path) as node:
        await node.collect()
        await node.stop(A, ended=True, keep_disk=True)
        await node.start(B, inherits=A)
        assert node.rows(B) == ROWS


@in_loop
async def test_a_disk_skips_a_replacement_that_never_took_it_over(tmp_path):
    async with running(tmp_path) as node:
        await node.leave_rows(A)
        await node.stop(B, inherits=A)
        await node.start(C, inherits=B)
        assert node.rows(C) == ROWS


@pytest.mark.parametrize("renames", range(4))
@pytest.mark.parametrize("then", ["inherit from A", "inherit from B", "B is collected"])
@in_loop
async def test_a_handover_may_be_cut_off_at_any_point(tmp_path, monkeypatch, renames, then):
    rename, done = os.rename, count()

    def failing(*args, **options):
        if next(done) == renames:
            raise OSError("cut off")
        rename(*args, **options)

    async with running(tmp_path) as node:
        await node.leave_rows(A)
        monkeypatch.setattr(os, "rename", failing)
        second = node.assign(B, inherits=A)
        await until(lambda: second.ended or second.record.prepared)
        monkeypatch.undo()
        await node.stop(B, inherits=A)
    async with running(tmp_path) as node:
        node.assign(A, False, ended=True, keep_disk=True)
        node.assign(B, False, ended=True, inherits=A, keep_disk=then != "B is collected")
        await node.collect()
        await node.start(C, inherits=B if then == "inherit from B" else A)
        assert node.rows(C) == ROWS


@in_loop
async def test_a_missing_disk_is_waited_for(tmp_path):
    async with running(tmp_path) as node:
        runner = node.assign(B, inherits=A)
        await until(lambda: "its files are missing" in messages(runner))
        assert (runner.report().status, runner.report().lacks_disk) == ("pending", True)
        (make_alloc(tmp_path / "found") / "alloc/data/one").write_text("1")
        (tmp_path / "found").rename(node.root / A)
        await until(lambda: not runner.report().lacks_disk)
        assert node.rows(B) == {"one": "1"}


@pytest.mark.parametrize("inherits", ["", C])
@in_loop
async def test_the_disk_of_an_orphan_goes_to_its_slot_once_it_is_stopped(tmp_path, inherits):
    async with running(tmp_path) as node:
        await node.start(A)
        (node.root / A / "alloc/data/one").write_text("1")
        node.sync("restored")
        runner = node.assign(B, inherits=inherits)
        await until(lambda: "Waiting for orphan" in messages(runner))
        node.agent.stop_orphans()
        await until(lambda: runner.record.prepared)
        await node.collect()
        assert (node.rows(B), (node.root / A).exists()) == ({"one": "1"}, False)


@in_loop
async def test_a_disk_that_changes_on_its_way_is_refused(tmp_path):
    old, new = make_alloc(tmp_path / "old"), make_alloc(tmp_path / "new")
    (old / "alloc/data/rows").write_text("precious")

    def corrupting(stream):
        return SimpleNamespace(write=lambda data: stream.write(data.replace(b"cious", b"vious")))

    streams, _ = link(lambda _, stream: export_disk(old, corrupting(stream)))
    with streams.open(ExportDisk(A)) as stream, pytest.raises(StreamError, match="checksum"):
        await import_disk(new, stream)
    assert not list(new.glob("alloc/data/*"))


@in_loop
async def test_outgrowing_the_disk_size_gives_one_event_and_stops_nothing(tmp_path):
    async with running(tmp_path) as node:
        runner = await node.start(A)
        await disk_space.check_disk_sizes(node.agent, node.root)
        assert "ephemeral_disk.size" not in messages(runner)
        with (node.root / A / "alloc/data/large").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 201 << 20)
        for _ in range(2):
            await disk_space.check_disk_sizes(node.agent, node.root)
        (node.root / A / "alloc/data/large").unlink()
        assert messages(runner).count("ephemeral_disk.size is 200 MB") == 1
        assert not runner.record.stopping


@pytest.mark.parametrize(
    ("free_mb", "free_inodes", "was_low", "cause"),
    [
        (1100, 20_000, False, ""),
        (1000, 20_000, False, "space"),
        (1100, 20_000, True, "space"),
        (1600, 20_000, True, ""),
        (1600, 9_000, False, "inodes"),
    ],
)
def test_a_low_disk_is_reported(monkeypatch, tmp_path, free_mb, free_inodes, was_low, cause):
    mb, inodes = 1 << 20, 10**6
    disk = (mb, mb, 100_000, free_mb, free_mb, inodes, free_inodes, free_inodes, 0, 255)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result(disk))
    assert disk_space.why_disk_is_low(tmp_path, was_low=was_low).rpartition(" ")[2] == cause
