"""`trimtab eval`."""

import click

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.explain import print_failed_groups
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import find_eval
from trimtab_cli.monitor import Monitor
from trimtab_cli.output import heading, pairs, status
from trimtab_cli.tables import print_allocs, print_evals
from trimtab_cli.view import Pagination, View, with_page_flags, with_view_flags


@command("trimtab eval list -job=web")
@flag("-job", metavar="ID", help="List only this job's evaluations.")
@flag("-status", "wanted", metavar="STATUS", help="List only those with this status.")
@with_page_flags
@with_view_flags
def list_evals(
    api: ApiClient, view: View, page: Pagination, job: str | None, wanted: str | None
) -> None:
    """List the scheduler's evaluations, newest first."""
    evaluations = page.read(api, "/evaluations", job=job, status=wanted, reverse=True)
    if not view.dump(evaluations):
        print_evals(view, evaluations)


@command("trimtab eval status 8ba85cef")
@click.argument("typed", metavar="EVALUATION")
@switch("-monitor", help="Follow the evaluation and its deployment to their end.")
@with_view_flags
def eval_status(api: ApiClient, view: View, typed: str, monitor: bool) -> int:
    """Show what an evaluation placed, and what it could not."""
    api, evaluation = find_eval(api, typed)
    if view.dump(evaluation):
        return 0
    if monitor:
        return Monitor(view).evaluation(api, evaluation["ID"])
    pairs(
        [
            ("ID", view.id(evaluation["ID"])),
            ("Status", status(evaluation["Status"])),
            ("Description", evaluation.get("StatusDescription") or None),
            ("Type", evaluation["Type"]),
            ("Triggered By", evaluation["TriggeredBy"]),
            ("Job ID", evaluation["JobID"]),
            ("Namespace", evaluation["Namespace"]),
            ("Priority", evaluation["Priority"]),
            ("Node ID", view.id(evaluation.get("NodeID")) or None),
            ("Deployment ID", view.id(evaluation.get("DeploymentID")) or None),
            ("Blocked Eval", view.id(evaluation.get("BlockedEval")) or None),
            ("Waits Until", view.time(evaluation.get("WaitUntil")) or None),
            ("Created", view.time(evaluation["CreateTime"])),
            ("Modified", view.time(evaluation["ModifyTime"])),
        ]
    )
    if allocs := api.get(f"/evaluation/{evaluation['ID']}/allocations"):
        heading("Placed Allocations")
        print_allocs(view, allocs)
    if failed := evaluation.get("FailedTGAllocs"):
        heading("Not Placed")
        print_failed_groups(failed)
    return 0
