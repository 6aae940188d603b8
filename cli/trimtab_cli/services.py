"""`trimtab service`."""

import click

from trimtab_cli.api import ApiClient, segment
from trimtab_cli.command import command
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import status, table
from trimtab_cli.units import host_port
from trimtab_cli.view import Pagination, View, with_page_flags, with_view_flags


@command("trimtab service list")
@with_view_flags
def list_services(api: ApiClient, view: View) -> None:
    """List the services in the catalogue."""
    namespaces = api.get("/services") or []
    if view.dump(namespaces):
        return
    table(
        ("Service Name", "Namespace", "Tags"),
        sorted(
            (service["ServiceName"], each["Namespace"], _tags(service["Tags"]))
            for each in namespaces
            for service in each["Services"] or ()
        ),
        empty="No services",
    )


@command("trimtab service info web")
@click.argument("service")
@with_page_flags
@with_view_flags
def info(api: ApiClient, view: View, page: Pagination, service: str) -> None:
    """List the addresses of a service's instances, and the allocations that fail to offer it."""
    known = api.get("/services/health", prefix=service)
    if not known:
        raise NoMatch(f"No service's name starts with {service!r}. See 'trimtab service list'.")
    exact = [entry for entry in known if entry["ServiceName"] == service]
    found = only("service", service, exact or known, "{ServiceName}  ({Namespace})".format_map)
    path = f"/service/{segment(found['ServiceName'])}"
    instances = page.read(api.within(found["Namespace"]), path)
    if view.dump(instances):
        return
    listed = [
        (
            instance["JobID"],
            host_port(instance["Address"], instance["Port"])
            if instance["Port"]
            else instance["Address"],
            _tags(instance["Tags"]),
            view.id(instance["NodeID"]),
            view.id(instance["AllocID"]),
            status("healthy"),
        )
        for instance in instances
    ]
    unlisted = [
        (
            each["JobID"],
            "",
            "",
            view.id(each["NodeID"]),
            view.id(each["AllocID"]),
            status(": ".join(filter(None, (each["Status"], each["Cause"])))),
        )
        # A filter and a page's token apply to the catalogue's entries.
        for each in (() if page.filter or page.next_token else found["Unlisted"])
    ]
    header = ("Job ID", "Address", "Tags", "Node ID", "Alloc ID", "Health")
    table(header, [*listed, *unlisted], empty="No instances")


def _tags(tags: list[str] | None) -> str:
    return f"[{','.join(tags or ())}]"
