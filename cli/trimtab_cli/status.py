"""`trimtab status`."""

import click

from trimtab_cli.alloc.status import alloc_status
from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.deployments import deployment_status
from trimtab_cli.evals import eval_status
from trimtab_cli.job.status import job_status
from trimtab_cli.lookup import NoMatch
from trimtab_cli.node.status import node_status
from trimtab_cli.view import View, with_view_flags


@command("trimtab status web", "trimtab status 8ba85cef")
@click.argument("typed", metavar="[NAME]", required=False)
@with_view_flags
def status(api: ApiClient, view: View, typed: str | None) -> int | None:
    """Show a job, allocation, node, deployment or evaluation. Without NAME, list the jobs."""
    ctx = click.get_current_context()
    for each in (job_status, alloc_status, node_status, deployment_status, eval_status):
        try:
            code: int | None = ctx.invoke(each, api=api, typed=typed, **view._asdict())
        except NoMatch:
            continue
        return code
    raise NoMatch(f"No job, allocation, node, deployment or evaluation matches {typed!r}.")
