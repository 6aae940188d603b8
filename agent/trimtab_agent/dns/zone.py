"""The copy of the catalogue, and which of its instances a DNS name means."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from trimtab_shared.link.catalogue import CatalogueUpdate, ListedService

_decode = msgspec.msgpack.Decoder(tuple[ListedService, ...]).decode
_DEFAULT_NAMESPACE = "default"


class Selector(NamedTuple):
    """What a name asks for, in lower case. An empty tag or datacenter means any."""

    namespace: str
    name: str
    tag: str = ""
    datacenter: str = ""


class Zone:
    """Names are compared in lower case, as DNS requires."""

    def __init__(self) -> None:
        self._namespaces: frozenset[str] = frozenset()
        self._allocations: dict[int, tuple[ListedService, ...]] = {}
        self._by_name: dict[tuple[str, str], set[int]] = {}

    def apply(self, update: CatalogueUpdate) -> None:
        if update.namespaces is not None:
            self._namespaces = frozenset(name.lower() for name in update.namespaces)
        for key, encoded in update.allocations.items():
            for name in _names(self._allocations.pop(key, ())):
                self._by_name[name].remove(key)
                if not self._by_name[name]:
                    del self._by_name[name]
            if services := _decode(encoded):
                self._allocations[key] = services
                for name in _names(services):
                    self._by_name.setdefault(name, set()).add(key)

    def encoded(self) -> bytes:
        """The whole zone, as one encoded `CatalogueUpdate`."""
        whole = {"allocations": self._allocations, "namespaces": sorted(self._namespaces)}
        return msgspec.msgpack.encode(whole)

    def instances(self, selector: Selector) -> list[ListedService]:
        wanted = selector.namespace, selector.name
        return [
            each
            for key in self._by_name.get(wanted, ())
            for each in self._allocations[key]
            if (each.namespace.lower(), each.name.lower()) == wanted
            and (not selector.tag or selector.tag in map(str.lower, each.tags))
            and selector.datacenter in ("", each.datacenter.lower())
        ]

    def selector(self, labels: Sequence[str]) -> Selector | None:
        """Read `[TAG.]NAME[.NAMESPACE].service[.DC]`, or `_NAME._TAG` in place of `TAG.NAME`.

        `A.B.service` means the namespace B if there is one. That does not depend on which services
        are listed, so a name never changes its meaning because its instances have failed.
        """
        match labels:
            case [*labels, "service"]:
                datacenter = ""
            case [*labels, "service", datacenter]:
                pass
            case _:
                return None
        namespace = _DEFAULT_NAMESPACE
        if len(labels) > 1 and labels[-1] in self._namespaces:
            *labels, namespace = labels
        match labels:
            case [name, tag] if name.startswith("_") and tag.startswith("_"):
                tag = "" if tag in ("_tcp", "_udp") else tag[1:]
                return Selector(namespace, name[1:], tag, datacenter)
            case [*parts, name]:  # a tag may hold dots
                return Selector(namespace, name, ".".join(parts), datacenter)
        return None


def _names(services: Iterable[ListedService]) -> set[tuple[str, str]]:
    return {(each.namespace.lower(), each.name.lower()) for each in services}
