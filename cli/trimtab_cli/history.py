"""`trimtab history`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import flag
from trimtab_cli.output import Styled, say, table
from trimtab_cli.view import View, with_view_flags


@command("trimtab history", "trimtab history -job=web -since=12h", "trimtab history -node=worker-3")
@flag("-job", metavar="ID", help="Show only this job and its runs. It may have been purged.")
@flag("-node", metavar="NAME", help="Show only what concerns the node of this name.")
@flag("-actor", metavar="NAME", help="Show only the writes of the token of this name.")
@flag("-since", metavar="DURATION", help="Go back no further than this, such as 12h.")
@flag(
    "-n",
    "limit",
    metavar="COUNT",
    type=click.IntRange(min=1),
    help="Show this many; 100 by default.",
)
@flag("-page-token", metavar="TOKEN", help="Continue with the entries before an earlier page.")
@with_view_flags
def history(
    api: ApiClient, view: View, limit: int | None, page_token: str | None, **filters: str | None
) -> None:
    """Show who or what changed the cluster, and why. The newest entry is last."""
    reply = api.request("GET", "/history", None, per_page=limit, next_token=page_token, **filters)
    entries = reply.body[::-1]
    if reply.next_token:
        say(f"There are earlier entries: add -page-token={reply.next_token}", err=True)
    if view.dump(entries):
        return
    table(
        ("Time", "By", "Action", "About", "Detail"),
        (
            (
                View(verbose=True).time(entry["Time"]),
                entry["Actor"] or Styled("(trimtab)", "dim"),
                entry["Action"],
                _about(entry),
                entry["Detail"],
            )
            for entry in entries
        ),
        empty="No entries",
    )


def _about(entry: Json) -> str:
    name = entry["JobID"] or entry["Path"]
    if name and entry["Namespace"] != "default":
        return f"{name} ({entry['Namespace']})"
    return name or ", ".join(entry["Nodes"])
