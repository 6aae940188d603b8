"""From a request to the records that it is about."""

from collections.abc import Callable
from typing import TypeVar

from trimtab_server.api import watch
from trimtab_server.api.call import Call
from trimtab_server.control import jobs
from trimtab_server.state.errors import NotFound
from trimtab_server.state.record import Record, Table
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord

Owned = TypeVar("Owned", Allocation, Evaluation, Deployment)


def find_job(call: Call) -> JobRecord:
    return jobs.find_job(call.state, call.namespace, call.path["id"])


def find_alloc(call: Call) -> Allocation:
    return _find(call, call.state.allocs, "alloc")


def find_eval(call: Call) -> Evaluation:
    return _find(call, call.state.evals, "eval")


def find_deployment(call: Call) -> Deployment:
    return _find(call, call.state.deployments, "deployment")


async def watch_job(call: Call, *kinds: type[Record]) -> None:
    """Block on the job that the path names, and on its records of these kinds."""
    name = call.namespace, call.path["id"]
    await call.watch(watch.one(JobRecord, name), *(watch.of_job(kind, *name) for kind in kinds))


async def watch_owner(call: Call, record: Owned, kind: type[Record]) -> None:
    """Block on one kind of the records of the job that this one belongs to."""
    job = call.state.jobs[record.job]
    await call.watch(watch.of_job(kind, job.namespace, job.id))


def matching(call: Call) -> Callable[[Allocation | Evaluation | Deployment], bool]:
    """Whether the query's `prefix` and `namespace` ask for a record, and the caller may see it."""
    prefix, jobs = call.text("prefix").lower(), call.state.jobs
    return lambda record: record.id.startswith(prefix) and call.sees(jobs[record.job].namespace)


def _find(call: Call, table: Table[Owned], kind: str) -> Owned:
    """Returns the record that the path names.

    Raises `NotFound` or `Forbidden`. IDs are unique over all namespaces, so the query's namespace
    does not matter.
    """
    record = table.find(call.path["id"])
    if record is None:
        raise NotFound(f"{kind} not found")
    call.authorize(call.state.jobs[record.job].namespace)
    return record
