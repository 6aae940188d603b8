"""Replies whose headers are larger, or more, than an HTTP library takes by default."""

import asyncio

import pytest

from trimtab_agent.artifacts.http import Download
from trimtab_agent.artifacts.source import parse_source
from trimtab_agent.prober import NetworkProber
from trimtab_shared.model.service import Check


@pytest.mark.parametrize(
    "headers",
    [b"Content-Security-Policy: " + b"x" * 9000 + b"\r\n", b"Set-Cookie: a=b\r\n" * 300],
    ids=["long", "many"],
)
def test_a_check_passes_and_an_artifact_arrives(headers):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n" + headers + b"\r\nok")
        writer.close()

    async def ask():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            result = await NetworkProber().probe(Check(type="http", path="/"), "127.0.0.1", port)
            source = parse_source(f"http://127.0.0.1:{port}/file", {})
            async with Download(source, {}, False, 0, "").pieces() as pieces:
                return result.status_code, b"".join([piece async for piece in pieces])

    assert asyncio.run(ask()) == (200, b"ok")
