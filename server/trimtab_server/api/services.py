"""The service catalogue."""

from collections.abc import AsyncIterator, Iterable
from functools import partial

from aiohttp import web

from trimtab_server.api import watch
from trimtab_server.api.access import EVERY_NAMESPACE, READ_SERVICES, in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.filters import parse_filter
from trimtab_server.api.lists import Source, encoded, listing, shared
from trimtab_server.api.lookups import find_alloc
from trimtab_server.api.routes import Routes
from trimtab_server.api.turns import SELECTED_AT_ONCE, ordered
from trimtab_server.api.views.service import service_json
from trimtab_server.control.jobs import find_job
from trimtab_server.state import catalogue
from trimtab_server.state.catalogue import Registration
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord

routes = Routes()


@routes.get("/v1/services", READ_SERVICES)
async def list_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE)
    state, prefix = call.state, call.text("prefix")

    async def names_and_tags() -> object:
        by_namespace: dict[str, list[object]] = {}
        in_order = await ordered(call.each(state.services), lambda service: service)
        async for namespace, name in call.each_as_taken(in_order):
            if call.sees(namespace) and name.startswith(prefix):
                tags = {each.service.tags async for each in _instances(call, [namespace], name)}
                if tags:  # it has none if its last instance has just gone
                    stub = {"ServiceName": name, "Tags": sorted(set().union(*tags))}
                    by_namespace.setdefault(namespace, []).append(encoded(stub))
        return [{"Namespace": name, "Services": stubs} for name, stubs in by_namespace.items()]

    return await shared(call, names_and_tags)


@routes.get("/v1/service/{name}", READ_SERVICES)
async def read_service(call: Call) -> object:
    name, choice = call.path["name"], _choice(call)
    all_namespaces = call.namespace == EVERY_NAMESPACE
    await call.watch(watch.CATALOGUE if all_namespaces else watch.service(call.namespace, name))
    namespaces = [each.name for each in call.state.namespaces.values() if call.sees(each.name)]
    source = partial(_instances, call, namespaces, name)
    if choice is None:
        return await _listing(call, source)
    passes = parse_filter(call.text("filter")) if call.text("filter") else None
    chosen: list[Registration] = []
    async for each in source():
        if passes is None or passes(service_json(each)):
            chosen.append(each)
            if len(chosen) > 2 * choice[0] + SELECTED_AT_ONCE:
                chosen = catalogue.choose(chosen, *choice)
    return [service_json(each) for each in catalogue.choose(chosen, *choice)]


@routes.get("/v1/job/{id:.+}/services", in_namespace("read-job"))
async def job_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE, watch.one(JobRecord, (call.namespace, call.path["id"])))
    job = find_job(call.state, call.namespace, call.path["id"])
    return await _listing(call, lambda: _registrations(call, call.state.allocs_of_job(job.key)))


@routes.get("/v1/allocation/{id}/services", in_its_namespace("read-job"))
async def allocation_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE)
    return await _listing(call, partial(_registrations, call, [find_alloc(call)]))


async def _instances(call: Call, namespaces: list[str], name: str) -> AsyncIterator[Registration]:
    state = call.state
    for namespace in namespaces:
        allocs = map(state.allocs.__getitem__, state.services.get((namespace, name), ()))
        async for registration in _registrations(call, allocs):
            if registration.service.name == name:
                yield registration


async def _registrations(call: Call, allocs: Iterable[Allocation]) -> AsyncIterator[Registration]:
    async for alloc in call.each(allocs):
        for registration in catalogue.registrations(call.state, [alloc]):
            yield registration


async def _listing(call: Call, source: Source[Registration]) -> web.StreamResponse:
    return await listing(call, source, service_json, lambda registration: registration.id)


def _choice(call: Call) -> tuple[int, str] | None:
    if not (given := call.text("choose")):
        return None
    count, _, key = given.partition("|")
    if not (count.isdecimal() and len(count) < 10 and key):
        raise Refused(f'choose must be a number and a key, as in "2|my-key", not "{given}"')
    return int(count), key
