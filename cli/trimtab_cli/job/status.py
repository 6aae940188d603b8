"""`trimtab job status`, `allocs` and `deployments`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.explain import print_short, why_command
from trimtab_cli.flags import switch
from trimtab_cli.health import health_summary, print_problems
from trimtab_cli.lookup import find_job, job_path
from trimtab_cli.output import Styled, heading, pairs, say, section, status, table
from trimtab_cli.tables import (
    highlight_nonzero,
    print_allocs,
    print_deployment,
    print_deployments,
    print_evals,
)
from trimtab_cli.view import View, with_view_flags

job_argument = click.argument("typed", metavar="JOB")
_all_flag = switch("-all", "every", help="Include those of an earlier job that had this ID.")


@command("trimtab job status", "trimtab job status web")
@click.argument("typed", metavar="[JOB]", required=False)
@switch("-short", help="Show only the job's basic information.")
@switch("-evals", help="Show its evaluations too.")
@switch("-all-allocs", help="Include the allocations of an earlier job that had this ID.")
@with_view_flags
def job_status(
    api: ApiClient, view: View, typed: str | None, short: bool, evals: bool, all_allocs: bool
) -> None:
    """List the jobs, or show one with its allocations."""
    if typed is None:
        stubs = api.get("/jobs")
        if view.is_human_readable:
            healths = api.find("/jobs/health") or []  # the server may not be upgraded yet
            _print_jobs(view, stubs, healths, api.connection.namespace == "*")
        else:
            view.dump(
                [_status_json(api.within(stub["Namespace"]), stub, all_allocs) for stub in stubs]
            )
        return
    api, job = find_job(api, typed)
    if not view.is_human_readable:
        view.dump([_status_json(api, job, all_allocs)])
        return
    health = api.get(f"{job_path(job['ID'])}/health")
    _print_overview(view, job, health)
    if short:
        return
    # What cannot be placed has a section of its own.
    if problems := [each for each in health["Problems"] if each["Kind"] != "placement"]:
        heading("Problems")
        print_problems(view, problems)
    if _is_parent(job):
        _print_children(api, view, job, health)
    else:
        _print_work(api, view, job, evals or view.verbose, all_allocs)


def _status_json(api: ApiClient, job: Json, all_allocs: bool) -> Json:
    path = job_path(job["ID"])
    return {
        "ID": job["ID"],
        "Namespace": job["Namespace"],
        "Status": job["Status"],
        "Health": api.get(f"{path}/health"),
        "Unplaced": job.get("Unplaced") or {},
        "Summary": job.get("JobSummary") or api.get(f"{path}/summary"),
        "Allocations": api.get(f"{path}/allocations", all=all_allocs),
        "LatestDeployment": api.get(f"{path}/deployment"),
        "Evaluations": api.get(f"{path}/evaluations"),
    }


def _print_jobs(view: View, stubs: list[Json], healths: list[Json], with_namespace: bool) -> None:
    summaries = {(each["Namespace"], each["JobID"]): health_summary(each) for each in healths}
    table(
        (
            "ID",
            *["Namespace"] * with_namespace,
            "Type",
            "Priority",
            "Status",
            "Health",
            "Submitted",
        ),
        (
            (
                stub["ID"],
                *[stub["Namespace"]] * with_namespace,
                _type(stub),
                stub["Priority"],
                _status(stub),
                summaries.get((stub["Namespace"], stub["ID"])),
                view.time(stub["SubmitTime"]),
            )
            for stub in stubs
        ),
        empty="No running jobs",
    )
    waiting = [stub for stub in stubs if stub.get("Unplaced")]
    if waiting:
        heading("Not Placed")
    for stub in waiting:
        for group, unplaced in stub["Unplaced"].items():
            tally = f", {unplaced['Count']} waiting" if unplaced["Count"] else ""
            say(Styled(f"{stub['ID']}.{group}{tally}", "yellow"), ": ", unplaced["Summary"])
    if any(each["Status"] in ("down", "degraded") and not each["ParentID"] for each in healths):
        say(Styled("\nFor the causes: trimtab why", "dim"))


def _print_overview(view: View, job: Json, health: Json) -> None:
    periodic, parameters = job.get("Periodic") or {}, job.get("ParameterizedJob") or {}
    schedule = "; ".join(filter(None, [periodic.get("Spec"), *(periodic.get("Specs") or ())]))
    pairs(
        [
            ("ID", job["ID"]),
            ("Name", job["Name"]),
            ("Namespace", job["Namespace"]),
            ("Type", _type(job)),
            ("Version", job["Version"]),
            ("Priority", job["Priority"]),
            ("Datacenters", ",".join(job["Datacenters"] or ())),
            ("Node Pool", job.get("NodePool")),
            ("Submitted", view.time(job["SubmitTime"])),
            ("Status", _status(job)),
            ("Health", health_summary(health)),
            ("Parent", job.get("ParentID") or None),
            ("Schedule", f"{schedule} ({periodic.get('TimeZone') or 'UTC'})" if schedule else None),
            ("Payload", parameters.get("Payload")),
            ("Required Meta", ", ".join(parameters.get("MetaRequired") or ()) or None),
            ("Optional Meta", ", ".join(parameters.get("MetaOptional") or ()) or None),
        ]
    )


def _print_work(api: ApiClient, view: View, job: Json, with_evals: bool, all_allocs: bool) -> None:
    path = job_path(job["ID"])
    section(
        "Summary",
        ("Task Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"),
        (
            (
                name,
                highlight_nonzero(group["Queued"], "yellow"),
                group["Starting"],
                group["Running"],
                highlight_nonzero(group["Failed"]),
                group["Complete"],
                highlight_nonzero(group["Lost"]),
                highlight_nonzero(group["Unknown"], "yellow"),
            )
            for name, group in sorted(api.get(f"{path}/summary")["Summary"].items())
        ),
    )
    if job.get("Unplaced"):
        heading("Not Placed")
        print_short(api.get(f"{path}/why"))
        say(Styled(f"More: {why_command(job['ID'], job['Namespace'])}", "dim"))
    if with_evals:
        heading("Evaluations")
        print_evals(view, api.get(f"{path}/evaluations"))
    if deployment := api.get(f"{path}/deployment"):
        heading("Latest Deployment")
        print_deployment(view, deployment)
    heading("Allocations")
    print_allocs(view, api.get(f"{path}/allocations", all=all_allocs))


def _print_children(api: ApiClient, view: View, job: Json, health: Json) -> None:
    prefix = f"{job['ID']}/"
    launched = {stub["ID"]: stub for stub in api.get("/jobs", prefix=prefix)}
    rows = [
        (stub["SubmitTime"], stub["ID"], _status(stub), health_summary(each), each["Cause"])
        for each in api.get("/jobs/health", prefix=prefix)
        if each["ParentID"] == job["ID"] and (stub := launched.get(each["JobID"]))
    ]
    rows += [
        (run["Launched"], run["ID"], status("dead"), status(run["Outcome"]), run["Cause"])
        for run in health["Runs"]
        if run["ID"] not in launched  # it has been collected
    ]
    heading("Runs")
    table(
        ("ID", "Status", "Health", "Launched", "Cause"),
        (
            (run_id, state, summary, view.time(time), cause)
            for time, run_id, state, summary, cause in sorted(rows, reverse=True)
        ),
        empty="None yet",
    )


def _is_parent(job: Json) -> bool:
    return "/" in _type(job)


def _type(job: Json) -> str:
    if job.get("ParameterizedJob") and not job.get("ParentID"):
        return f"{job['Type']}/parameterized"
    return f"{job['Type']}/periodic" if job.get("Periodic") else str(job["Type"])


def _status(job: Json) -> Styled:
    return status(f"{job['Status']} (stopped)" if job["Stop"] else job["Status"])


@command("trimtab job allocs web")
@job_argument
@_all_flag
@with_view_flags
def allocs(api: ApiClient, view: View, typed: str, every: bool) -> None:
    """List a job's allocations."""
    api, job = find_job(api, typed)
    found = api.get(f"{job_path(job['ID'])}/allocations", all=every)
    if not view.dump(found):
        print_allocs(view, found)


@command("trimtab job deployments -latest web")
@job_argument
@switch("-latest", help="Show only the latest, in full.")
@_all_flag
@with_view_flags
def deployments(api: ApiClient, view: View, typed: str, latest: bool, every: bool) -> None:
    """List a job's deployments."""
    api, job = find_job(api, typed)
    path = job_path(job["ID"])
    found = api.get(f"{path}/deployment") if latest else api.get(f"{path}/deployments", all=every)
    if view.dump(found):
        return
    if latest and found:
        print_deployment(view, found)
    else:
        print_deployments(view, found or ())
