"""`trimtab scaling policy` and `trimtab job scaling-events`."""

import json

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.flags import flag
from trimtab_cli.job.status import job_argument
from trimtab_cli.lookup import NoMatch, find_job, job_path, only
from trimtab_cli.output import Styled, heading, pairs, print_json, table
from trimtab_cli.view import View, with_view_flags


@command("trimtab job scaling-events web")
@job_argument
@with_view_flags
def scaling_events(api: ApiClient, view: View, typed: str) -> None:
    """Show when a job's groups were scaled, and why. The newest event is first."""
    api, job = find_job(api, typed)
    groups = api.get(f"{job_path(job['ID'])}/scale")["TaskGroups"]
    events = [
        event | {"Group": name} for name, group in groups.items() for event in group["Events"] or ()
    ]
    events.sort(key=lambda event: -event["Time"])
    if view.dump(events):
        return
    header = ["Time", "Group", "From", "To", "Message"]
    rows = [
        [
            view.time(event["Time"]),
            event["Group"],
            event["PreviousCount"],
            "" if event["Count"] is None else event["Count"],
            Styled(f"error: {event['Message']}", "red") if event["Error"] else event["Message"],
        ]
        for event in events
    ]
    if view.verbose:
        header += ["Eval ID", "Meta"]
        for row, event in zip(rows, events, strict=True):
            row += [view.id(event["EvalID"]), json.dumps(event["Meta"]) if event["Meta"] else ""]
    table(header, rows, empty="No scaling events")


@command("trimtab scaling policy list", "trimtab scaling policy list -job=web")
@flag("-job", metavar="ID", help="List only this job's policies.")
@flag("-type", "kind", metavar="TYPE", help="List only the policies of this type.")
@with_view_flags
def list_policies(api: ApiClient, view: View, job: str | None, kind: str | None) -> None:
    """List the groups that have a scaling block."""
    policies = api.get("/scaling/policies", job=job, type=kind)
    if not view.dump(policies):
        rows = (
            (view.id(p["ID"]), *_target(p), _enabled(p), p["Min"], p["Max"])
            for p in sorted(policies, key=_target)
        )
        header = ("ID", "Namespace", "Job", "Group", "Enabled", "Min", "Max")
        table(header, rows, empty="No scaling policies")


@command("trimtab scaling policy info 8ba85cef", "trimtab scaling policy info web")
@click.argument("typed", metavar="POLICY|JOB")
@with_view_flags
def info(api: ApiClient, view: View, typed: str) -> None:
    """Show a scaling policy, and the outcome of its latest evaluation."""
    stubs = api.get("/scaling/policies")
    matches = [stub for stub in stubs if stub["Target"]["Job"] == typed] or [
        stub for stub in stubs if typed and stub["ID"].startswith(typed.lower())
    ]
    if not matches:
        raise NoMatch(f"No scaling policy has the job or the ID prefix {typed!r}.")
    stub = only("scaling block", typed, matches, lambda p: "  ".join((p["ID"], *_target(p))))
    policy = api.get(f"/scaling/policy/{segment(stub['ID'])}")
    if view.dump(policy):
        return
    pairs(
        [
            ("ID", view.id(policy["ID"])),
            *zip(("Namespace", "Job", "Group"), _target(policy), strict=True),
            ("Enabled", _enabled(policy)),
            ("Min", policy["Min"]),
            ("Max", policy["Max"]),
            ("Status", policy.get("Autoscaler", {}).get("Status")),
        ]
    )
    if policy.get("Policy"):
        heading("Policy")
        print_json(policy["Policy"])


def _target(policy: Json) -> tuple[str, str, str]:
    target = policy["Target"]
    return target["Namespace"], target["Job"], target["Group"]


def _enabled(policy: Json) -> str:
    return "true" if policy["Enabled"] else "false"
