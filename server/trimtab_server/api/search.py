"""Finding things of any kind by the start of their ID, or by a part of their name."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

from trimtab_server.api import volumes
from trimtab_server.api.access import ANY_TOKEN, NODE_READ, Need, in_namespace, on_variables
from trimtab_server.api.call import Call
from trimtab_server.api.nodes import pools
from trimtab_server.api.routes import Routes
from trimtab_server.api.scaling import policies
from trimtab_server.api.turns import Smallest
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord
from trimtab_shared.model.base import Spec

routes = Routes()

MOST_BY_PREFIX = 20
MOST_BY_NAME = 100
SHORTEST_TEXT = 2
READ_JOB = in_namespace("read-job")


class SearchBody(Spec, frozen=True, kw_only=True):
    prefix: str = ""
    text: str = ""
    context: str = "all"


class Match(NamedTuple):
    name: str
    scope: tuple[str, ...] = ()  # the IDs that lead to it, from its namespace down


# Nomad's contexts. `plugins` and `volumes` are for CSI, and always empty.
_CONTEXTS = (
    *("jobs", "allocs", "evals", "deployment", "nodes", "node_pools", "namespaces"),
    *("scaling_policy", "vars", "plugins", "volumes", "host_volumes"),
)


@routes.put("/v1/search", ANY_TOKEN)
async def search(call: Call) -> object:
    call.changes_nothing = True
    body = await call.body(SearchBody)
    found = {
        context: await _first_ids_with_prefix(call, context, body.prefix)
        for context in _contexts(body)
    }
    return {
        "Matches": {context: ids[:MOST_BY_PREFIX] or None for context, ids in found.items()},
        "Truncations": {context: len(ids) > MOST_BY_PREFIX for context, ids in found.items()},
        "Index": call.state.index,
    }


@routes.put("/v1/search/fuzzy", ANY_TOKEN)
async def search_names(call: Call) -> object:
    call.changes_nothing = True
    body = await call.body(SearchBody)
    text = body.text.lower()
    if len(text) < SHORTEST_TEXT:
        raise Refused(f"Text must have at least {SHORTEST_TEXT} characters")

    def closeness(match: Match) -> tuple[int, int, Match]:
        return match.name.lower().index(text), len(match.name), match

    found: dict[str, Smallest[Match]] = defaultdict(lambda: Smallest(MOST_BY_NAME, closeness))
    for context in _contexts(body):
        async for kind, match in _names(call, context, text):
            if text in match.name.lower():
                found[kind].add(match)
    return {
        "Matches": {
            kind: [{"ID": match.name, "Scope": match.scope} for match in matches.result()]
            for kind, matches in found.items()
        },
        "Truncations": {kind: matches.added > MOST_BY_NAME for kind, matches in found.items()},
        "Index": call.state.index,
    }


def _contexts(body: SearchBody) -> Iterable[str]:
    if body.context not in (*_CONTEXTS, "all"):
        known = ", ".join(_CONTEXTS)
        raise Refused(f'Context must be "all" or one of {known}, not "{body.context}"')
    return _CONTEXTS if body.context == "all" else [body.context]


async def _first_ids_with_prefix(call: Call, context: str, prefix: str) -> list[str]:
    """Returns the first matching IDs: one more than are shown, to detect truncation."""
    first = Smallest[str](MOST_BY_PREFIX + 1, str)
    async for each in _ids(call, context, prefix):
        if each.startswith(prefix):
            first.add(each)
    return first.result()


async def _ids(call: Call, context: str, prefix: str = "") -> AsyncIterator[str]:
    """The IDs in a context that the caller may see. Those without `prefix` may be left out."""
    state = call.state
    owned: dict[str, Iterable[Allocation | Evaluation | Deployment]] = {
        "allocs": state.allocs.values(),
        "evals": state.evals.values(),
        "deployment": state.deployments.values(),
    }
    if context in owned:
        async for record in call.each(owned[context], lambda each: each.id.startswith(prefix)):
            if _may_see_job(call, state.jobs[record.job]):
                yield record.id
    elif context == "jobs":
        async for job in call.each(state.jobs.values(), lambda job: _may_see_job(call, job)):
            yield job.id
    elif context == "nodes" and call.may(NODE_READ):
        async for node in call.each(state.members()):
            yield node.id
    elif context == "node_pools" and call.may(NODE_READ):
        for pool in pools(state):
            yield pool
    elif context == "namespaces":
        async for namespace in call.each(state.namespaces.values()):
            if call.may(Need("namespace"), namespace.name):
                yield namespace.name
    elif context == "scaling_policy":
        async for policy in policies(call):
            if _may_see_job(call, policy.job):
                yield policy.id
    elif context == "host_volumes":
        async for _, volume in call.each(volumes.all_volumes(state)):
            if _sees(call, Need("namespace", volumes.READ), volume.namespace):
                yield volume.id
    elif context == "vars":
        async for variable in call.each(state.variables.values()):
            if _sees(call, on_variables("list"), variable.namespace, variable.path):
                yield variable.path


async def _names(call: Call, context: str, text: str) -> AsyncIterator[tuple[str, Match]]:
    """Each name in a context, with the kind that it is reported under."""
    state = call.state
    if context == "jobs":
        async for job in call.each(state.jobs.values(), lambda job: _may_see_job(call, job)):
            for named in _names_in_job(call, job):
                yield named
    elif context == "allocs":
        async for alloc in call.each(state.allocs.values()):
            if _may_see_job(call, job := state.jobs[alloc.job]):
                yield context, Match(state.name_of(alloc), (job.namespace, alloc.id))
    elif context == "nodes":
        async for node in call.each(state.members() if call.may(NODE_READ) else ()):
            yield context, Match(node.name, (node.id,))
    elif context in ("evals", "deployment", "scaling_policy"):  # these have only an ID
        for each in await _first_ids_with_prefix(call, context, text):
            yield context, Match(each)
    else:
        async for each in _ids(call, context):
            yield context, Match(each)


def _names_in_job(call: Call, job: JobRecord) -> Iterator[tuple[str, Match]]:
    spec, in_job = call.state.current(job).spec, (job.namespace, job.id)
    yield "jobs", Match(spec.name, in_job)
    for group in spec.groups:
        in_group = (*in_job, group.name)
        yield "groups", Match(group.name, in_job)
        yield from (("services", Match(service.name, in_group)) for service in group.services)
        for task in group.tasks:
            in_task = (*in_group, task.name)
            yield "tasks", Match(task.name, in_group)
            yield from (("services", Match(service.name, in_task)) for service in task.services)
            for key in ("image", "command"):
                if isinstance(value := task.config.get(key), str):
                    yield f"{key}s", Match(value, in_task)


def _sees(call: Call, need: Need, namespace: str, path: str | None = None) -> bool:
    return call.sees(namespace) and call.may(need, namespace, path)


def _may_see_job(call: Call, job: JobRecord) -> bool:
    return not job.purged and _sees(call, READ_JOB, job.namespace)
