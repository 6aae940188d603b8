"""`trimtab namespace`."""

from pathlib import Path

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import heading, pairs, say, table
from trimtab_cli.spec_files import read_document
from trimtab_cli.view import View, with_view_flags


@command("trimtab namespace list")
@with_view_flags
def list_namespaces(api: ApiClient, view: View) -> None:
    """List the namespaces."""
    namespaces = api.get("/namespaces")
    if not view.dump(namespaces):
        rows = sorted((each["Name"], each["Description"]) for each in namespaces)
        table(("Name", "Description"), rows, empty="No namespaces")


@command("trimtab namespace apply -description='Before production' staging")
@click.argument("given", metavar="NAME|FILE")
@flag("-description", metavar="TEXT", help="What the namespace is for.")
@switch("-json", "_as_json", help="The file is JSON. Optional: the format is detected.")
def apply(api: ApiClient, given: str, description: str | None, _as_json: bool) -> None:
    """Create or change a namespace, by its name or from a file; '-' reads standard input."""
    namespace: Json
    # No namespace has a dot or a slash in its name.
    if given == "-" or "." in given or "/" in given or Path(given).is_file():
        namespace = read_document(given, {"Name": str, "Description": str, "Meta": dict})
        if not namespace.get("Name"):
            raise CliError(f"{given} gives the namespace no name.")
    else:
        namespace = api.find(f"/namespace/{segment(given)}") or {"Name": given}
    if description is not None:
        namespace["Description"] = description
    api.put("/namespace", namespace)
    say(f'Namespace "{namespace["Name"]}" applied')


@command("trimtab namespace status staging")
@click.argument("typed", metavar="NAMESPACE")
@with_view_flags
def namespace_status(api: ApiClient, view: View, typed: str) -> None:
    """Show a namespace."""
    matches = api.get("/namespaces", prefix=typed)
    if not matches:
        raise NoMatch(f"No namespace's name starts with {typed!r}.")
    exact = [each for each in matches if each["Name"] == typed]
    namespace = only("namespace", typed, exact or matches, lambda each: str(each["Name"]))
    if view.dump(namespace):
        return
    pairs([("Name", namespace["Name"]), ("Description", namespace["Description"] or None)])
    if namespace.get("Meta"):
        heading("Meta")
        pairs(sorted(namespace["Meta"].items()))


@command("trimtab namespace delete staging")
@click.argument("name", metavar="NAMESPACE")
def delete(api: ApiClient, name: str) -> None:
    """Delete a namespace that is empty."""
    api.delete(f"/namespace/{segment(name)}")
    say(f'Namespace "{name}" deleted')
