"""Evaluations: the receipts that clients follow after a change."""

from collections import deque
from functools import partial

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.allocations import list_of_allocations
from trimtab_server.api.call import Call
from trimtab_server.api.lists import by_age, listing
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
    return await listing(call, _asked_for(call), partial(eval_json, call.state), by_age)


@routes.get("/v1/evaluations/count", in_namespace("read-job"))
async def count_evaluations(call: Call) -> object:
    await call.watch(watch.every(Evaluation))
    return {"Count": len(_asked_for(call)), "Index": call.index}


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
    allocs = call.state.allocs_of_job(evaluation.job)
    return await list_of_allocations(call, (a for a in allocs if a.eval_id == evaluation.id))


def _asked_for(call: Call) -> list[Evaluation]:
    job, status = call.text("job"), call.text("status")
    return [
        evaluation
        for evaluation in matching(call, call.state.evals)
        if status in ("", evaluation.status) and job in ("", call.state.jobs[evaluation.job].id)
    ]


def _related(state: State, first: Evaluation) -> list[Evaluation]:
    """All that can be reached through `previous` and `blocked`, the nearest first."""
    found, waiting = {first.id: first}, deque([first])
    while waiting:
        evaluation = waiting.popleft()
        for link in (evaluation.previous, evaluation.blocked):
            if link not in found and (linked := state.evals.find(link)):
                found[link] = linked
                waiting.append(linked)
    return list(found.values())[1:]
