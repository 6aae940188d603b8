"""`trimtab acl policy`."""

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.flags import flag
from trimtab_cli.inputs import read_text
from trimtab_cli.output import heading, pairs, print_text, say, table
from trimtab_cli.view import View, with_view_flags

_name = click.argument("name", metavar="NAME")


@command(
    "trimtab acl policy apply deploy deploy.hcl",
    "trimtab acl policy apply -namespace=default -job=shop shop-db shop-db.hcl",
)
@_name
@click.argument("path", metavar="FILE")
@flag("-description", metavar="TEXT", help="What the policy is for.")
@flag("-job", metavar="ID", help="Attach the policy to this job's tasks.")
@flag("-group", metavar="NAME", help="With -job: only to this group's tasks.")
@flag("-task", metavar="NAME", help="With -group: only to this task.")
def apply(
    api: ApiClient,
    name: str,
    path: str,
    description: str | None,
    job: str | None,
    group: str | None,
    task: str | None,
) -> None:
    """Create or replace a policy; '-' reads standard input."""
    if (task and not group) or (group and not job):
        raise click.UsageError("-task needs -group, and -group needs -job.")
    namespace = api.connection.namespace or "default"
    workload = {"Namespace": namespace, "JobID": job, "Group": group, "Task": task} if job else None
    body = {"Description": description, "Rules": read_text(path), "JobACL": workload}
    api.put(f"/acl/policy/{segment(name)}", body)
    say(f'Policy "{name}" applied')


@command("trimtab acl policy list")
@with_view_flags
def list_policies(api: ApiClient, view: View) -> None:
    """List the policies that the token may read."""
    _list(view, api.get("/acl/policies"))


@command("trimtab acl policy self")
@with_view_flags
def own(api: ApiClient, view: View) -> None:
    """List the policies of the token in use."""
    _list(view, api.get("/acl/policy/self"))


@command("trimtab acl policy info deploy")
@_name
@with_view_flags
def info(api: ApiClient, view: View, name: str) -> None:
    """Show a policy and its rules."""
    policy = api.get(f"/acl/policy/{segment(name)}")
    if not view.dump(policy):
        details = [("Description", policy["Description"]), ("Workload", _workload(policy))]
        pairs([("Name", policy["Name"]), *(row for row in details if row[1])])
        heading("Rules")
        print_text(policy["Rules"].rstrip() + "\n")


@command("trimtab acl policy delete deploy")
@_name
def delete(api: ApiClient, name: str) -> None:
    """Delete a policy. Its tokens lose what it allowed."""
    path = f"/acl/policy/{segment(name)}"
    api.get(path)  # fails on a misspelt name, which would otherwise look like a success
    api.delete(path)
    say(f'Policy "{name}" deleted')


def _list(view: View, policies: list[Json]) -> None:
    if not view.dump(policies):
        rows = [(each["Name"], each["Description"], _workload(each)) for each in policies]
        table(("Name", "Description", "Workload"), rows, empty="No policies")


def _workload(policy: Json) -> str:
    given = policy.get("JobACL") or {}
    return " > ".join(filter(None, map(given.get, ("Namespace", "JobID", "Group", "Task"))))
