"""Nodes, in the shapes of Consul's functions, and this host's addresses."""

from collections.abc import Iterable
from dataclasses import dataclass

from trimtab_agent.templates.consul_replies import CatalogNode, CatalogService
from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.messages import InputKey
from trimtab_shared.config.sockaddr import expand
from trimtab_shared.gotemplate.values import Functions, Map


@dataclass(frozen=True)
class TemplateNode:
    ID: str
    Node: str
    Address: str
    Datacenter: str
    TaggedAddresses: Map
    Meta: Map


@dataclass(frozen=True)
class ServiceOnNode:
    ID: str
    Service: str
    Tags: list[str]
    Meta: Map
    Port: int
    Address: str
    EnableTagOverride: bool


@dataclass(frozen=True)
class NodeWithServices:
    Node: TemplateNode
    Services: list[ServiceOnNode]


class Nodes:
    """The cluster's own nodes, for a node that has no Consul."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def functions(self) -> Functions:
        return {"node": self._node, "nodes": self._nodes, "sockaddr": _sockaddr}

    def _listed(self, query: str) -> list[CatalogNode]:
        datacenter = datacenter_of(query)
        return [
            CatalogNode(each.id, each.name, each.address, each.datacenter)
            for each in self._reads.get(InputKey("nodes")).answer.nodes or ()
            if datacenter in ("", each.datacenter)
        ]

    def _nodes(self, query: str = "") -> list[TemplateNode]:
        return template_nodes(self._listed(query))

    def _node(self, query: str = "") -> NodeWithServices | None:
        name = query.partition("@")[0] or self._reads.env("node.unique.id")
        node = next((each for each in self._listed(query) if name in (each.ID, each.Node)), None)
        entries = self._reads.get(InputKey("services")).answer.services
        services = (
            CatalogService(e.id, s.name, s.address, s.port, list(s.tags), s.meta)
            for e in entries
            if node and e.node_id == node.ID and (s := e.service)
        )
        return node_with_services(node, services) if node else None


def datacenter_of(query: str) -> str:
    """The datacenter in `[NAME][@DATACENTER][~NEAR]`."""
    return query.partition("~")[0].partition("@")[2]


def template_nodes(nodes: Iterable[CatalogNode]) -> list[TemplateNode]:
    return [
        TemplateNode(
            n.ID, n.Node, n.Address, n.Datacenter, text_map(n.TaggedAddresses), text_map(n.Meta)
        )
        for n in sorted(nodes, key=lambda node: (node.Node, node.Address))
    ]


def node_with_services(node: CatalogNode, services: Iterable[CatalogService]) -> NodeWithServices:
    listed = [
        ServiceOnNode(
            s.ID,
            s.Service,
            sorted(s.Tags or ()),
            text_map(s.Meta),
            s.Port,
            s.Address,
            s.EnableTagOverride,
        )
        for s in sorted(services, key=lambda service: (service.Service, service.ID))
    ]
    return NodeWithServices(template_nodes([node])[0], listed)


def text_map(items: dict[str, str] | None) -> Map:
    return Map(items or {}, "")


def _sockaddr(*words: str) -> str:
    return expand("{{ " + " ".join(words) + " }}")
