"""Follows what templates read from Consul, with one blocking query for all that read the same."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from trimtab_agent.consul.client import ConsulClient, ConsulError
from trimtab_agent.core.changes import Changes
from trimtab_agent.templates import consul_replies as replies
from trimtab_agent.templates.messages import InputKey, InputValue

log = logging.getLogger(__name__)

# Consul allows a client 200 connections by default, and registration needs some. Inputs beyond this
# number are polled.
MOST_BLOCKING = 128
POLL_SECONDS = 5
RETRY_SECONDS = 2
SPACING_SECONDS = 0.1
_READS_AT_ONCE = 16


class _Route(NamedTuple):
    path: str  # the input's name follows it
    reply: Any
    query: dict[str, str] = {}


_ROUTES = {
    "Consul key": _Route("kv/", list[replies.KvEntry]),
    "Consul keys": _Route("kv/", list[replies.KvEntry], {"recurse": ""}),
    "Consul service": _Route("health/service/", list[replies.HealthEntry]),
    "Consul services": _Route("catalog/services", dict[str, list[str] | None]),
    "Consul node": _Route("catalog/node/", replies.NodeServices | None),
    "Consul nodes": _Route("catalog/nodes", list[replies.CatalogNode]),
}
_TOKEN_ADVICE = "templates use no token unless client.template.use_client_consul_token is set"


class _Self(msgspec.Struct):
    Member: dict[str, Any]


class _Watch:
    def __init__(self) -> None:
        self.latest: InputValue | str | None = None  # text says why there is no value
        self.changes = Changes()
        self.followers = 0
        self.task: asyncio.Task[None] | None = None


class ConsulInputs:
    def __init__(self, client: ConsulClient, uses_token: Callable[[], bool]) -> None:
        self._client = client
        self._uses_token = uses_token
        self._watches: dict[InputKey, _Watch] = {}
        self._blocking = asyncio.Semaphore(MOST_BLOCKING)
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)

    async def follow(
        self,
        key: InputKey,
        on_value: Callable[[InputValue], None],
        on_problem: Callable[[str], None],
    ) -> None:
        """Call `on_value` now and at each change, until cancelled."""
        watch = self._watches.setdefault(key, _Watch())
        watch.task = watch.task or asyncio.create_task(self._keep_reading(key, watch))
        watch.followers += 1
        seen: InputValue | str | None = None
        try:
            while True:
                await watch.changes.until(lambda: watch.latest != seen)
                if isinstance(seen := watch.latest, InputValue):
                    on_value(seen)
                else:
                    on_problem(f"Cannot read {key}: {seen}")
        finally:
            watch.followers -= 1
            if not watch.followers:
                del self._watches[key]
                watch.task.cancel()

    async def _keep_reading(self, key: InputKey, watch: _Watch) -> None:
        index = 0
        while True:
            blocks = index and not self._blocking.locked()
            pause = POLL_SECONDS if index and not blocks else SPACING_SECONDS
            try:
                async with self._blocking if blocks else self._reading:
                    watch.latest, found = await self._read(key, index if blocks else 0)
                index = found if found >= index else 0  # it falls when Consul's state is restored
                pause = pause if found else POLL_SECONDS
            except ConsulError as error:
                lacks_token = error.status == 403 and not self._uses_token()
                watch.latest = f"{error} ({_TOKEN_ADVICE})" if lacks_token else str(error)
                index, pause = 0, RETRY_SECONDS
            watch.changes.notify()
            await asyncio.sleep(pause)

    async def _read(self, key: InputKey, after_index: int) -> tuple[InputValue, int]:
        client, route, anonymous = self._client, _ROUTES[key.kind], not self._uses_token()
        name, _, datacenter = key.name.partition("@")
        if key.kind == "Consul node" and not name:
            name = str((await client.read("agent/self", _Self)).Member.get("Name", ""))
        path, query = route.path + name, route.query | ({"dc": datacenter} if datacenter else {})
        reply = await client.request(
            "GET", path, query, anonymous=anonymous, after_index=after_index
        )
        value = reply.body and client.decode(reply.body, route.reply)
        if not value and anonymous and client.token:
            # Consul leaves out of a list what the caller may not read, and does not say so.
            with_token = (await client.request("GET", path, query)).body
            if with_token and client.decode(with_token, route.reply):
                # It may also have been written between the two requests.
                again = (await client.request("GET", path, query, anonymous=True)).body
                if not (value := again and client.decode(again, route.reply)):
                    raise ConsulError("Consul shows it only to a token", 403)
        if not value:
            return InputValue(), reply.change_index
        if key.kind == "Consul key":
            return InputValue(content=value[0].Value or b""), reply.change_index
        # Encoded again without the fields that no template sees, whose changes are none to it.
        return InputValue(content=msgspec.msgpack.encode(value, order="sorted")), reply.change_index
