"""Streams between two ends of a link, and what happens when one end breaks the rules."""

import asyncio

import pytest

from trimtab_shared.link import streams
from trimtab_shared.link.messages import Close, Credit, Data, Open, encode
from trimtab_shared.link.requests import Exec, Leave
from trimtab_shared.link.streams import WINDOW_BYTES, ProtocolError, StreamError, Streams

EXEC = Exec("alloc", "task", ("cat",))


async def stall(request, stream):
    await asyncio.Future()


def linked(handler):
    """The dialling end of a link whose other end answers with `handler`."""
    later = asyncio.get_running_loop().call_soon
    near = Streams(lambda frame: later(far.receive, frame), stall, dialled=True)
    far = Streams(lambda frame: later(near.receive, frame), handler, dialled=False)
    return near


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def test_a_writer_waits_for_its_reader_and_blocks_no_other_stream():
    written = []

    async def flood(request, stream):
        for number in range(100):
            await stream.write(bytes([number]) * (WINDOW_BYTES // 4))
            written.append(request)

    async def scenario():
        near = linked(flood)
        with near.open(EXEC) as unread, near.open(Leave()) as read:
            assert [piece[0] async for piece in read.values(bytes)] == list(range(100))
            assert written.count(EXEC) == 4
            assert len([piece async for piece in unread.values(bytes)]) == 100

    asyncio.run(scenario())


def test_closing_a_stream_cancels_the_handler_and_losing_the_link_fails_the_reader():
    ended = []

    async def wait(request, stream):
        try:
            await asyncio.Future()
        finally:
            ended.append(request)

    async def scenario():
        near = linked(wait)
        with near.open(EXEC) as dropped:
            await settle()
        await settle()
        assert ended == [EXEC]
        assert await dropped.read(bytes) is None
        with near.open(Leave()) as stream:
            near.abort()
            with pytest.raises(StreamError, match="the link was lost"):
                await stream.read(bytes)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "frames",
    [
        [Open(2, EXEC)],
        [Open(-1, EXEC)],
        [Open(1, EXEC), Open(1, EXEC)],
        [Open(3, EXEC), Close(3), Open(1, EXEC)],
        [Open(1, Leave()), Data(1, encode(1))],
        [Open(1, EXEC), Data(1, bytes(WINDOW_BYTES)), Data(1, b"")],
        [Open(1, EXEC), *[Data(1, b"")] * (WINDOW_BYTES // streams.FRAME_BYTES + 1)],
        [Open(1, EXEC), Credit(1, 1)],
        [Open(1, EXEC), Credit(1, -1)],
    ],
)
def test_a_protocol_violation_ends_the_link(frames):
    async def scenario():
        server = Streams([].append, stall, dialled=False)
        for frame in frames[:-1]:
            server.receive(frame)
        with pytest.raises(ProtocolError):
            server.receive(frames[-1])

    asyncio.run(scenario())


@pytest.mark.parametrize("frame", [Data(2, b"\xc1"), Data(2, encode("text")), Close(2, 101)])
def test_a_malformed_answer_fails_its_request_alone(frame):
    async def scenario():
        server = Streams([].append, stall, dialled=False)
        with server.open(EXEC) as stream:
            server.receive(frame)
            with pytest.raises(StreamError) as failure:
                await stream.read(int)
        assert failure.value.status == 502

    asyncio.run(scenario())


def test_requests_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(streams, "MOST_SERVED", 2)

    async def scenario():
        near = linked(stall)
        with near.open(EXEC), near.open(EXEC), pytest.raises(StreamError) as failure:
            await near.tell(Leave())
        assert failure.value.status == 429

    asyncio.run(scenario())
