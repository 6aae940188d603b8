"""Claims, which say on which node an allocation index has its data."""

from collections.abc import Hashable
from typing import TypeVar

from trimtab_server.state.record import Record, Table

K = TypeVar("K", bound=Hashable)


class Claim(Record, frozen=True, kw_only=True):
    """A slot's data on one node. It outlives allocations, stops and garbage collection."""

    KIND = 14

    id: str
    job: int
    group: str
    index: int
    node: int
    alloc_id: str  # the allocation that has the data, or had it last
    disk_mb: int | None = None  # the size of that allocation's disk, if the claim covers it
    volumes: tuple[str, ...] = ()  # host volumes
    mounts: tuple[str, ...] = ()  # host paths and Docker volumes
    # A slot has several claims after a `disconnect` block has replaced its allocation. It uses the
    # one with the highest precedence, and the others are only kept.
    precedence: int = 0
    maybe_empty: bool = False  # no task is known to have started on it
    reserved_mb: int = 0  # its disk's space, which the claim reserves while no allocation does

    @property
    def identity(self) -> str:
        return self.id

    @property
    def owner(self) -> int:
        return self.job

    @property
    def has_disk(self) -> bool:
        return self.disk_mb is not None

    @property
    def has_host_storage(self) -> bool:
        """Whether it covers data that cannot be carried to another node."""
        return bool(self.volumes or self.mounts)


class ClaimTable(Table[Claim]):
    """Claims by ID and by job, and also by slot and by node."""

    def __init__(self) -> None:
        super().__init__()
        self._by_slot: dict[tuple[int, str, int], dict[int, Claim]] = {}
        self._by_node: dict[int, dict[int, Claim]] = {}

    def of_slot(self, job: int, group: str, index: int) -> list[Claim]:
        """Returns the slot's claims, the one in use first."""
        claims = self._by_slot.get((job, group, index), {}).values()
        return sorted(claims, key=lambda claim: (-claim.precedence, claim.key))

    def in_use(self, job: int, group: str, index: int) -> Claim | None:
        return next(iter(self.of_slot(job, group, index)), None)

    def on_node(self, node: int) -> list[Claim]:
        return [claim for _, claim in sorted(self._by_node.get(node, {}).items())]

    def put(self, record: Claim) -> None:
        if old := self.get(record.key):
            _discard(self._by_node, old.node, old)
        super().put(record)
        self._by_slot.setdefault((record.job, record.group, record.index), {})[record.key] = record
        self._by_node.setdefault(record.node, {})[record.key] = record

    def remove(self, record: Claim) -> None:
        super().remove(record)
        _discard(self._by_slot, (record.job, record.group, record.index), record)
        _discard(self._by_node, record.node, record)


def _discard(index: dict[K, dict[int, Claim]], key: K, claim: Claim) -> None:
    del index[key][claim.key]
    if not index[key]:
        del index[key]
