"""Who or what has changed the cluster, and why."""

from functools import cache

from trimtab_server.api import watch
from trimtab_server.api.access import (
    AGENT_READ,
    ANY_TOKEN,
    EVERY_NAMESPACE,
    MANAGEMENT,
    NODE_READ,
    OPERATOR_READ,
    in_namespace,
    on_variables,
)
from trimtab_server.api.call import Call, denied
from trimtab_server.api.lists import encoded
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.state.history import newest_first
from trimtab_server.state.records.history import HistoryEntry, HistoryNote

routes = Routes()

ENTRIES_SHOWN = 100
# What a reader needs for the entries of each scope.
_NEEDS = {
    "namespace": in_namespace("read-job"),
    "variables": on_variables("list", "read"),
    "node": NODE_READ,
    "operator": OPERATOR_READ,
    "agent": AGENT_READ,
}


@routes.get("/v1/history", ANY_TOKEN)
async def read_history(call: Call) -> object:
    """The newest entries that the caller may see, newest first."""
    if not any(map(call.may, _NEEDS.values())):
        raise denied(f"this needs {_NEEDS['namespace']}, or the right to read something else")
    await call.watch(watch.every(HistoryEntry))
    job, node, actor = call.text("job"), call.text("node"), call.text("actor")
    namespace = call.namespace if job else call.text("namespace") or EVERY_NAMESPACE
    per_page, first = call.integer("per_page") or ENTRIES_SHOWN, call.integer("next_token")
    since = call.duration("since")
    earliest = call.plane.world.now() - since if since else 0

    @cache
    def may_see(scope: str, namespace: str, path: str) -> bool:
        return call.may(_NEEDS.get(scope, MANAGEMENT), namespace, path)

    def is_asked_for(note: HistoryNote) -> bool:
        return (
            namespace in (EVERY_NAMESPACE, note.namespace)
            and (not job or job in (note.job_id, note.parent_id))
            and (not node or node in note.nodes)
            and (not actor or actor == note.actor)
            and may_see(note.scope, note.namespace, note.path)
        )

    found, headers = list[object](), dict[str, str]()
    async for entry in call.each_as_taken(newest_first(call.state)):
        if (
            entry.time >= earliest
            and entry.key <= (first or entry.key)
            and is_asked_for(entry.note)
        ):
            if len(found) == per_page:
                headers["X-Nomad-NextToken"] = str(entry.key)
                break
            found.append(encoded(_entry_json(entry, with_accessor=call.may(MANAGEMENT))))
    reply = call.reply(found)
    reply.headers.update(headers)
    return reply


def _entry_json(entry: HistoryEntry, *, with_accessor: bool) -> Json:
    note = entry.note
    return {
        "ID": entry.key,
        "Index": entry.create_index,
        "Time": entry.time,
        "Actor": note.actor,
        "AccessorID": note.accessor if with_accessor else "",
        "Action": note.action,
        "Detail": note.detail,
        "Request": note.request,
        "Namespace": note.namespace,
        "JobID": note.job_id,
        "Path": note.path,
        "Nodes": note.nodes,
    }
