"""Services, in the shapes of both Nomad's functions and Consul's."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.messages import InputKey
from trimtab_shared.gotemplate.values import Functions, Map, to_bytes
from trimtab_shared.link.requests import CatalogueEntry

_QUERY = re.compile(
    r"(?:(?P<tag>[^@|~\s]+)\.)?(?P<name>[\w-]+)(?:@(?P<place>[\w.-]+))?(?:~[\w.-]+)?"
    r"(?:\|(?P<states>[\w, ]+))?"
)


@dataclass(frozen=True)
class NomadService:
    ID: str
    Name: str
    Node: str
    Address: str
    Port: int
    Datacenter: str
    Tags: list[str]
    JobID: str
    AllocID: str


@dataclass(frozen=True)
class ConsulService:
    Node: str
    NodeID: str
    NodeAddress: str
    ServiceMeta: Map
    Address: str
    ID: str
    Name: str
    Tags: list[str]
    Status: str
    Port: int


@dataclass(frozen=True)
class ServiceName:
    Name: str
    Tags: list[str]


class Catalogue:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def functions(self) -> Functions:
        return {
            "byMeta": _by_meta,
            "byTag": _by_tag,
            "nomadService": self._nomad_service,
            "nomadServices": lambda region="": self._names(""),
            "service": self._service,
            "services": lambda datacenter="": self._names(datacenter.removeprefix("@")),
        }

    def _instances(self, query: re.Match[str], datacenter: str = "") -> list[CatalogueEntry]:
        key = InputKey("service", query["name"])
        found = [
            entry
            for entry in self._reads.get(key).answer.services
            if query["tag"] in (None, *entry.service.tags) and datacenter in ("", entry.datacenter)
        ]
        if not found:
            self._reads.empty_services.add(key)
        return found

    def _nomad_service(self, *arguments: object) -> list[NomadService]:
        match arguments:
            case [str(query)]:
                entries = self._instances(parse_query(query))
                entries.sort(key=lambda entry: (entry.node_id, entry.id))
            case [int(count), str(chooser), str(query)] if count >= 0:
                # Rendezvous hashing: an instance that comes or goes changes few callers' choices.
                entries = self._instances(parse_query(query))
                entries.sort(key=lambda e: hashlib.sha256(to_bytes(f"{chooser} {e.id}")).digest())
                del entries[count:]
            case _:
                raise TypeError("it takes a name, or a count, a key and a name")
        return [
            NomadService(
                ID=entry.id,
                Name=entry.service.name,
                Node=entry.node_id,
                Address=entry.service.address,
                Port=entry.service.port,
                Datacenter=entry.datacenter,
                Tags=sorted(entry.service.tags),
                JobID=entry.job,
                AllocID=entry.alloc,
            )
            for entry in entries
        ]

    def _service(self, name: str, *states: str) -> list[ConsulService]:
        query = parse_query("|".join((name, *states)))
        if not {"any", "passing"} & set(re.split("[, ]+", query["states"] or "passing")):
            return []  # the catalogue holds only instances that pass their checks
        entries = self._instances(query, query["place"] or "")
        return [
            ConsulService(
                Node=entry.node_name,
                NodeID=entry.node_id,
                NodeAddress=entry.service.address,
                ServiceMeta=Map(entry.service.meta, ""),
                Address=entry.service.address,
                ID=entry.id,
                Name=entry.service.name,
                Tags=sorted(entry.service.tags),
                Status="passing",
                Port=entry.service.port,
            )
            for entry in sorted(entries, key=lambda entry: (entry.node_name, entry.id))
        ]

    def _names(self, datacenter: str) -> list[ServiceName]:
        tags: dict[str, set[str]] = {}
        for entry in self._reads.get(InputKey("services")).answer.services:
            if datacenter in ("", entry.datacenter):
                tags.setdefault(entry.service.name, set()).update(entry.service.tags)
        return [ServiceName(name, sorted(tags[name])) for name in sorted(tags)]


def parse_query(query: str) -> re.Match[str]:
    if not (parsed := _QUERY.fullmatch(query)):
        raise ValueError(f'"{query}" does not have the form [TAG.]NAME[@DATACENTER]')
    return parsed


def _by_tag(services: Sequence[NomadService | ConsulService | ServiceName]) -> Map:
    grouped: dict[str, list[object]] = {}
    for service in services:
        for tag in service.Tags:
            grouped.setdefault(tag, []).append(service)
    return Map(grouped, [])


def _by_meta(keys: str, services: Sequence[ConsulService]) -> Map:
    """Group services by the values of some meta keys, joined by "_".

    A key that ends in `|int` has its value padded with zeros, so that it sorts as a number.
    """

    def part(service: ConsulService, key: str) -> str:
        name = key.removesuffix("|int")
        value = str(service.ServiceMeta.get(name, ""))
        return f"{int(value or 0):05d}" if name != key else value or f"_no_{name}_"

    grouped: dict[str, list[object]] = {}
    for service in services:
        name = "_".join(part(service, key) for key in keys.split(","))
        grouped.setdefault(name, []).append(service)
    return Map(grouped, [])
