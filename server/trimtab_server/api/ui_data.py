"""Replies in the shapes that the web page draws. These routes may change with the page."""

import heapq
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterable
from functools import partial

from trimtab_server.api import scaling
from trimtab_server.api.access import ANY_TOKEN, NODE_READ, in_its_namespace
from trimtab_server.api.call import Call, denied
from trimtab_server.api.health import READ_JOB, health_of
from trimtab_server.api.job_files import visible_preview
from trimtab_server.api.lists import encoded, shared
from trimtab_server.api.lookups import find_alloc, find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.turns import Smallest
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.overview import (
    alloc_row,
    job_kind,
    job_line,
    job_row,
    move_line,
    node_bar,
    task_events,
)
from trimtab_server.api.views.plan import outcome_json
from trimtab_server.control import jobs
from trimtab_server.control.nodes import find_node
from trimtab_server.scheduler.health.jobs import severity
from trimtab_server.scheduler.health.nodes import node_problems
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.health import HEALTH_STATUSES, JobHealth

routes = Routes()

ROWS_SHOWN = 25
EVENTS_SHOWN = 30
# Health may change with time alone, so a reply that holds it is shared for no longer than this.
SHARED_FOR = 5 * SECOND


@routes.get("/v1/ui/overview", ANY_TOKEN)
async def overview(call: Call) -> object:
    """Nodes, jobs and moves. Jobs that the caller may not read show only as usage."""
    if not (call.may(NODE_READ) or call.may(READ_JOB)):
        raise denied(f"this needs {READ_JOB}, or {NODE_READ}")
    return await _shared(call, _overview)


async def _overview(call: Call) -> object:
    state, sees_nodes = call.state, call.may(NODE_READ)
    jobs = {
        job.key: encoded(job_line(state, job, health_of(call, job)))
        async for job in call.each(state.jobs.values(), _is_listed(call))
    }
    lines, phases = [], dict[int, str]()
    async for move in call.each(state.moves.values()):
        # A node may be purged with its allocations, and the move ends only when its job is next
        # scheduled.
        if move.job in jobs and move.source in state.allocs and move.replacement in state.allocs:
            lines.append(move_line(state, move))
            _note_phases(phases, move)
    nodes = [
        encoded(node_bar(state, node, jobs, phases))
        async for node in call.each(state.nodes.values() if sees_nodes else ())
    ]
    return {"Jobs": list(jobs.values()), "Moves": lines, "Nodes": nodes if sees_nodes else None}


@routes.get("/v1/ui/jobs", READ_JOB)
async def list_jobs(call: Call) -> object:
    """The first `limit` jobs, worst first, that have this `health` and every word of `match`."""
    return await _shared(call, _jobs)


async def _jobs(call: Call) -> object:
    state, words, only = call.state, call.text("match").lower().split(), call.text("health")

    def worst_first(pair: tuple[JobRecord, JobHealth]) -> tuple[int, str, str]:
        job, health = pair
        return severity(health.status), job.namespace, job.id

    shown, counts = Smallest(call.integer("limit") or ROWS_SHOWN, worst_first), Counter[str]()
    async for job in call.each(state.jobs.values(), _is_listed(call)):
        health = health_of(call, job)
        text = f"{job.namespace}/{job.id} {job_kind(state.current(job).spec)} {health.status}"
        if all(word in text.lower() for word in words):
            counts[health.status] += 1
            if only in ("", health.status):
                shown.add((job, health))
    first = call.each(job for job, _ in shown.result())
    return {
        "Total": shown.added,
        "Counts": {status: counts[status] for status in HEALTH_STATUSES if counts[status]},
        "Jobs": [encoded(job_row(state, job, health_of(call, job))) async for job in first],
    }


@routes.get("/v1/ui/job/{id:.+}", READ_JOB)
async def job_activity(call: Call) -> object:
    """The first `limit` allocations that have every word of `match`, and the latest events.

    For a periodic or parameterized job, it has the latest `runs` runs.
    """
    state, words = call.state, call.text("match").lower().split()
    job = find_job(call)  # older allocations are those of a purged job of the same name

    def matches(alloc: Allocation) -> bool:
        text = f"{alloc.id} {state.name_of(alloc)} {state.nodes[alloc.node].name} {alloc.status}"
        return all(word in text.lower() for word in words)

    allocs = [
        alloc
        async for alloc in call.each(state.allocs_of_job(job.key), matches if words else None)
        if alloc.create_index >= job.create_index
    ]
    recent = Smallest[Allocation](EVENTS_SHOWN, lambda alloc: -alloc.modify_time)
    async for alloc in call.each(allocs):
        recent.add(alloc)
    events = [
        event async for each in call.each(recent.result()) for event in task_events(state, each)
    ]
    latest = heapq.nlargest(EVENTS_SHOWN, events, key=lambda event: event["Time"])
    most = call.integer("runs", least=1) or ROWS_SHOWN
    runs = call.plane.health.latest_runs(job, call.plane.world.now(), most + 1)
    activity = {"Events": latest, "Runs": runs[:most], "HasMoreRuns": len(runs) > most}
    return await _first_allocations(call, allocs) | activity


