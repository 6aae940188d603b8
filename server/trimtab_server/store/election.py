"""Which of the servers on one database may write to it."""

import math
from typing import NamedTuple, Protocol

import msgspec

from trimtab_server.store.base import Store

POLL_SECONDS = 1.0
# A leader that has not been heard from for so long is replaced. Each server measures that on its
# own monotonic clock. Safety never rests on it: the epoch alone decides whose writes count.
LEASE_SECONDS = 5.0


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """A server, as it describes itself to the others. A stored format."""

    name: str
    datacenter: str
    version: str
    http: str  # host:port
    rpc: str
    key_id: str  # tells encryption keys apart


class Peer(NamedTuple):
    member: Member
    alive: bool


class Standing(NamedTuple):
    """Where a server stands after a poll. With neither a store nor a leader, nobody leads."""

    store: Store | None = None  # if it leads; the same object for as long as its epoch lasts
    leader: Member | None = None  # if another does
    peers: tuple[Peer, ...] = ()  # all the others


class Election(Protocol):
    """Its calls block."""

    lease_seconds: float  # for how long after a poll that it won nobody else can lead

    def poll(self) -> Standing:
        """Renew the lease, or take it if it is free.

        After StoreAway this server does not lead, and may ask again. Any other StoreError is final.
        """

    def close(self) -> None:
        """Give the lease back, so that the next leader need not wait for it."""


class Unopposed:
    """The election for a store that no other server can open."""

    lease_seconds = math.inf

    def __init__(self, store: Store) -> None:
        self._store = store

    def poll(self) -> Standing:
        return Standing(self._store)

    def close(self) -> None:
        self._store.close()
