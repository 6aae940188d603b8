"""`trimtab deployment`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import find_deployment, one_of
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.output import heading, say
from trimtab_cli.tables import print_allocs, print_deployment, print_deployments
from trimtab_cli.view import Pagination, View, verbose_flag, with_page_flags, with_view_flags

_deployment = click.argument("typed", metavar="DEPLOYMENT")
promoted_groups = flag(
    "-group", "groups", multiple=True, metavar="NAME", help="Promote only this group. Repeatable."
)


@command("trimtab deployment list")
@with_page_flags
@with_view_flags
def list_deployments(api: ApiClient, view: View, page: Pagination) -> None:
    """List deployments, newest first."""
    deployments = page.read(api, "/deployments", reverse=True)
    if not view.dump(deployments):
        print_deployments(view, deployments)


@command("trimtab deployment status -monitor 8ba85cef")
@click.argument("typed", metavar="[DEPLOYMENT]", required=False)
@switch("-monitor", help="Follow it to its end, and exit with 1 unless it succeeds.")
@flag("-wait", metavar="DURATION", hidden=True, expose_value=False, help="")
@with_view_flags
def deployment_status(api: ApiClient, view: View, typed: str | None, monitor: bool) -> int:
    """List the deployments, or show the progress of one."""
    if typed is None:
        if monitor:
            raise click.UsageError("-monitor needs a deployment.")
        deployments = api.get("/deployments")
        if not view.dump(deployments):
            print_deployments(view, deployments)
        return 0
    if monitor and not view.is_human_readable:
        raise click.UsageError("-monitor does not go with -json or -t.")
    api, deployment = find_deployment(api, typed)
    if monitor:
        return Monitor(view).deployment(api, deployment["ID"])
    if not view.dump(deployment):
        print_deployment(view, deployment)
        if view.verbose:
            heading("Allocations")
            print_allocs(view, api.get(f"/deployment/allocations/{deployment['ID']}"))
    return 0


@command("trimtab deployment promote 8ba85cef")
@_deployment
@promoted_groups
@with_monitor_flags
def promote(api: ApiClient, monitor: Monitor, typed: str, groups: tuple[str, ...]) -> int:
    """Promote a deployment's canaries, and update the remaining allocations."""
    api, deployment = find_deployment(api, typed)
    return promote_canaries(api, monitor, deployment, groups)


def promote_canaries(
    api: ApiClient, monitor: Monitor, deployment: Json, groups: tuple[str, ...]
) -> int:
    for group in groups:
        one_of("group", group, list(deployment["TaskGroups"]), "The deployment")
    reply = _change(api, "promote", deployment, All=not groups, Groups=groups or None)
    say(f"Deployment {monitor.view.id(deployment['ID'])} promoted")
    return monitor.outcome(api, reply.get("EvalID"), deployment["ID"])


@command("trimtab deployment fail 8ba85cef")
@_deployment
@with_monitor_flags
def fail(api: ApiClient, monitor: Monitor, typed: str) -> int:
    """Mark a deployment as failed. A job with auto_revert reverts to its last stable version."""
    api, deployment = find_deployment(api, typed)
    reply = _change(api, "fail", deployment)
    say(f"Deployment {monitor.view.id(deployment['ID'])} failed")
    if reply.get("RevertedJobVersion") is None:
        return 0
    say(f"The job goes back to version {reply['RevertedJobVersion']}")
    return monitor.outcome(api, reply.get("EvalID"))


@command("trimtab deployment pause 8ba85cef")
@_deployment
@verbose_flag
def pause(api: ApiClient, typed: str, verbose: bool) -> None:
    """Pause a deployment."""
    api, deployment = find_deployment(api, typed)
    _change(api, "pause", deployment, Pause=True)
    say(f"Deployment {View(verbose).id(deployment['ID'])} paused")


@command("trimtab deployment resume 8ba85cef")
@_deployment
@with_monitor_flags
def resume(api: ApiClient, monitor: Monitor, typed: str) -> int:
    """Resume a paused deployment."""
    api, deployment = find_deployment(api, typed)
    reply = _change(api, "pause", deployment, Pause=False)
    say(f"Deployment {monitor.view.id(deployment['ID'])} resumed")
    return monitor.outcome(api, reply.get("EvalID"), deployment["ID"])


def _change(api: ApiClient, verb: str, deployment: Json, **fields: object) -> Json:
    body = {"DeploymentID": deployment["ID"], **fields}
    reply: Json = api.put(f"/deployment/{verb}/{deployment['ID']}", body)
    return reply
