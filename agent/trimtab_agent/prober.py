"""One attempt of an HTTP, TCP or gRPC health check."""

import asyncio

import aiohttp

from trimtab_agent.core.environment import host_and_port
from trimtab_agent.core.runtime import ProbeResult
from trimtab_agent.http_client import http_session
from trimtab_shared.failures import cause_of
from trimtab_shared.model.service import Check

MAX_OUTPUT_BYTES = 3 << 10
_TOO_MANY_REQUESTS = 429  # Consul treats this status as a warning


class NetworkProber:
    async def probe(self, check: Check, address: str, port: int) -> ProbeResult:
        try:
            if check.type == "http":
                return await _get(check, address, port)
            if check.type == "grpc":
                from trimtab_agent.grpc_check import ask_health  # slow to import, and rarely used

                return await ask_health(check, address, port)
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, address, port
            )
            transport.close()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return ProbeResult(False, f"{host_and_port(address, port)}: {cause_of(error)}")
        return ProbeResult(True, "connected")


async def _get(check: Check, address: str, port: int) -> ProbeResult:
    """Run an HTTP check on a new connection, to test that the task still accepts new ones."""
    secure = check.protocol == "https"
    origin = f"{'https' if secure else 'http'}://{host_and_port(address, port)}"
    async with (
        http_session(timeout=aiohttp.ClientTimeout()) as http,
        http.request(
            check.method or "GET",
            f"{origin}/{check.path.removeprefix('/')}",
            headers=[(name, value) for name, values in check.header.items() for value in values],
            data=check.body.encode() or None,
            skip_auto_headers=("Content-Type",),
            ssl=not check.tls_skip_verify,
            server_hostname=(secure and check.tls_server_name) or None,
        ) as response,
    ):
        if response.status < 400:
            return ProbeResult(True, f"status {response.status}", response.status)
        body = (await response.content.read(MAX_OUTPUT_BYTES)).decode(errors="replace")
        return ProbeResult(False, body, response.status, response.status == _TOO_MANY_REQUESTS)
