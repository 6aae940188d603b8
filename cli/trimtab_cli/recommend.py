"""`trimtab recommend`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.lookup import find_job
from trimtab_cli.moves import qualified
from trimtab_cli.output import Styled, heading, say, section, table
from trimtab_cli.units import SECOND, span
from trimtab_cli.view import View, with_view_flags

_HEADER = (
    *("Job", "Group", "Task", "Allocs", "History"),
    *("CPU p95", "cpu", "Memory Peak", "memory", "OOM Kills"),
)


@command("trimtab recommend", "trimtab recommend web")
@click.argument("typed", metavar="[JOB]", required=False)
@with_view_flags
def recommend(api: ApiClient, view: View, typed: str | None) -> None:
    """Advise on each task's cpu and memory, from what it has used. It changes nothing."""
    job_id = None
    if typed is not None:
        api, job = find_job(api, typed)
        job_id = job["ID"]
    answer = api.get("/use/recommendations", job=job_id)
    if view.dump(answer):
        return
    tasks = answer["Tasks"]
    table(_HEADER, map(_row, tasks), "There is no job to advise on")
    section(
        "No advice yet",
        ("Job", "Group", "Task", "Why"),
        ((*_names(task), task["Note"]) for task in tasks if task["Note"]),
    )
    if to_change := [task for task in tasks if task["Changes"]]:
        heading("Lines to change")
        for task in to_change:
            _print_lines(task)
        cpu = _saving(answer["SavedCPU"], "MHz", "CPU")
        memory = _saving(answer["SavedMemoryMB"], "MB", "memory")
        say(f"\nWith these changes the cluster would reserve {cpu} and {memory}.")
    elif any(not task["Note"] for task in tasks):
        say("\nNo change is worth making.")


def _names(task: Json) -> tuple[str, str, str]:
    return qualified(task["Namespace"], task["JobID"]), task["Group"], task["Task"]


def _row(task: Json) -> tuple[object, ...]:
    evidence = task["Evidence"]
    advised = {change["Key"]: f" → {change['Advised']}" for change in task["Changes"]}
    return (
        *_names(task),
        task["Allocations"],
        span(evidence["MeasuredFor"] / SECOND) if evidence else "",
        f"{evidence['CPUP95']:.0f} MHz" if evidence else "",
        f"{task['CPU']}{advised.get('cpu', '')}",
        f"{evidence['MemoryPeakMB']:.0f} MB" if evidence else "",
        f"{task['MemoryMB']}{advised.get('memory', '')}",
        task["OOMKills"],
    )


def _print_lines(task: Json) -> None:
    say('job "{}", group "{}", task "{}", resources:'.format(*_names(task)))
    for change in task["Changes"]:
        say(Styled(f"- {change['Key']} = {change['Current']}", "red"))
        added = Styled(f"+ {change['Key']} = {change['Advised']}", "green")
        say(added, Styled(f"  # {change['Why']}", "dim"))


def _saving(amount: int, unit: str, resource: str) -> str:
    if not amount:
        return f"the same {resource}"
    return f"{abs(amount):,} {unit} {'less' if amount > 0 else 'more'} {resource}"
