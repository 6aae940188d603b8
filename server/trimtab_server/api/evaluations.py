"""Evaluations: the receipts that clients follow after a change."""

from collections import deque
from collections.abc import Callable
from functools import partial

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.allocations import list_of_allocations
from trimtab_server.api.call import Call
from trimtab_server.api.lists import by_age, listing, shared
from trimtab_server.api.lookups import find_alloc, find_eval, matching, watch_owner
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.allocation import rescheduled_at
from trimtab_server.api.views.evaluation import eval_json, followup_json
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Evaluation

routes = Routes()


@routes.get("/v1/evaluations", in_namespace("read-job"))
async def list_evaluations(call: Call) -> object:
    await call.watch(watch.every(Evaluation))
    render = partial(eval_json, call.state)
    return await listing(call, call.state.evals.values, render, by_age, where=_asked_for(call))


@routes.get("/v1/evaluations/count", in_namespace("read-job"))
async def count_evaluations(call: Call) -> object:
    await call.watch(watch.every(Evaluation))

    async def count() -> object:
        found = [each async for each in call.each(call.state.evals.values(), _asked_for(call))]
        return {"Count": len(found), "Index": call.index}

    return await shared(call, count)


@routes.get("/v1/evaluation/{id}", in_its_namespace("read-job"))
async def read_evaluation(call: Call) -> object:
    await call.watch(watch.one(Evaluation, call.path["id"]))
    state = call.state
    if (alloc := state.allocs.find(call.path["id"])) and (due := rescheduled_at(state, alloc)):
        return followup_json(state, find_alloc(call), due)
    evaluation = find_eval(call)
    answer = eval_json(state, evaluation)
    if call.flag("related"):
        answer["RelatedEvals"] = [eval_json(state, each) for each in _related(state, evaluation)]
    return answer


@routes.get("/v1/evaluation/{id}/allocations", in_its_namespace("read-job"))
async def list_allocations(call: Call) -> object:
    if call.state.evals.find(call.path["id"]) is None:
        return []
    evaluation = find_eval(call)
    await watch_owner(call, evaluation, Allocation)
    allocs = partial(call.state.allocs_of_job, evaluation.job)
    return await list_of_allocations(call, allocs, lambda alloc: alloc.eval_id == evaluation.id)


def _asked_for(call: Call) -> Callable[[Evaluation], bool]:
    job, status, matches = call.text("job"), call.text("status"), matching(call)
    return lambda evaluation: (
        matches(evaluation)
        and status in ("", evaluation.status)
        and job in ("", call.state.jobs[evaluation.job].id)
    )


def _related(state: State, first: Evaluation) -> list[Evaluation]:
    """Returns the evaluations linked through `previous` and `blocked`, the nearest first."""
    found, waiting = {first.id: first}, deque([first])
    while waiting:
        evaluation = waiting.popleft()
        for link in (evaluation.previous, evaluation.blocked):
            if link not in found and (linked := state.evals.find(link)):
                found[link] = linked
                waiting.append(linked)
    return list(found.values())[1:]