@routes.get("/v1/ui/scale-plan/{id:.+}", scaling.routes.need_of(scaling.scale))
async def plan_scaling(call: Call) -> object:
    """What scaling `group` to `count` would do.

    A job's plan cannot tell, since a run does not lower the count of an autoscaled group.
    """
    if not call.may(READ_JOB, call.namespace):
        raise denied(f"this needs {READ_JOB}")
    return await call.plane.trials.run(_plan_scaling, call)


def _plan_scaling(txn: Transaction, call: Call) -> Json:
    state, name, group = txn.state, (call.namespace, call.path["id"]), call.text("group")
    before = state.current(jobs.find_job(state, *name))
    count, privileged = call.integer("count") or 0, call.caller.is_management
    receipt = jobs.scale(txn, *name, group, count, privileged=privileged)
    spec = state.current(state.jobs[receipt.job]).spec
    return outcome_json(state, spec, visible_preview(txn, call, spec)) | {
        "PreviousCount": before.profiles[group].group.count,
        "JobModifyIndex": before.create_index,
    }


@routes.get("/v1/ui/allocation/{id}", in_its_namespace("read-job"))
async def read_allocation(call: Call) -> object:
    alloc = find_alloc(call)
    tasks = [task.name for task in call.state.profile(alloc).group.tasks]
    return alloc_row(call.state, alloc, call.plane.world.now()) | {"Tasks": tasks}


@routes.get("/v1/ui/node/{id}", NODE_READ)
async def node_activity(call: Call) -> object:
    """A node as in the overview, with its jobs, its problems and its first `limit` allocations."""
    state, readable = call.state, _readable(call)
    node = find_node(state, call.path["id"])
    on_node = state.allocs.of(node.key).values()
    allocs = [alloc for alloc in on_node if state.jobs[alloc.job].namespace in readable]
    jobs, phases = {alloc.job: state.jobs[alloc.job] for alloc in allocs}, dict[int, str]()
    for key in jobs:
        for move in state.moves.of(key).values():
            _note_phases(phases, move)
    return {
        "Node": node_bar(state, node, jobs, phases),
        "Problems": list(node_problems(node)),
        "Jobs": [
            {"Key": job.key, "Parent": job.parent, "ID": job.id, "Namespace": job.namespace}
            for job in jobs.values()
        ],
    } | await _first_allocations(call, allocs)


async def _first_allocations(call: Call, allocs: Iterable[Allocation]) -> Json:
    def unwell_first(alloc: Allocation) -> tuple[object, ...]:
        ended = -alloc.modify_time * alloc.gone
        return alloc.gone, ended, alloc.ready, alloc.job, alloc.group, alloc.index, alloc.key

    shown, now = Smallest(call.integer("limit") or ROWS_SHOWN, unwell_first), call.plane.world.now()
    async for alloc in call.each(allocs):
        shown.add(alloc)
    rows = [encoded(alloc_row(call.state, alloc, now)) async for alloc in call.each(shown.result())]
    return {"Total": shown.added, "Allocations": rows}


async def _shared(call: Call, make: Callable[[Call], Awaitable[object]]) -> object:
    return await shared(call, partial(make, call), depends_on=call.plane.world.now() // SHARED_FOR)


def _readable(call: Call) -> Container[str]:
    return {each.name for each in call.state.namespaces.values() if call.may(READ_JOB, each.name)}


def _is_listed(call: Call) -> Callable[[JobRecord], bool]:
    """Runs that have ended are left out, since their parent's health says how they went."""
    readable = _readable(call)
    return lambda job: (
        job.namespace in readable and not job.purged and not (job.parent and job.status == "dead")
    )


def _note_phases(phases: dict[int, str], move: Move) -> None:
    phases.setdefault(move.source, "leaving")
    phases[move.replacement] = "arriving"
