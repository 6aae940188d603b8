"""Which allocation, and which of its tasks, a command is about."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import find_alloc, find_job, job_path, one_of
from trimtab_cli.view import Function
from trimtab_shared.command_lines import command_line

alloc_argument = click.argument("typed", metavar="ALLOCATION")
task_flag = flag("-task", metavar="NAME", help="The task, where the group has several.")


def with_job_flags(function: Function) -> Function:
    """Add -job and -group, which let the user name a job in place of an allocation."""
    group = flag("-group", metavar="NAME", help="With -job: choose within this group.")
    job = switch("-job", "by_job", help="The argument is a job: use its newest running allocation.")
    return job(group(function))


def choose_alloc(
    api: ApiClient, typed: str, by_job: bool, group: str | None
) -> tuple[ApiClient, Json]:
    if not by_job:
        if group is not None:
            raise click.UsageError("-group needs -job.")
        return find_alloc(api, typed)
    api, job = find_job(api, typed)
    if group is not None:
        one_of("group", group, [each["Name"] for each in job["TaskGroups"]], f"Job {job['ID']!r}")
    allocs = latest_allocations(api, job)
    allocs = [alloc for alloc in allocs if group in (None, alloc["TaskGroup"])]
    if not allocs:
        why = command_line("why", job["ID"], job["Namespace"])
        raise CliError(f"Job {job['ID']!r} has no allocations. See '{why}'.")
    best = max(allocs, key=lambda each: (each["ClientStatus"] == "running", each["CreateIndex"]))
    return api, api.get(f"/allocation/{best['ID']}")


def latest_allocations(api: ApiClient, job: Json) -> list[Json]:
    """A job's allocations or, for a periodic or parameterized job, those of its latest run."""
    ids = [job["ID"]]
    if job.get("Periodic") or (job.get("ParameterizedJob") and not job.get("ParentID")):
        stubs = api.get("/jobs", prefix=f"{job['ID']}/")
        # Dispatching a job that is also periodic makes a periodic job, which has the runs.
        periodic = (s["ID"] for s in stubs if s["ParentID"] == job["ID"] and s["Periodic"])
        parents = {job["ID"], *periodic}
        runs = [s for s in stubs if s["ParentID"] in parents and s["ID"] not in parents]
        # A run that is still queued has no logs yet.
        runs.sort(key=lambda run: (run["Status"] != "pending", run["CreateIndex"]), reverse=True)
        ids = [run["ID"] for run in runs[:1]]
    return [alloc for each in ids for alloc in api.get(f"{job_path(each)}/allocations")]


def tasks_of(alloc: Json) -> list[Json]:
    tasks: dict[str, list[Json]] = {
        each["Name"]: each["Tasks"] for each in alloc["Job"]["TaskGroups"]
    }
    return tasks[alloc["TaskGroup"]]


def choose_task(alloc: Json, given: str | None) -> str:
    """Return the named task or, if none is named, the only task without a lifecycle block."""
    tasks = tasks_of(alloc)
    main = [task["Name"] for task in tasks if not task.get("Lifecycle")]
    if given is None and len(main) == 1:
        given = main[0]
    return one_of("task", given, [task["Name"] for task in tasks], f"Allocation {alloc['ID'][:8]}")
