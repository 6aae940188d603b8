"""Variables, as Nomad's functions give them and as Consul's keys on a node with no Consul.

The key `a/b/c` is the item `c` of the variable `a/b`. The key `a` is short for `a/value`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.messages import InputKey
from trimtab_shared.gotemplate.values import Functions, Map, Stringer
from trimtab_shared.link.requests import VariableValue
from trimtab_shared.model.base import SECOND

_NO_CONSUL = "This node has no consul.address, so a key is read from a variable"


@dataclass(frozen=True)
class VariableItem(Stringer):
    Key: str = ""
    Value: str = ""

    def __str__(self) -> str:
        return self.Value


@dataclass(frozen=True)
class VariableTuple:
    K: str
    V: str

    def __str__(self) -> str:
        return f"{{{self.K} {self.V}}}"


@dataclass(frozen=True)
class Instant(Stringer):
    UnixNano: int

    def Unix(self) -> int:
        return self.UnixNano // SECOND

    def __str__(self) -> str:
        return datetime.fromtimestamp(self.Unix(), UTC).strftime("%Y-%m-%d %H:%M:%S +0000 UTC")


@dataclass(frozen=True)
class VariableMetadata:
    Namespace: str
    Path: str
    CreateTime: Instant
    ModifyTime: Instant

    def __str__(self) -> str:
        return self.Path


@dataclass(frozen=True)
class NomadVariable(VariableMetadata):
    Items: Map


class VariableItems(Map):
    def __init__(self, variable: VariableValue) -> None:
        self._items = dict(sorted(variable.items.items()))
        super().__init__({k: VariableItem(k, v) for k, v in self._items.items()}, VariableItem())
        self.Metadata = _metadata(variable)

    def Keys(self) -> list[str]:
        return list(self._items)

    def Values(self) -> list[str]:
        return list(self._items.values())

    def Tuples(self) -> list[VariableTuple]:
        return [VariableTuple(*pair) for pair in self._items.items()]

    def ItemsMap(self) -> dict[str, str]:
        return dict(self._items)

    def Parent(self) -> NomadVariable:
        return NomadVariable(**vars(self.Metadata), Items=self)


@dataclass(frozen=True)
class KeyPair:
    Path: str
    Key: str  # relative to the prefix that was asked for
    Value: str


class Variables:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def functions(self) -> Functions:
        return {
            "byKey": _by_key,
            "key": self._key,
            "keyExists": self._key_exists,
            "keyOrDefault": self._key_or_default,
            "ls": self._ls,
            "nomadVar": self._nomad_var,
            "nomadVarExists": self._nomad_var_exists,
            "nomadVarList": self._list,
            "nomadVarListSafe": lambda prefix="": self._list(prefix, safe=True),
            "safeLs": lambda prefix: self._ls(prefix, safe=True),
            "safeTree": lambda prefix: self._tree(prefix, safe=True),
            "tree": self._tree,
        }

    def _in_namespace(self, query: str) -> str:
        path, _, namespace = query.partition("@")
        if namespace and namespace != self._reads.env("NOMAD_NAMESPACE"):
            raise PermissionError("a task reads only the variables of its own namespace")
        return path

    def _read(self, path: str) -> VariableValue | None:
        return next(iter(self._reads.get(InputKey("variable", path)).answer.variables), None)

    def _nomad_var(self, query: str) -> VariableItems | None:
        path = self._in_namespace(query).strip("/")
        if variable := self._read(path):
            return VariableItems(variable)
        self._reads.awaited.add(InputKey("variable", path))
        return None

    def _nomad_var_exists(self, query: str) -> bool:
        return self._read(self._in_namespace(query).strip("/")) is not None

    def _list(self, query: str = "", *, safe: bool = False) -> list[VariableMetadata]:
        key = InputKey("variables", self._in_namespace(query).lstrip("/"))
        found = sorted(self._reads.get(key).answer.variables, key=lambda variable: variable.path)
        if safe and not found:
            self._reads.awaited.add(key)
        return [_metadata(variable) for variable in found]

    def _items(self, path: str) -> dict[str, str]:
        """The items that stand in for Consul's keys under `path`.

        A path that the task may not read is most likely Consul's. The render then waits, since a
        default or an empty list would start the task with the wrong settings.
        """
        try:
            return variable.items if path and (variable := self._read(path)) else {}
        except PermissionError as error:
            self._reads.awaited.add(InputKey("variable", path))
            self._reads.warnings[f"{_NO_CONSUL}, and {error}"] = None
            return {}

    def _key(self, key: str) -> str:
        path, item = _split_key(key)
        if item not in (items := self._items(path)):
            self._reads.awaited.add(InputKey("variable", path))
        return items.get(item, "")

    def _optional(self, key: str) -> str | None:
        path, item = _split_key(key)
        return self._items(path).get(item)

    def _key_exists(self, key: str) -> bool:
        return self._optional(key) is not None

    def _key_or_default(self, key: str, default: str) -> str:
        return self._optional(key) or default

    def _pairs(self, path: str, prefix: str) -> list[KeyPair]:
        return [
            KeyPair(f"{path}/{item}", f"{path}/{item}".removeprefix(f"{prefix}/"), value)
            for item, value in sorted(self._items(path).items())
        ]

    def _ls(self, query: str, *, safe: bool = False) -> list[KeyPair]:
        prefix = _without_datacenter(query)
        pairs = self._pairs(prefix, prefix)
        if safe and not pairs:
            self._reads.awaited.add(InputKey("variable", prefix))
        return pairs

    def _tree(self, query: str, *, safe: bool = False) -> list[KeyPair]:
        prefix = _without_datacenter(query)
        paths = [variable.Path for variable in self._list(prefix)]
        below = [path for path in paths if not prefix or f"{path}/".startswith(f"{prefix}/")]
        if not below:
            self._items(prefix or "/")  # a listing hides what the task may not read
        if safe and not below:
            self._reads.awaited.add(InputKey("variables", prefix))
        pairs = [pair for path in below for pair in self._pairs(path, prefix)]
        return sorted(pairs, key=lambda pair: pair.Path)


def _without_datacenter(query: str) -> str:
    return query.partition("@")[0].strip("/")


def _split_key(key: str) -> tuple[str, str]:
    path, _, item = _without_datacenter(key).rpartition("/")
    return (path, item) if path else (item, "value")


def _metadata(variable: VariableValue) -> VariableMetadata:
    created, modified = Instant(variable.create_time), Instant(variable.modify_time)
    return VariableMetadata(variable.namespace, variable.path, created, modified)


def _by_key(pairs: Sequence[KeyPair]) -> Map:
    """Group by the first folder of each key, which is then taken off it."""
    grouped: dict[str, list[KeyPair]] = {}
    for pair in pairs:
        folder, _, rest = pair.Key.partition("/")
        if rest:
            grouped.setdefault(folder, []).append(KeyPair(pair.Path, rest, pair.Value))
    return Map(grouped, [])
