"""The copy of the whole catalogue that an agent keeps, as `WatchCatalogue` sends it."""

import msgspec


class ListedService(msgspec.Struct, frozen=True, array_like=True, gc=False):
    namespace: str
    name: str
    datacenter: str
    address: str
    port: int
    tags: tuple[str, ...] = ()


class CatalogueUpdate(msgspec.Struct, frozen=True):
    """Replaces the services of some allocations. A stream opens with those of all of them."""

    # By the server's key for an allocation: a list of `ListedService`, encoded once for all agents.
    allocations: dict[int, msgspec.Raw] = {}
    namespaces: tuple[str, ...] | None = None  # None if they are unchanged
    # True for each part of the opening list. The next update completes that list.
    partial: bool = False
