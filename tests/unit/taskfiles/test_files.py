import asyncio
import os

import pytest

from tests.unit.taskfiles.support import contents, in_loop, link, make_alloc, until
from trimtab_agent.files import export_disk, import_disk, serve, take_over_disk
from trimtab_shared.link.requests import (
    ExportDisk,
    FileChunk,
    FileInfo,
    ListFiles,
    ReadFile,
    ReadLogs,
    StatFile,
)
from trimtab_shared.link.streams import StreamError


def client(alloc, ended=lambda _: False):
    return link(lambda request, stream: serve(request, alloc, stream, ended))[0]


async def read(streams, request, into=None):
    into = bytearray() if into is None else into
    with streams.open(request) as stream:
        async for chunk in stream.values(FileChunk):
            into += chunk.data
    return bytes(into)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, b"abcdefgh"),
        ({"offset": 4}, b"efgh"),
        ({"offset": 99}, b""),
        ({"offset": 4, "from_end": True}, b"efgh"),
        ({"offset": 99, "from_end": True}, b"abcdefgh"),
        ({"from_end": True}, b"gh"),
        ({"kind": "stderr"}, b""),
    ],
)
@in_loop
async def test_offsets_count_across_log_files(alloc, where, expected):
    for name, text in {"8": "abc", "9": "def", "10": "gh", "stdout.0": "no", "011": "no"}.items():
        (alloc / f"alloc/logs/web.stdout.{name}").write_text(text)
    os.mkfifo(alloc / "alloc/logs/web.stdout.12")
    assert await read(client(alloc), ReadLogs("a", "web", **where)) == expected


@in_loop
async def test_following_logs_loses_nothing_to_rotation(alloc):
    ended, got, written = False, bytearray(), b""
    request = ReadLogs("a", "web", follow=True)
    reading = asyncio.create_task(read(client(alloc, lambda _: ended), request, got))
    for number in range(6):
        for part in range(2):
            line = f"{number}.{part}\n".encode() * 30_000
            with (alloc / f"alloc/logs/web.stdout.{number}").open("ab") as file:
                file.write(line)
            written += line
            if not part:
                await until(lambda size=len(written): len(got) == size)  # noqa: B008
        (alloc / f"alloc/logs/web.stdout.{number - 1}").unlink(missing_ok=True)
    ended = True
    assert await reading == written


@in_loop
async def test_parts_of_a_file(alloc):
    (alloc / "web/local/f").write_text("0123456789")
    streams = client(alloc)
    assert await read(streams, ReadFile("a", "web/local/f", offset=2, limit=3)) == b"234"
    assert await read(streams, ReadFile("a", "/web/local/f", offset=2, from_end=True)) == b"89"
    assert await read(streams, ReadFile("a", "web/local/f", offset=1 << 62)) == b""


@in_loop
async def test_following_a_file_that_is_truncated_replaced_and_deleted(alloc):
    path, got = alloc / "web/local/f", bytearray()
    path.write_text("first")
    request = ReadFile("a", "web/local/f", follow=True)
    reading = asyncio.create_task(read(client(alloc), request, got))
    await until(lambda: got == b"first")
    path.write_text("2")
    await until(lambda: got == b"first2")
    (alloc / "new").write_text("third")
    (alloc / "new").rename(path)
    await until(lambda: got == b"first2third")
    path.unlink()
    assert await reading == b"first2third"


