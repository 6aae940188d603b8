"""Which of the servers on one database may write to it."""

import math
from typing import NamedTuple, Protocol

import msgspec

from trimtab_server.store.base import Store

POLL_SECONDS = 1.0
# A leader that has not renewed its lease for this long is replaced. Each server measures that on
# its own monotonic clock. Safety does not depend on it: the epoch alone decides whose writes count.
LEASE_SECONDS = 5.0


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """A server, as it describes itself to the others. A stored format."""

    name: str
    datacenter: str
    version: str
    http: str  # host:port
    rpc: str
    key_id: str  # tells encryption keys apart


class PeerServer(NamedTuple):
    member: Member
    alive: bool


class ElectionStatus(NamedTuple):
    """The result of a poll. With neither a store nor a leader, nobody leads."""

    store: Store | None = None  # set if this server leads; the same object for the whole epoch
    leader: Member | None = None  # set if another server leads
    peers: tuple[PeerServer, ...] = ()  # all the other servers


class Election(Protocol):
    """One server's side of the election. Its calls block."""

    lease_seconds: float  # how long after a successful poll no other server can lead

    def poll(self) -> ElectionStatus:
        """Renews the lease, or takes it if it is free.

        After StoreUnavailable this server does not lead, and may poll again. Other StoreErrors are
        final.
        """

    def close(self) -> None:
        """Give the lease back, so that the next leader need not wait for it."""


class SingleServerElection:
    """The election for a store that no other server can open."""

    lease_seconds = math.inf

    def __init__(self, store: Store) -> None:
        self._store = store

    def poll(self) -> ElectionStatus:
        return ElectionStatus(self._store)

    def close(self) -> None:
        self._store.close()
