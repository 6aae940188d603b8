"""`trimtab job stop`, `scale`, `eval` and `promote`."""

import click

from trimtab_cli.alloc.control import no_shutdown_delay_flag
from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.deployments import promote_canaries, promoted_groups
from trimtab_cli.errors import CliError
from trimtab_cli.flags import switch
from trimtab_cli.inputs import confirm
from trimtab_cli.job.status import job_argument
from trimtab_cli.job.submit import check_index_flag, eval_priority_flag
from trimtab_cli.lookup import find_job, job_path, one_of
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.output import Styled, say


@command("trimtab job stop web", "trimtab job stop -purge web reports")
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
@switch("-purge", help="Also delete the job and its versions from the server.")
@no_shutdown_delay_flag
@eval_priority_flag
@switch("-global", "_all_regions", help="Stop it in every region; a cluster has only one.")
@switch("-yes", help="Do not ask for confirmation when JOB is an ID prefix.")
@with_monitor_flags
def stop(
    api: ApiClient,
    monitor: Monitor,
    names: tuple[str, ...],
    purge: bool,
    no_shutdown_delay: bool,
    eval_priority: int | None,
    _all_regions: bool,
    yes: bool,
) -> int:
    """Stop jobs. Their tasks exit within their shutdown_delay and kill_timeout."""
    # Resolve every name first, so that one wrong name stops no job.
    found = [find_job(api, typed) for typed in dict.fromkeys(names)]
    for _, job in found:
        if job["ID"] not in names and not yes:
            confirm(f'Stop the job "{job["ID"]}"?')
    codes = []
    for scoped, job in found:
        reply = scoped.delete(
            job_path(job["ID"]),
            purge=purge,
            no_shutdown_delay=no_shutdown_delay,
            eval_priority=eval_priority,
        )
        if monitor.detach:
            say(reply.get("EvalID"))
            continue
        say(f'Job "{job["ID"]}" {"purged" if purge else "stopped"}')
        codes.append(monitor.outcome(scoped, reply.get("EvalID")))
    return max(codes, default=0)


@command("trimtab job scale web 5", "trimtab job scale shop api 3")
@job_argument
@click.argument("words", metavar="[GROUP] COUNT", nargs=-1, required=True)
@check_index_flag
@with_monitor_flags
def scale(
    api: ApiClient, monitor: Monitor, typed: str, words: tuple[str, ...], check_index: int | None
) -> int:
    """Change a group's count. The group may be left out where the job has only one."""
    *named, number = words
    if len(named) > 1 or not number.isdecimal():
        raise click.UsageError("Give the job, optionally a group, and then a count of 0 or more.")
    api, job = find_job(api, typed)
    counts = {group["Name"]: group["Count"] for group in job["TaskGroups"]}
    group = one_of("group", named[0] if named else None, list(counts), f"Job {job['ID']!r}")
    request = {
        "Count": int(number),
        "Target": {"Job": job["ID"], "Group": group},
        "Message": "scaled from the command line",
        "JobModifyIndex": check_index or 0,
    }
    reply = api.put(f"{job_path(job['ID'])}/scale", request)
    say(f'Group "{group}" of job "{job["ID"]}" scaled from {counts[group]} to {int(number)}')
    if job["Stop"]:
        say(Styled("The job is stopped, so nothing runs until it is run again.", "yellow"))
    return monitor.outcome(api, reply.get("EvalID"))


@command("trimtab job eval -force-reschedule web")
@job_argument
@switch("-force-reschedule", help="Replace failed allocations now, whatever their policy says.")
@with_monitor_flags
def evaluate(api: ApiClient, monitor: Monitor, typed: str, force_reschedule: bool) -> int:
    """Create a new evaluation, so that the scheduler processes the job again."""
    api, job = find_job(api, typed)
    request = {"JobID": job["ID"], "EvalOptions": {"ForceReschedule": force_reschedule}}
    return monitor.outcome(api, api.put(f"{job_path(job['ID'])}/evaluate", request)["EvalID"])


@command("trimtab job promote web")
@job_argument
@promoted_groups
@with_monitor_flags
def promote(api: ApiClient, monitor: Monitor, typed: str, groups: tuple[str, ...]) -> int:
    """Promote the canaries of a job's latest deployment, and update the remaining allocations."""
    api, job = find_job(api, typed)
    deployment = api.get(f"{job_path(job['ID'])}/deployment")
    if not deployment:
        raise CliError(f"Job {job['ID']!r} has no deployment to promote.")
    return promote_canaries(api, monitor, deployment, groups)