@in_loop
async def test_listing_and_describing(alloc):
    (alloc / "web/local/text").write_text("é" * 300)
    (alloc / os.fsdecode(b"web/local/\xff")).write_bytes(b"\0")
    os.mkfifo(alloc / "web/local/fifo")
    streams = client(alloc)
    listing = await streams.ask(ListFiles("a", "web/local"), list[FileInfo])
    assert [(i.name, i.mode[0]) for i in listing] == [("fifo", "p"), ("text", "-"), ("\ufffd", "-")]
    text = await streams.ask(StatFile("a", "web/local/text"), FileInfo)
    assert (text.size, text.content_type) == (600, "text/plain; charset=utf-8")
    assert (await streams.ask(StatFile("a", "/"), FileInfo)).is_dir
    assert (await streams.ask(StatFile("a", "web/local/fifo"), FileInfo)).mode[0] == "p"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (ReadFile("a", "web/secrets/token"), 403),
        (ReadFile("a", "web/local/../secrets/token"), 403),
        (ReadFile("a", "web/local/token"), 403),
        (ListFiles("a", "web/secrets"), 403),
        (StatFile("a", "web/secrets/token"), 403),
        (ReadFile("a", "web/private/templates.json"), 403),
        (ReadFile("a", "../outside/file"), 403),
        (ReadLogs("a", "web"), 403),
        (ReadFile("a", "web/local/fifo"), 400),
        (ReadFile("a", "web"), 400),
        (ReadFile("a", "nothing"), 404),
    ],
)
@in_loop
async def test_private_special_and_missing_files_are_refused(alloc, outside, request_, status):
    (alloc / "web/secrets/token").write_text("secret")
    (alloc / "web/local/token").symlink_to("../secrets/token")
    os.mkfifo(alloc / "web/local/fifo")
    (alloc / "alloc/logs").rmdir()
    (alloc / "alloc/logs").symlink_to(outside)
    with pytest.raises(StreamError) as refusal:
        await client(alloc).ask(request_, object)
    assert refusal.value.status == status
    assert str(alloc) not in str(refusal.value)


async def migrate(old, new):
    streams, _ = link(lambda _, stream: export_disk(old, stream))
    with streams.open(ExportDisk("a")) as stream:
        await import_disk(new, stream)


@pytest.mark.parametrize("move", [migrate, take_over_disk])
@in_loop
async def test_a_disk_arrives_whole(alloc, outside, tmp_path, move):
    disk = {"alloc/data/db/" + "é" * 90: os.urandom(3_000_001), "web/local/empty": b""}
    rest = ("web/secrets/token", "alloc/logs/web.stdout.0", "alloc/tmp/t", "other/local/dropped")
    (alloc / "alloc/data/db").mkdir(mode=0o700)
    for path, data in (disk | dict.fromkeys(rest, b"x")).items():
        (alloc / path).write_bytes(data)
    (alloc / "web/local/link").symlink_to(outside)
    os.mkfifo(alloc / "web/local/fifo")
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    for path, mode in (("alloc/data", 0o750), ("web/local/empty", 0o751)):
        os.chown(alloc / path, owner, -1)
        (alloc / path).chmod(mode)
    os.utime(alloc / "web/local/empty", (1000, 1000))
    new = make_alloc(tmp_path / "new", ["web"])

    await move(alloc, new)

    assert contents(new) == disk
    assert (new / "web/local/link").readlink() == outside
    file, data = (new / "web/local/empty").stat(), (new / "alloc/data").stat()
    assert (file.st_uid, file.st_mode & 0o777, file.st_mtime) == (owner, 0o751, 1000)
    assert (data.st_uid, data.st_mode & 0o777) == (owner, 0o750)
    assert (new / "alloc/data/db").stat().st_mode & 0o777 == 0o700
    assert sorted(path.name for path in new.iterdir()) == ["alloc", "web"]


@pytest.mark.parametrize("move", [migrate, take_over_disk])
@in_loop
async def test_a_disk_replaced_by_a_link_is_not_followed(alloc, tmp_path, move):
    (alloc / "web/secrets/token").write_text("secret")
    (alloc / "alloc/data").rmdir()
    (alloc / "alloc/data").symlink_to("../web/secrets")
    new = make_alloc(tmp_path / "new")
    await move(alloc, new)
    assert contents(new) == {}


@pytest.mark.parametrize("ending", ["link lost", "cancelled"])
@in_loop
async def test_an_interrupted_migration_leaves_no_files(alloc, tmp_path, ending):
    (alloc / "alloc/data/a").write_text("small")
    (alloc / "alloc/data/b").write_bytes(bytes(2_000_000))
    new = make_alloc(tmp_path / "new")

    class Stalling:
        def __init__(self, stream):
            self.stream = stream

        async def write(self, piece):
            await self.stream.write(piece)
            await asyncio.Event().wait()

    streams, _ = link(lambda _, stream: export_disk(alloc, Stalling(stream)))
    with streams.open(ExportDisk("a")) as stream:
        importing = asyncio.create_task(import_disk(new, stream))
        await until((new / ".incoming/alloc/data/a").exists)
        streams.abort() if ending == "link lost" else importing.cancel()
        with pytest.raises(StreamError if ending == "link lost" else asyncio.CancelledError):
            await importing
    assert contents(new) == {}
