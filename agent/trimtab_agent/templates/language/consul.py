"""Consul's functions on a node that has a Consul. They replace those that stand in for it."""

import re
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from trimtab_agent.templates.consul_replies import CatalogNode, HealthEntry, KvEntry, NodeServices
from trimtab_agent.templates.language.catalogue import ConsulService, ServiceName, parse_query
from trimtab_agent.templates.language.nodes import (
    NodeWithServices,
    TemplateNode,
    datacenter_of,
    node_with_services,
    template_nodes,
    text_map,
)
from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.language.variables import KeyPair
from trimtab_agent.templates.messages import InputKey, InputKind
from trimtab_shared.gotemplate.values import Functions, Map, from_bytes

T = TypeVar("T")

_WORST_FIRST = ("maintenance", "critical", "warning", "passing")


@dataclass(frozen=True)
class ServiceWeights:
    Passing: int
    Warning: int


@dataclass(frozen=True)
class CheckOfService:
    CheckID: str
    Name: str
    Status: str


@dataclass(frozen=True)
class HealthService(ConsulService):
    NodeTaggedAddresses: Map
    NodeMeta: Map
    Checks: list[CheckOfService]
    Weights: ServiceWeights


class ConsulFunctions:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def functions(self) -> Functions:
        return {
            "key": self._key,
            "keyExists": lambda query: self._value(query) is not None,
            "keyOrDefault": self._key_or_default,
            "ls": self._ls,
            "node": self._node,
            "nodes": self._nodes,
            "safeLs": lambda query: self._ls(query, safe=True),
            "safeTree": lambda query: self._tree(query, safe=True),
            "service": self._service,
            "services": self._services,
            "tree": self._tree,
        }

    def _read(self, key: InputKey, kind: type[T]) -> T | None:
        content = self._reads.get(key).content
        return None if content is None else msgspec.msgpack.decode(content, type=kind)

    def _value(self, query: str) -> str | None:
        key = _input("Consul key", query)
        # An empty name is usually another input that has not arrived yet.
        content = self._reads.get(key).content if key.name.partition("@")[0] else None
        return None if content is None else from_bytes(content)

    def _key(self, query: str) -> str:
        value = self._value(query)
        if value is None and (key := _input("Consul key", query)) in self._reads.used:
            self._reads.awaited.add(key)
        return value or ""

    def _key_or_default(self, query: str, default: str) -> str:
        return self._value(query) or default

    def _tree(self, query: str, *, safe: bool = False) -> list[KeyPair]:
        key = _input("Consul keys", query)
        prefix = key.name.partition("@")[0]
        pairs = [
            KeyPair(each.Key, name, from_bytes(each.Value or b""))
            for each in self._read(key, list[KvEntry]) or ()
            if (name := each.Key.removeprefix(prefix).lstrip("/")) and not name.endswith("/")
        ]
        if safe and not pairs:
            self._reads.awaited.add(key)
        return pairs

    def _ls(self, query: str, *, safe: bool = False) -> list[KeyPair]:
        return [pair for pair in self._tree(query, safe=safe) if "/" not in pair.Key]

    def _service(self, name: str, *states: str) -> list[HealthService]:
        query = parse_query("|".join((name, *states)))
        wanted = set(re.split("[, ]+", query["states"] or "passing"))
        key = _input("Consul service", f"{query['name']}@{query['place'] or ''}")
        found = [
            service
            for service in map(_health_service, self._read(key, list[HealthEntry]) or ())
            if query["tag"] in (None, *service.Tags) and wanted & {"any", service.Status}
        ]
        if not found:
            self._reads.empty_services.add(key)
        return sorted(found, key=lambda service: (service.Node, service.ID))

    def _services(self, query: str = "") -> list[ServiceName]:
        key = _input("Consul services", f"@{datacenter_of(query)}")
        tags = self._read(key, dict[str, list[str] | None]) or {}
        return [ServiceName(name, sorted(tags[name] or ())) for name in sorted(tags)]

    def _node(self, query: str = "") -> NodeWithServices | None:
        found = self._read(_input("Consul node", query), NodeServices)
        return node_with_services(found.Node, (found.Services or {}).values()) if found else None

    def _nodes(self, query: str = "") -> list[TemplateNode]:
        key = _input("Consul nodes", f"@{datacenter_of(query)}")
        return template_nodes(self._read(key, list[CatalogNode]) or ())


def key_values(content: bytes | None) -> list[str]:
    """The values in an input of the kind "Consul keys", which an error must not repeat."""
    entries = msgspec.msgpack.decode(content, type=list[KvEntry]) if content else ()
    return [(each.Value or b"").decode(errors="replace").strip() for each in entries]


def _input(kind: InputKind, query: str) -> InputKey:
    """The input for `NAME[@DATACENTER]`."""
    name, _, datacenter = query.lstrip("/").partition("@")
    if {".", ".."} & set(name.split("/")):  # in a URL, it would lead to another of Consul's routes
        raise ValueError(f'"{name}" has a part that is "." or ".."')
    return InputKey(kind, f"{name}@{datacenter}" if datacenter else name)


def _health_service(entry: HealthEntry) -> HealthService:
    node, service, checks = entry.Node, entry.Service, entry.Checks or ()
    in_maintenance = ("_node_maintenance", "_service_maintenance:")
    statuses = {"maintenance" if c.CheckID.startswith(in_maintenance) else c.Status for c in checks}
    weights = service.Weights or {}
    return HealthService(
        Node=node.Node,
        NodeID=node.ID,
        NodeAddress=node.Address,
        NodeTaggedAddresses=text_map(node.TaggedAddresses),
        NodeMeta=text_map(node.Meta),
        ServiceMeta=text_map(service.Meta),
        Address=service.Address or node.Address,
        ID=service.ID,
        Name=service.Service,
        Tags=sorted(service.Tags or ()),
        Status=next((status for status in _WORST_FIRST if status in statuses), "passing"),
        Port=service.Port,
        Checks=[CheckOfService(check.CheckID, check.Name, check.Status) for check in checks],
        Weights=ServiceWeights(weights.get("Passing", 1), weights.get("Warning", 1)),
    )
