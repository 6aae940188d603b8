"""`trimtab service`."""

import click

from trimtab_cli.api import ApiClient, segment
from trimtab_cli.command import command
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import table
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
    """List the addresses of a service's instances."""
    known = [
        {"Name": entry["ServiceName"], "Namespace": each["Namespace"]}
        for each in api.get("/services", prefix=service) or ()
        for entry in each["Services"] or ()
        if entry["ServiceName"].startswith(service)
    ]
    if not known:
        raise NoMatch(f"No service's name starts with {service!r}. See 'trimtab service list'.")
    exact = [entry for entry in known if entry["Name"] == service]
    found = only("service", service, exact or known, "{Name}  ({Namespace})".format_map)
    instances = page.read(api.within(found["Namespace"]), f"/service/{segment(found['Name'])}")
    if view.dump(instances):
        return
    table(
        ("Job ID", "Address", "Tags", "Node ID", "Alloc ID"),
        (
            (
                instance["JobID"],
                host_port(instance["Address"], instance["Port"])
                if instance["Port"]
                else instance["Address"],
                _tags(instance["Tags"]),
                view.id(instance["NodeID"]),
                view.id(instance["AllocID"]),
            )
            for instance in instances
        ),
        empty="No instances",
    )


def _tags(tags: list[str] | None) -> str:
    return f"[{','.join(tags or ())}]"
