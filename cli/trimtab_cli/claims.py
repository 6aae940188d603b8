"""`trimtab volume claim`."""

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.inputs import confirm
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import say, table
from trimtab_cli.view import View, with_view_flags


@command("trimtab volume claim list -job=db")
@click.argument("prefix", metavar="[CLAIM]", required=False)
@flag("-job", metavar="ID", help="Only the claims of this job.")
@flag("-group", metavar="NAME", help="Only the claims of groups with this name.")
@flag("-volume-name", metavar="NAME", help="Only the claims on this host volume.")
@with_view_flags
def list_claims(
    api: ApiClient,
    view: View,
    prefix: str | None,
    job: str | None,
    group: str | None,
    volume_name: str | None,
) -> None:
    """List which node holds whose data."""
    claims = api.get(
        "/volumes/claims", prefix=prefix, job_id=job, task_group=group, volume_name=volume_name
    )
    if view.dump(claims):
        return
    table(
        ("ID", "Namespace", "Allocation", "Node", "Status", "Data"),
        (
            (
                view.id(claim["ID"]),
                claim["Namespace"],
                _name(claim),
                claim["NodeName"],
                "current" if claim["InUse"] else "superseded",
                claim["Data"],
            )
            for claim in claims
        ),
        empty="No claims",
    )


@command("trimtab volume claim delete 3f25be9a")
@click.argument("typed", metavar="CLAIM")
@switch("-yes", help="Do not ask for confirmation.")
@switch("-y", help="The same as -yes.")
def delete(api: ApiClient, typed: str, yes: bool, y: bool) -> None:
    """Give up a claim, so that the next allocation may start elsewhere, without the data.

    An ephemeral disk is deleted once its allocation has ended. Host volumes and mounts are left
    as they are.
    """
    if not typed:
        raise CliError("The claim's ID is empty.")
    # IDs are unique across namespaces, so look in all of them unless the user chose one.
    matches = api.within(api.connection.namespace or "*").get("/volumes/claims", prefix=typed)
    if not matches:
        raise NoMatch(f"No claim's ID starts with {typed!r}. See 'trimtab volume claim list'.")
    claim = only("claim", typed, matches, lambda each: f"{each['ID']}  {_name(each)}")
    if not (yes or y):
        confirm(f"Give up the data of {_name(claim)} on {claim['NodeName']} ({claim['Data']})?")
    api.within(claim["Namespace"]).delete(f"/volumes/claim/{segment(claim['ID'])}")
    say(f"Claim {claim['ID']} deleted")


def _name(claim: Json) -> str:
    return f"{claim['JobID']}.{claim['TaskGroupName']}[{claim['AllocIndex']}]"
