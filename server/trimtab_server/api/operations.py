"""The scheduler's settings, rebalancing and garbage collection."""

import msgspec
from msgspec.structs import replace

from trimtab_server.api import watch
from trimtab_server.api.access import MANAGEMENT, OPERATOR_READ, OPERATOR_WRITE
from trimtab_server.api.call import Call
from trimtab_server.api.redaction import redacted
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.control import jobs, settings
from trimtab_server.control.collect import collect
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Settings
from trimtab_shared.model.base import Spec
from trimtab_shared.model.settings import SchedulerValues

routes = Routes()

# Each setting's key in the config file, and its name in JSON. A dot steps into an object.
_NAMES = {
    "scheduler_algorithm": "SchedulerAlgorithm",
    "memory_oversubscription_enabled": "MemoryOversubscriptionEnabled",
    "reject_job_registration": "RejectJobRegistration",
    "pause_eval_broker": "PauseEvalBroker",
    "preemption_config.system_scheduler_enabled": "PreemptionConfig.SystemSchedulerEnabled",
    "preemption_config.sysbatch_scheduler_enabled": "PreemptionConfig.SysBatchSchedulerEnabled",
    "preemption_config.service_scheduler_enabled": "PreemptionConfig.ServiceSchedulerEnabled",
    "preemption_config.batch_scheduler_enabled": "PreemptionConfig.BatchSchedulerEnabled",
}
_KEYS = {name.lower(): key for key, name in _NAMES.items()}
_REPORTED = ("createindex", "modifyindex", "sources")  # a client may send back what it read


class RebalanceBody(Spec, frozen=True, kw_only=True):
    dry_run: bool = False
    job_id: str = ""


@routes.get("/v1/operator/scheduler/configuration", OPERATOR_READ)
async def read_settings(call: Call) -> object:
    await call.watch(watch.every(Settings))
    stored = call.state.settings
    config: Json = {
        "Sources": {key: stored.source(key) for key in _NAMES},
        "CreateIndex": stored.create_index,
        "ModifyIndex": stored.modify_index,
    }
    for key, value in msgspec.to_builtins(call.state.scheduler).items():
        block, _, name = _NAMES[key].rpartition(".")
        (config.setdefault(block, {}) if block else config)[name] = value
    return {"SchedulerConfig": config, "Index": call.index}


@routes.put("/v1/operator/scheduler/configuration", OPERATOR_WRITE)
async def change_settings(call: Call) -> object:
    values = _setting_values(await call.body(Json))
    updated = await call.plane.submit(settings.apply_request, values, cas=call.integer("cas"))
    return {"Updated": updated, "Index": call.state.index}


@routes.get("/v1/operator/rebalance", OPERATOR_READ)
async def rebalance_progress(call: Call) -> object:
    progress = call.plane.rebalancer.progress()
    return replace(progress, moves=redacted(call, progress.moves))


@routes.put("/v1/operator/rebalance", OPERATOR_WRITE)
async def rebalance(call: Call) -> object:
    body = await call.body(RebalanceBody)
    job_id = body.job_id or call.text("job")
    job = jobs.find_job(call.state, call.namespace, job_id).key if job_id else None
    dry_run = call.changes_nothing = body.dry_run or call.flag("dry_run")
    plan = await call.plane.rebalancer.request(job, dry_run)
    return replace(plan, moves=redacted(call, plan.moves), stays=redacted(call, plan.stays))


@routes.put("/v1/system/gc", MANAGEMENT)
async def collect_garbage(call: Call) -> object:
    await collect(call.plane.writer, force=True)
    return None


@routes.put("/v1/system/reconcile/summaries", MANAGEMENT)
async def reconcile_summaries(call: Call) -> object:
    """Does nothing: summaries are counted from the allocations, so they are always right."""
    call.changes_nothing = True
    return None


def _setting_values(document: Json, block: str = "") -> SchedulerValues:
    values: SchedulerValues = {}
    for name, value in document.items():
        path = f"{block}{name}".lower()
        if value in (None, "") or path in _REPORTED:
            continue
        if path == "preemptionconfig" and isinstance(value, dict):
            values |= _setting_values(value, f"{name}.")
        elif path in _KEYS:
            values[_KEYS[path]] = value
        else:
            known = ", ".join(_NAMES.values())
            raise Refused(f'there is no scheduler setting "{block}{name}"; there are: {known}')
    return values
