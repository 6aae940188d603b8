"""`trimtab why`."""

import click

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.explain import print_long
from trimtab_cli.flags import flag
from trimtab_cli.lookup import find_job, find_node, job_path
from trimtab_cli.output import say
from trimtab_cli.view import View, with_view_flags


@command("trimtab why web", "trimtab why -node=worker-3 web")
@click.argument("typed", metavar="JOB")
@flag("-node", metavar="NAME", help="Explain only this node.")
@with_view_flags
def why(api: ApiClient, view: View, typed: str, node: str | None) -> None:
    """Explain why a job's allocations cannot be placed on each node, and what would help."""
    api, job = find_job(api, typed)
    name = find_node(api, node)["Name"] if node else None
    answer = api.get(f"{job_path(job['ID'])}/why", node=name)
    if view.dump(answer):
        return
    if job["Stop"]:
        say(f'Job "{job["ID"]}" is stopped, so it has no allocations to place.')
    else:
        print_long(answer, view.verbose, is_system_job=job["Type"] in ("system", "sysbatch"))
