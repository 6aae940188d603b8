"""`trimtab why`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.explain import print_long, why_command
from trimtab_cli.flags import flag
from trimtab_cli.health import health_summary, print_problems, print_runs
from trimtab_cli.lookup import find_job, find_node, job_path
from trimtab_cli.output import Styled, heading, say
from trimtab_cli.units import count
from trimtab_cli.view import View, with_view_flags


@command("trimtab why", "trimtab why web", "trimtab why -node=worker-3 web")
@click.argument("typed", metavar="[JOB]", required=False)
@flag("-node", metavar="NAME", help="With JOB: explain placement on this node only.")
@flag(
    "-n",
    "limit",
    metavar="COUNT",
    type=click.IntRange(min=1),
    help="Without JOB: list this many problems; 50 by default.",
)
@with_view_flags
def why(api: ApiClient, view: View, typed: str | None, node: str | None, limit: int | None) -> None:
    """Explain what is wrong with a job, and where its allocations can be placed.

    Without JOB, list all that is wrong in the cluster, worst first.
    """
    if typed is None:
        if node:
            raise click.UsageError("-node needs a JOB.")
        answer = api.get("/why", limit=limit)
        if not view.dump(answer):
            _print_cluster(view, answer)
        return
    api, job = find_job(api, typed)
    name = find_node(api, node)["Name"] if node else None
    answer = api.get(f"{job_path(job['ID'])}/why", node=name)
    if view.dump(answer):
        return
    if job["Stop"]:
        say(f'Job "{job["ID"]}" is stopped, so it has no allocations to place.')
        return
    health = answer["Health"]
    _print_health(view, health)
    if health["Groups"] or node:
        say()
        print_long(answer, view.verbose, is_system_job=job["Type"] in ("system", "sysbatch"))
        return
    heading("Runs")
    print_runs(view, health["Runs"])
    if waiting := [run["ID"] for run in health["Runs"] if run["Outcome"] == "waiting"]:
        say(Styled(f"More: {why_command(waiting[-1], job['Namespace'])}", "dim"))


def _print_health(view: View, health: Json) -> None:
    # The long form that follows says more about placement.
    problems = [p for p in health["Problems"] if p["Kind"] != "placement"]
    if not problems:
        say(Styled(f'Job "{health["JobID"]}"', "bold"), ": ", health_summary(health))
        if health["Cause"] and not health["Problems"]:
            say("  ", health["Cause"])
    print_problems(view, problems)


def _print_cluster(view: View, answer: Json) -> None:
    problems = answer["Problems"]
    print_problems(view, problems, with_namespace=True)
    if more := answer["Total"] - len(problems):
        say(f"And {count(more, 'more problem')}: add -n={answer['Total']} to see all.")
    jobs = ", ".join(f"{number} {status}" for status, number in answer["Jobs"].items())
    scope = " in what your token may read" if answer["Limited"] else ""
    if problems:
        say("\n", f"Jobs{scope}: {jobs or 'none'}.")
    else:
        say(f"Nothing is wrong{scope}. Jobs: {jobs or 'none'}.")
