"""`trimtab job action`."""

import click

from trimtab_cli.alloc.choose import choose_alloc, task_flag, tasks_of
from trimtab_cli.alloc.exec import run_in_task, with_terminal_flags
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag
from trimtab_cli.lookup import find_alloc, find_job, job_path, one_of


@command("trimtab job action -job=shop migrate", "trimtab job action -alloc=8ba85cef -task=db psql")
@click.argument("name", metavar="ACTION")
@flag("-job", metavar="JOB", help="Run it in this job's newest running allocation.")
@flag("-alloc", metavar="ALLOCATION", help="Run it in this allocation.")
@flag("-group", metavar="NAME", help="The group, where several have the action.")
@task_flag
@with_terminal_flags
def action(
    api: ApiClient,
    name: str,
    job: str | None,
    alloc: str | None,
    group: str | None,
    task: str | None,
    send_input: bool,
    tty: bool | None,
    escape: str,
) -> int:
    """Run the command of a task's `action` block, and exit with its exit code."""
    if alloc is not None:
        api, chosen = find_alloc(api, alloc)
        if job is not None and find_job(api, job)[1]["ID"] != chosen["JobID"]:
            raise CliError(f"Allocation {chosen['ID'][:8]} is of the job {chosen['JobID']!r}.")
    elif job is not None:
        api, found = find_job(api, job)
        actions = api.get(f"{job_path(found['ID'])}/actions")
        _require(name, [each["Name"] for each in actions], f"Job {found['ID']!r}")
        named = [each for each in actions if each["Name"] == name]
        named = [each for each in named if each["TaskName"] == task] or named
        groups = sorted({each["TaskGroupName"] for each in named})
        group = one_of("group", group, groups, f"The action {name!r}")
        api, chosen = choose_alloc(api, found["ID"], True, group)
    else:
        raise click.UsageError("Give -job or -alloc.")
    offered: dict[str, dict[str, Json]] = {}  # by action, and then by task
    for each in tasks_of(chosen):
        for block in each["Actions"] or ():
            offered.setdefault(block["Name"], {})[each["Name"]] = block
    _require(name, list(offered), f"Allocation {chosen['ID'][:8]}")
    task = one_of("task", task, list(offered[name]), f"The action {name!r}")
    words = (offered[name][task]["Command"], *(offered[name][task]["Args"] or ()))
    return run_in_task(api, chosen["ID"], task, words, send_input, tty, escape)


def _require(name: str, names: list[str], owner: str) -> None:
    if not names:
        raise CliError(f"{owner} has no actions.")
    one_of("action", name, sorted(set(names)), owner)
