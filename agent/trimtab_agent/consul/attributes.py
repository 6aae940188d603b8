"""The node attributes that describe its Consul agent, under Nomad's names."""

import asyncio
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.consul.client import ConsulClient, ConsulError
from trimtab_shared.directories import write_private

REFRESH_SECONDS = 15


class _AgentConfig(msgspec.Struct):
    Datacenter: str
    NodeName: str
    Server: bool
    Version: str


class _AgentSelf(msgspec.Struct):
    Config: _AgentConfig


class ConsulAttributes:
    """They are kept while Consul is away, or jobs with a constraint on one would be moved."""

    def __init__(self, client: ConsulClient, path: Path) -> None:
        self._client = client
        self._path = path
        self.values: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self.values.update(msgspec.json.decode(path.read_bytes(), type=dict[str, str]))

    async def refresh(self) -> None:
        with suppress(ConsulError, OSError):
            config = (await self._client.read("agent/self", _AgentSelf)).Config
            values = {
                "consul.datacenter": config.Datacenter,
                "consul.server": str(config.Server).lower(),
                "consul.version": config.Version,
                "unique.consul.name": config.NodeName,
            }
            if values != self.values:
                self.values.update(values)
                write_private(self._path, msgspec.json.encode(values))

    async def run(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(REFRESH_SECONDS)
