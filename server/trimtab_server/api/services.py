"""The service catalogue."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from trimtab_server.api import watch
from trimtab_server.api.access import EVERY_NAMESPACE, in_its_namespace, in_namespace
from trimtab_server.api.call import Call, encode
from trimtab_server.api.filters import parse_filter
from trimtab_server.api.lists import listing
from trimtab_server.api.lookups import find_alloc
from trimtab_server.api.routes import Routes
from trimtab_server.control.jobs import find_job
from trimtab_server.state import catalogue
from trimtab_server.state.catalogue import Registration
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.job import JobRecord

routes = Routes()


def service_json(registration: Registration) -> dict[str, object]:
    service, alloc, job, node = registration
    return {
        "ID": registration.id,
        "ServiceName": service.name,
        "Namespace": job.namespace,
        "NodeID": node.id,
        "Datacenter": node.info.datacenter,
        "JobID": job.id,
        "AllocID": alloc.id,
        "Tags": service.tags,
        "Address": service.address,
        "Port": service.port,
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
    }


@routes.get("/v1/services", in_namespace("read-job"))
async def list_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE)
    by_namespace: dict[str, list[object]] = {}
    for namespace, name in sorted(call.state.services):
        if call.sees(namespace) and name.startswith(call.text("prefix")):
            stub = {"ServiceName": name, "Tags": catalogue.tags(call.state, namespace, name)}
            by_namespace.setdefault(namespace, []).append(stub)
    return [{"Namespace": name, "Services": stubs} for name, stubs in by_namespace.items()]


@routes.get("/v1/service/{name}", in_namespace("read-job"))
async def read_service(call: Call) -> object:
    name, choice = call.path["name"], _choice(call)
    everywhere = call.namespace == EVERY_NAMESPACE
    await call.watch(watch.CATALOGUE if everywhere else watch.service(call.namespace, name))
    found = [
        registration
        for namespace in call.state.namespaces.values()
        if call.sees(namespace.name)
        for registration in catalogue.instances(call.state, namespace.name, name)
    ]
    if choice is None:
        return await _listing(call, found)
    if call.text("filter"):
        passes = parse_filter(call.text("filter"))
        found = [each for each in found if passes(msgspec.json.decode(encode(service_json(each))))]
    return [service_json(each) for each in catalogue.choose(found, *choice)]


@routes.get("/v1/job/{id:.+}/services", in_namespace("read-job"))
async def job_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE, watch.one(JobRecord, (call.namespace, call.path["id"])))
    job = find_job(call.state, call.namespace, call.path["id"])
    allocs = call.state.allocs_of_job(job.key)
    return await _listing(call, catalogue.registrations(call.state, allocs))


@routes.get("/v1/allocation/{id}/services", in_its_namespace("read-job"))
async def allocation_services(call: Call) -> object:
    await call.watch(watch.CATALOGUE)
    return await _listing(call, catalogue.registrations(call.state, [find_alloc(call)]))


async def _listing(call: Call, found: Iterable[Registration]) -> web.StreamResponse:
    return await listing(call, found, service_json, lambda registration: registration.id)


def _choice(call: Call) -> tuple[int, str] | None:
    if not (given := call.text("choose")):
        return None
    count, _, key = given.partition("|")
    if not (count.isdecimal() and len(count) < 10 and key):
        raise Refused(f'choose must be a number and a key, as in "2|my-key", not "{given}"')
    return int(count), key
