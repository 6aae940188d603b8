"""Records every write in the history, whichever route it takes."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from trimtab_server.api.access import EVERY_NAMESPACE, NODE_WRITE
from trimtab_server.api.call import Call
from trimtab_server.api.callers import TaskCaller, TokenHolder
from trimtab_server.control.attribution import ApiWrite, current_write, log_note
from trimtab_server.state.history import about_job
from trimtab_server.state.records.acl import ANONYMOUS
from trimtab_server.state.records.history import HistoryNote
from trimtab_server.state.transaction import Transaction

_LONGEST_PATH = 300
# A write is named after the command that makes it. One that is not here is named by its request.
_ACTIONS = {
    "PUT /v1/jobs": "job run",
    "PUT /v1/job/{id}": "job run",
    "DELETE /v1/job/{id}": "job stop",
    "PUT /v1/job/{id}/dispatch": "job dispatch",
    "PUT /v1/job/{id}/dispatch/payload": "job dispatch",
    "PUT /v1/job/{id}/evaluate": "job eval",
    "PUT /v1/job/{id}/periodic/force": "job periodic force",
    "PUT /v1/job/{id}/revert": "job revert",
    "PUT /v1/job/{id}/scale": "job scale",
    "PUT /v1/allocation/{id}/stop": "alloc stop",
    "PUT /v1/client/allocation/{id}/restart": "alloc restart",
    "PUT /v1/client/allocation/{id}/signal": "alloc signal",
    "GET /v1/client/allocation/{id}/exec": "alloc exec",
    "GET /v1/job/{id}/action": "job action",
    "PUT /v1/deployment/fail/{id}": "deployment fail",
    "PUT /v1/deployment/pause/{id}": "deployment pause",
    "PUT /v1/deployment/promote/{id}": "deployment promote",
    "PUT /v1/node/{id}/drain": "node drain",
    "PUT /v1/node/{id}/eligibility": "node eligibility",
    "PUT /v1/node/{id}/purge": "node purge",
    "DELETE /v1/node/{id}/orphans": "node orphans",
    "PUT /v1/client/metadata": "node meta apply",
    "DELETE /v1/volumes/claim/{id}": "volume claim delete",
    "PUT /v1/var/{path}": "var put",
    "DELETE /v1/var/{path}": "var purge",
    "PUT /v1/namespace": "namespace apply",
    "PUT /v1/namespace/{name}": "namespace apply",
    "DELETE /v1/namespace/{name}": "namespace delete",
    "PUT /v1/acl/bootstrap": "acl bootstrap",
    "PUT /v1/acl/policy/{name}": "acl policy apply",
    "DELETE /v1/acl/policy/{name}": "acl policy delete",
    "PUT /v1/acl/token": "acl token create",
    "PUT /v1/acl/token/{id}": "acl token update",
    "DELETE /v1/acl/token/{id}": "acl token delete",
    "PUT /v1/operator/rebalance": "rebalance",
    "PUT /v1/operator/scheduler/configuration": "operator scheduler set-config",
    "PUT /v1/operator/snapshot": "operator snapshot restore",
    "PUT /v1/system/gc": "system gc",
}


def may_write(call: Call) -> bool:
    """Nomad's clients use GET for one write, an agent's garbage collection."""
    return call.request.method != "GET" or call.need == NODE_WRITE


@contextmanager
def recording(call: Call) -> Iterator[None]:
    """Records the write that the block makes, unless it is refused or changes nothing."""
    write = ApiWrite(partial(describe_write, call))
    reset = current_write.set(write)
    is_done = False
    try:
        yield
        is_done = True
    except asyncio.CancelledError:
        # The caller has hung up, but an agent may have received the request already.
        is_done = call.authorized is not None or not call.need.deferred
        raise
    finally:
        current_write.reset(reset)
        write.has_ended = True
        if is_done and not (write.has_commands or call.changes_nothing):
            record_write(call)


def record_write(call: Call, detail: str = "") -> None:
    """Records a write that changes no record, such as a task's restart.

    The write does not wait for that: it must work while the store does not.
    """
    note = describe_write(call)
    note = replace(note, detail=", ".join(filter(None, (note.detail, detail))))

    def add(txn: Transaction) -> None:
        txn.notes.append(note)

    def log_if_lost(stored: asyncio.Future[None]) -> None:
        if stored.exception():
            log_note(note)

    call.plane.submit(add).add_done_callback(log_if_lost)


def describe_write(call: Call) -> HistoryNote:
    resource = call.path.route.resource
    template = resource.canonical if resource else ""
    method = call.request.method.replace("POST", "PUT")
    request = f"{method} {call.request.path[:_LONGEST_PATH]}"
    token = call.caller.token if isinstance(call.caller, TokenHolder) else None
    namespace, path = call.authorized or (call.namespace, None)
    scope = call.need.scope
    is_namespaced = scope in ("namespace", "variables")
    note = HistoryNote(
        action=_ACTIONS.get(f"{method} {template}", request),
        actor=_actor(call),
        accessor=token.accessor if token else "",
        request=request,
        scope="management" if is_namespaced and namespace == EVERY_NAMESPACE else scope,
        namespace=namespace if is_namespaced else "",
        path=path or "",
    )
    return _with_subject(call, note, template)


def _actor(call: Call) -> str:
    caller = call.caller
    if isinstance(caller, TaskCaller):
        return f"task {caller.task.task} of allocation {caller.task.alloc.id[:8]}"
    if isinstance(caller, TokenHolder) and caller.token:
        return caller.token.name or f"token {caller.token.accessor[:8]}"
    return ANONYMOUS


def _with_subject(call: Call, note: HistoryNote, template: str) -> HistoryNote:
    """Names the job and the node that the request is about."""
    state, named = call.state, call.path.get("id", "")
    if note.scope == "node":
        node = state.nodes.find(named or call.text("node_id") or call.node_id)
        return replace(note, nodes=(node.name,)) if node else note
    if note.scope != "namespace":
        return note
    if re.match(r"/v1/job/\{id\}", template):
        job = state.job(note.namespace, named)
        return about_job(state, note, job.key) if job else note
    if alloc := state.allocs.find(named):
        detail = f"{state.name_of(alloc)} ({alloc.id[:8]})"
        note = replace(note, detail=detail, nodes=(state.nodes[alloc.node].name,))
        return about_job(state, note, alloc.job)
    owned = state.deployments.find(named) or state.claims.find(named)
    return about_job(state, note, owned.job) if owned else note
