"""Sends the whole catalogue to the agents that answer DNS, and then each change to it."""

import asyncio
from collections import OrderedDict
from itertools import takewhile

import msgspec

from trimtab_server.api import watch
from trimtab_server.control.plane import ControlPlane
from trimtab_server.state.catalogue import catalogue_changes, listed
from trimtab_server.state.records.cluster import Namespace
from trimtab_server.state.transaction import ChangeSet
from trimtab_shared.link.catalogue import CatalogueUpdate, ListedService
from trimtab_shared.link.messages import encode
from trimtab_shared.link.streams import Stream, StreamError

SLICE = 1_000  # allocations that are encoded, or sent, in one pass of the event loop
CHANGES_KEPT = 20_000  # an agent that is further behind starts over
SPACING_SECONDS = 0.1  # changes that follow each other within this time are sent as one
QUIET_SECONDS = 300

_SUBJECTS = (watch.CATALOGUE, watch.every(Namespace))
_NO_SERVICES = msgspec.Raw(encode(()))


class CatalogueFeed:
    """Encodes each allocation's services once for all agents. It is idle until one of them asks."""

    def __init__(self, plane: ControlPlane, watches: watch.Watches) -> None:
        self._plane = plane
        self._state = plane.state
        self._watches = watches
        self._encoded: dict[int, msgspec.Raw] = {}
        self._unread: list[int] | None = None  # allocations that are yet to be encoded
        self._version = 0
        # Recently changed allocations, oldest first, each with the version of its last change.
        self._changed: OrderedDict[int, int] = OrderedDict()
        self._forgotten = 0  # the newest version that has been dropped from `_changed`
        # Agents take turns, or all would be sent a slice in the same pass after a server's restart.
        self._turn = asyncio.Lock()

    async def serve(self, stream: Stream) -> None:
        await self._load()
        sent, namespaces = self._version, None
        await self._send(stream, list(self._encoded), partial=True)
        while True:
            index = self._watches.index(_SUBJECTS)
            keys, sent = self._changed_since(sent), self._version
            await self._send(stream, keys, partial=namespaces is None)
            current = tuple(sorted(each.name for each in self._state.namespaces.values()))
            if current != namespaces:
                await stream.write(CatalogueUpdate(namespaces=(namespaces := current)))
            await asyncio.sleep(SPACING_SECONDS)
            await self._watches.wait(_SUBJECTS, index, QUIET_SECONDS)

    async def _load(self) -> None:
        if self._unread is None:
            self._unread = list(set().union(*self._state.services.values()))
            self._plane.subscribe(self._on_commit)
        async with self._turn:
            while self._unread:
                for key in self._unread[-SLICE:]:
                    self._encode(key)
                del self._unread[-SLICE:]
                await asyncio.sleep(0)

    async def _send(self, stream: Stream, keys: list[int], *, partial: bool) -> None:
        for start in range(0, len(keys), SLICE):
            if len(keys) > SLICE:
                async with self._turn:
                    await asyncio.sleep(0)
            some = {k: self._encoded.get(k, _NO_SERVICES) for k in keys[start : start + SLICE]}
            await stream.write(CatalogueUpdate(some, partial=partial))

    def _changed_since(self, version: int) -> list[int]:
        if version < self._forgotten:
            raise StreamError(410, "the agent has fallen too far behind the catalogue")
        return list(takewhile(lambda key: self._changed[key] > version, reversed(self._changed)))

    def _on_commit(self, change_set: ChangeSet) -> None:
        changes = catalogue_changes(self._state, change_set.changes)
        for key in {registration.alloc.key for registration, _ in changes}:
            self._encode(key)
            self._version += 1
            self._changed[key] = self._version
            self._changed.move_to_end(key)
        while len(self._changed) > CHANGES_KEPT:
            _, self._forgotten = self._changed.popitem(last=False)

    def _encode(self, key: int) -> None:
        alloc = self._state.allocs.get(key)
        if alloc is None or not listed(alloc):
            self._encoded.pop(key, None)
            return
        namespace = self._state.jobs[alloc.job].namespace
        datacenter = self._state.nodes[alloc.node].info.datacenter
        services = [
            ListedService(namespace, each.name, datacenter, each.address, each.port, each.tags)
            for each in listed(alloc)
        ]
        self._encoded[key] = msgspec.Raw(encode(services))
