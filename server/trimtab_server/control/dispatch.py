"""Runs of a parameterized job."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.control.jobs import find_job
from trimtab_server.state.changes import add_version, evaluate
from trimtab_server.state.errors import Forbidden, Refused
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.job import Parameterized

MAX_PAYLOAD_BYTES = 16 << 10
MAX_PRIORITY = 100
_ID_PREFIX = re.compile(r"[^\s\x00-\x1f\x7f]{0,128}")


class Dispatched(NamedTuple):
    child: JobRecord
    eval_id: str  # empty where nothing is scheduled


def dispatch(
    txn: Transaction,
    namespace: str,
    job_id: str,
    *,
    payload: bytes = b"",
    meta: dict[str, str] | None = None,
    token: str = "",
    id_prefix: str = "",
    priority: int = 0,
    privileged: bool = False,
) -> Dispatched:
    """Creates a child job. If an earlier child has this idempotency `token`, returns that one."""
    state, meta = txn.state, meta or {}
    parent = find_job(state, namespace, job_id)
    version = state.current(parent)
    spec = version.spec
    if spec.parameterized is None or spec.dispatched:
        raise Refused(f'job "{job_id}" is not parameterized, so it cannot be dispatched')
    if version.stopped:
        raise Refused(f'job "{job_id}" is stopped')
    if state.scheduler.reject_job_registration and not privileged:
        raise Forbidden("the scheduler's reject_job_registration setting is on")
    _check_payload(spec.parameterized, payload)
    _check_meta(spec.parameterized, meta)
    highest = min(MAX_PRIORITY, txn.settings.job_max_priority)
    if not 0 <= priority <= highest:
        raise Refused(f"a priority is 1 to {highest}, not {priority}")
    if not _ID_PREFIX.fullmatch(id_prefix):
        raise Refused("an ID prefix has at most 128 characters, and no space or control character")
    for child in state.jobs.of(parent.key).values() if token else ():
        if not child.purged and state.current(child).spec.dispatch_idempotency_token == token:
            return Dispatched(child, "")
    parts = (id_prefix, str(txn.now // SECOND), txn.new_id()[:8])
    child_id = f"{job_id}/dispatch-{'-'.join(filter(None, parts))}"
    child_spec = replace(
        spec,
        id=child_id,
        name=child_id,
        parent_id=job_id,
        dispatched=True,
        dispatch_idempotency_token=token,
        payload=payload or None,
        # A key that was left out is empty, or the task would get `${NOMAD_META_key}` as text.
        meta=dict.fromkeys(spec.parameterized.meta_optional, "") | spec.meta | meta,
        priority=priority or spec.priority,
    )
    child = add_version(txn, child_spec)
    # The child of a job that is periodic too launches children of its own.
    eval_id = "" if child_spec.is_parent else evaluate(txn, child.key, "job-register").id
    return Dispatched(child, eval_id)


def _check_payload(rules: Parameterized, payload: bytes) -> None:
    if rules.payload == "required" and not payload:
        raise Refused("the job requires a payload, and none was given")
    if rules.payload == "forbidden" and payload:
        raise Refused("the job forbids a payload, but one was given")
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise Refused(f"the payload has {len(payload)} bytes, and the limit is {MAX_PAYLOAD_BYTES}")


def _check_meta(rules: Parameterized, meta: dict[str, str]) -> None:
    allowed = {*rules.meta_required, *rules.meta_optional}
    if unknown := sorted(meta.keys() - allowed):
        takes = ", ".join(sorted(allowed)) or "none"
        raise Refused(f"the job does not take the meta keys {', '.join(unknown)}; it takes {takes}")
    if missing := sorted(set(rules.meta_required) - meta.keys()):
        raise Refused(f"the job requires the meta keys {', '.join(missing)}")
