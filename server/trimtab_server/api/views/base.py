"""What every view uses."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Protocol

from trimtab_server.state.records.job import Deployment, JobRecord, JobVersion
from trimtab_server.state.records.node import Node
from trimtab_shared.model.base import SECOND

Json = dict[str, Any]


class Records(Protocol):
    """What one record may point to: the state, or for an event also what was since deleted."""

    @property
    def jobs(self) -> Mapping[int, JobRecord]: ...
    @property
    def versions(self) -> Mapping[int, JobVersion]: ...
    @property
    def deployments(self) -> Mapping[int, Deployment]: ...
    @property
    def nodes(self) -> Mapping[int, Node]: ...


def timestamp(ns: int | None) -> str | None:
    """RFC 3339, for the fields that Nomad does not give in nanoseconds. Null for "never"."""
    if not ns:
        return None
    seconds, fraction = divmod(ns, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC).isoformat()[:19]}.{fraction:09d}Z"
