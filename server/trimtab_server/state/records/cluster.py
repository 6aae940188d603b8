"""Records about the cluster as a whole."""

from typing import Literal

import msgspec

from trimtab_server.state.record import Record
from trimtab_shared.model.settings import SchedulerSettings, SchedulerValues

HEADER_KEY = 1
SETTINGS_KEY = 2


class Load(msgspec.Struct, frozen=True, array_like=True):
    """A server's reading of the store, at its start or at a takeover."""

    time: int
    index: int


class Header(Record, frozen=True, kw_only=True):
    """Written with every commit: its `modify_index` is the index of the whole state."""

    KIND = 1

    id: str = ""  # changes when the server is wiped or restored
    next_key: int = SETTINGS_KEY + 1
    time: int = 0
    # The cluster's IDs before restores, each with the last index whose ACL changes this state
    # includes.
    ancestors: dict[str, int] = {}
    loads: tuple[Load, ...] = ()  # the latest, oldest first
    history_counts: dict[str, int] = {}  # how many entries of each kind were ever written
    # The IDs of nodes whose agents store no stamps, and may run allocations that have been deleted.
    nodes_with_deleted_work: tuple[str, ...] = ()

    @property
    def lineage(self) -> dict[str, int]:
        return self.ancestors | {self.id: self.modify_index} if self.id else self.ancestors


class Settings(Record, frozen=True, kw_only=True):
    KIND = 2

    from_file: SchedulerValues = {}  # as last read, to tell which keys change there
    from_api: SchedulerValues = {}

    def effective(self) -> SchedulerSettings:
        return msgspec.convert(self.from_file | self.from_api, SchedulerSettings)

    def source(self, key: str) -> Literal["default", "file", "api"]:
        return "api" if key in self.from_api else "file" if key in self.from_file else "default"


class Namespace(Record, frozen=True, kw_only=True):
    KIND = 3

    name: str
    description: str = ""
    meta: dict[str, str] = {}

    @property
    def identity(self) -> str:
        return self.name


class Variable(Record, frozen=True, kw_only=True):
    KIND = 4

    namespace: str
    path: str
    encrypted: bytes = msgspec.field(name="sealed")  # its items
    create_time: int
    modify_time: int

    @property
    def identity(self) -> tuple[str, str]:
        return self.namespace, self.path
