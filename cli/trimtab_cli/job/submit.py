"""`trimtab job run`, `plan` and `validate`."""

import shlex

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError, RequestRefused
from trimtab_cli.explain import print_failed_groups, print_short
from trimtab_cli.flags import flag, switch
from trimtab_cli.job.diff import print_diff
from trimtab_cli.job.source import JobSource, from_job_file, print_new_warnings
from trimtab_cli.lookup import job_path
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.moves import print_moves, qualified
from trimtab_cli.output import Styled, heading, print_json, say, section
from trimtab_cli.view import View, verbose_flag
from trimtab_shared.command_lines import command_line

eval_priority_flag = flag(
    "-eval-priority", metavar="N", type=click.IntRange(1), help="Accepted for compatibility."
)
check_index_flag = flag(
    "-check-index",
    metavar="INDEX",
    type=click.IntRange(0),
    help="Only if the job is unchanged since 'job plan' gave this index; 0 for a new job.",
)

_CHANGES = ("Place", "Stop", "Migrate", "DestructiveUpdate", "Canary", "Preemptions")


@command("trimtab job run web.nomad.hcl", "trimtab job run -var image=shop:1.4 -detach shop.hcl")
@from_job_file
@check_index_flag
@eval_priority_flag
@switch("-preserve-counts", help="Keep each group's current count.")
@switch("-output", help="Print the job as JSON, and submit nothing.")
@with_monitor_flags
def run(
    api: ApiClient,
    source: JobSource,
    monitor: Monitor,
    check_index: int | None,
    eval_priority: int | None,
    preserve_counts: bool,
    output: bool,
) -> int:
    """Start or update a job, and follow it until it is healthy.

    FILE is HCL or JSON; '-' reads standard input. Exits with 2 if some allocations cannot be
    placed yet, and with 1 for a failed deployment or any other error.
    """
    api, job = source.addressed(api)
    if output:
        print_json({"Job": job})
        return 0
    warnings = source.check()
    request = {
        "Job": job,
        "Submission": source.submission,
        "EnforceIndex": check_index is not None,
        "JobModifyIndex": check_index or 0,
        "PreserveCounts": preserve_counts,
        "EvalPriority": eval_priority or 0,
    }
    try:
        reply = api.put("/jobs", request)
    except RequestRefused as error:
        if "Enforcing job modify index" in error.body:
            raise CliError(f"{error.message}\nThe job was not changed. Plan it again.") from None
        raise
    print_new_warnings(reply.get("Warnings"), warnings)
    say(f'Job "{job["ID"]}" registered')
    which = job["ID"], api.connection.namespace
    if job.get("ParameterizedJob"):
        say(f"Start a run with: {command_line('job dispatch', *which)}")
    elif job.get("Periodic"):
        say(f"It runs on its schedule, or now with: {command_line('job periodic force', *which)}")
    return monitor.outcome(api, reply.get("EvalID"))


@command("trimtab job plan web.nomad.hcl", error_code=255)
@from_job_file
@switch("-diff", default=True, help="With =false, leave out how the job differs.")
@verbose_flag
def plan(api: ApiClient, source: JobSource, diff: bool, verbose: bool) -> int:
    """Show what running a job would change, and change nothing.

    Exits with 1 if allocations would be created or stopped, 0 if none would, and 255 for an error.
    """
    api, job = source.addressed(api)
    warnings = source.check()
    reply = api.put(f"{job_path(job['ID'])}/plan", {"Job": job, "Diff": diff})
    print_new_warnings(reply.get("Warnings"), warnings)
    if diff:
        print_diff(reply["Diff"], verbose)
    _print_dry_run(View(verbose), reply)
    say(f"\nJob Modify Index: {reply['JobModifyIndex']}")
    say("To run exactly this plan, unless someone changes the job first:\n")
    say("  ", _run_command(api, reply["JobModifyIndex"]))
    updates = (reply["Annotations"] or {}).get("DesiredTGUpdates") or {}
    return int(any(group.get(key) for group in updates.values() for key in _CHANGES))


def _print_dry_run(view: View, reply: Json) -> None:
    heading("Dry run")
    moves = reply.get("Moves") or ()
    victims = (reply["Annotations"] or {}).get("PreemptedAllocs") or ()
    if reply.get("Why"):
        print_short(reply["Why"])
    elif reply.get("FailedTGAllocs"):
        print_failed_groups(reply["FailedTGAllocs"])
    elif moves or victims:
        say(Styled("The job fits only after other allocations are moved or evicted.", "yellow"))
    else:
        say(Styled("All of the job's allocations can be placed.", "green"))
    if launch := view.time(reply.get("NextPeriodicLaunch")):
        say(f"Its next launch would be: {launch}")
    print_moves("Moves that make room", moves)
    section(
        "Preemptions",
        ("Alloc ID", "Name", "Node"),
        (
            (
                view.id(victim["ID"]),
                qualified(victim["Namespace"], victim["Name"]),
                victim["NodeName"],
            )
            for victim in victims
        ),
    )


def _run_command(api: ApiClient, index: int) -> str:
    given = click.get_current_context().params
    words = ["trimtab", "job", "run", f"-check-index={index}"]
    if api.connection.namespace != "default":
        words.append(f"-namespace={api.connection.namespace}")
    words += [f"-var={key}={value}" for key, value in given["var"]]
    words += [f"-var-file={path}" for path in given["var_file"]]
    words += [] if given["hcl2_strict"] else ["-hcl2-strict=false"]
    return shlex.join([*words, given["path"]])


@command("trimtab job validate web.nomad.hcl")
@from_job_file
def validate(api: ApiClient, source: JobSource) -> None:
    """Check a job file. This needs no server."""
    source.check()
    say(Styled("Job validation successful", "green"))
