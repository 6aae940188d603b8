"""Finding things of any kind by the start of their ID, or by a part of their name."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, Need, in_namespace, on_variables
from trimtab_server.api.call import Call
from trimtab_server.api.lookups import Owned
from trimtab_server.api.nodes import pools
from trimtab_server.api.routes import Routes
from trimtab_server.api.scaling import policies
from trimtab_server.state.errors import Refused
from trimtab_server.state.record import Table
from trimtab_server.state.records.job import JobRecord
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


# The IDs in each of Nomad's contexts that the caller may see.
_IDS: dict[str, Callable[[Call], Iterable[str]]] = {
    "jobs": lambda call: (job.id for job in _jobs(call)),
    "allocs": lambda call: _owned_ids(call, call.state.allocs),
    "evals": lambda call: _owned_ids(call, call.state.evals),
    "deployment": lambda call: _owned_ids(call, call.state.deployments),
    "nodes": lambda call: (node.id for node in call.state.members() if call.may(NODE_READ)),
    "node_pools": lambda call: pools(call.state) if call.may(NODE_READ) else (),
    "namespaces": lambda call: (
        each.name
        for each in call.state.namespaces.values()
        if call.may(Need("namespace"), each.name)
    ),
    "scaling_policy": lambda call: (
        policy.id for policy in policies(call.state) if _sees(call, READ_JOB, policy.job.namespace)
    ),
    "vars": lambda call: (
        variable.path
        for variable in call.state.variables.values()
        if _sees(call, on_variables("list"), variable.namespace, variable.path)
    ),
    **dict.fromkeys(("plugins", "volumes", "host_volumes"), lambda call: ()),
}


@routes.put("/v1/search", ANY_TOKEN)
async def search(call: Call) -> object:
    body = await call.body(SearchBody)
    found = {context: _starting(call, context, body.prefix) for context in _contexts(body)}
    return {
        "Matches": {context: ids[:MOST_BY_PREFIX] or None for context, ids in found.items()},
        "Truncations": {context: len(ids) > MOST_BY_PREFIX for context, ids in found.items()},
        "Index": call.state.index,
    }


@routes.put("/v1/search/fuzzy", ANY_TOKEN)
async def search_names(call: Call) -> object:
    body = await call.body(SearchBody)
    text = body.text.lower()
    if len(text) < SHORTEST_TEXT:
        raise Refused(f"Text must have at least {SHORTEST_TEXT} characters")
    found: dict[str, list[Match]] = {}
    for context in _contexts(body):
        for kind, match in _names(call, context, text):
            if text in match.name.lower():
                found.setdefault(kind, []).append(match)

    def closeness(match: Match) -> tuple[int, int, Match]:
        return match.name.lower().index(text), len(match.name), match

    return {
        "Matches": {
            kind: [
                {"ID": match.name, "Scope": match.scope}
                for match in heapq.nsmallest(MOST_BY_NAME, matches, key=closeness)
            ]
            for kind, matches in found.items()
        },
        "Truncations": {kind: len(matches) > MOST_BY_NAME for kind, matches in found.items()},
        "Index": call.state.index,
    }


def _contexts(body: SearchBody) -> list[str]:
    if body.context not in (*_IDS, "all"):
        raise Refused(f'Context must be "all" or one of {", ".join(_IDS)}, not "{body.context}"')
    return list(_IDS) if body.context == "all" else [body.context]


def _starting(call: Call, context: str, prefix: str) -> list[str]:
    """One more than are shown, to tell whether any were left out."""
    ids = (each for each in _IDS[context](call) if each.startswith(prefix))
    return heapq.nsmallest(MOST_BY_PREFIX + 1, ids)


def _names(call: Call, context: str, text: str) -> Iterator[tuple[str, Match]]:
    """Each name in a context, with the kind that it is reported under."""
    state = call.state
    if context == "jobs":
        for job in _jobs(call):
            yield from _names_in_job(call, job)
    elif context == "allocs":
        for job in _jobs(call):
            for alloc in state.allocs_of_job(job.key):
                yield context, Match(state.name_of(alloc), (job.namespace, alloc.id))
    elif context == "nodes":
        for node in state.members() if call.may(NODE_READ) else ():
            yield context, Match(node.name, (node.id,))
    elif context in ("evals", "deployment", "scaling_policy"):  # these have only an ID
        yield from ((context, Match(each)) for each in _starting(call, context, text))
    else:
        yield from ((context, Match(each)) for each in _IDS[context](call))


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


def _jobs(call: Call) -> list[JobRecord]:
    every = call.state.jobs.values()
    return [job for job in every if not job.purged and _sees(call, READ_JOB, job.namespace)]


def _owned_ids(call: Call, table: Table[Owned]) -> Iterable[str]:
    visible = {job.key for job in _jobs(call)}
    return (record.id for record in table.values() if record.job in visible)
