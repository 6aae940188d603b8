"""The history: who or what changed the cluster, and why."""

from typing import Literal

import msgspec

from trimtab_server.state.record import Record

# Each kind is bounded by itself, so that neither a busy scheduler nor a flood of dispatches pushes
# out what people did. "run" is all that concerns the runs of periodic and parameterized jobs.
# "reschedule" is apart from the other decisions, since a job that keeps failing never stops adding.
HistoryKind = Literal["write", "decision", "reschedule", "run"]


class HistoryNote(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What happened. It holds names and reasons, and never a request's body or query."""

    action: str
    detail: str = ""
    actor: str = ""  # the name of the token; empty for a decision of trimtab's own
    accessor: str = ""  # of that token
    request: str = ""  # a write's method and path
    # The ACL scope whose readers may see it. For any but "namespace", "variables", "node",
    # "operator" and "agent", only a management token may.
    scope: str
    namespace: str = ""
    job_id: str = ""
    parent_id: str = ""
    path: str = ""  # of a variable
    nodes: tuple[str, ...] = ()  # names, since they outlive the nodes' records


class HistoryEntry(Record, frozen=True, kw_only=True, gc=False):
    KIND = 50

    kind: HistoryKind
    number: int  # counts the entries of its kind, from 1
    time: int
    note: HistoryNote

    @property
    def identity(self) -> tuple[str, int]:
        return self.kind, self.number
