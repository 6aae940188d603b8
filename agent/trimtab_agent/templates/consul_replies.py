"""The parts of Consul's replies that templates see. The agent passes them to the render process."""

import msgspec


class KvEntry(msgspec.Struct, frozen=True):
    Key: str
    Value: bytes | None = None
    Flags: int = 0


class CatalogNode(msgspec.Struct, frozen=True):
    ID: str = ""
    Node: str = ""
    Address: str = ""
    Datacenter: str = ""
    TaggedAddresses: dict[str, str] | None = None
    Meta: dict[str, str] | None = None


class CatalogService(msgspec.Struct, frozen=True):
    ID: str
    Service: str
    Address: str = ""
    Port: int = 0
    Tags: list[str] | None = None
    Meta: dict[str, str] | None = None
    Weights: dict[str, int] | None = None
    EnableTagOverride: bool = False


class CatalogCheck(msgspec.Struct, frozen=True):
    CheckID: str
    Name: str
    Status: str


class HealthEntry(msgspec.Struct, frozen=True):
    Node: CatalogNode
    Service: CatalogService
    Checks: list[CatalogCheck] | None = None


class NodeServices(msgspec.Struct, frozen=True):
    Node: CatalogNode
    Services: dict[str, CatalogService] | None = None
