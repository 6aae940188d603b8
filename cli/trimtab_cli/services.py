"""`trimtab service`."""

import click

from trimtab_cli.api import Api, segment
from trimtab_cli.command import command
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import table
from trimtab_cli.units import host_port
from trimtab_cli.view import Page, View, paged, viewed


@command("trimtab service list")
@viewed
def list_services(api: Api, view: View) -> None:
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
@paged
@viewed
def info(api: Api, view: View, page: Page, service: str) -> None:
    """Show where a service's copies listen."""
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
    copies = page.read(api.within(found["Namespace"]), f"/service/{segment(found['Name'])}")
    if view.dump(copies):
        return
    table(
        ("Job ID", "Address", "Tags", "Node ID", "Alloc ID"),
        (
            (
                copy["JobID"],
                host_port(copy["Address"], copy["Port"]) if copy["Port"] else copy["Address"],
                _tags(copy["Tags"]),
                view.id(copy["NodeID"]),
                view.id(copy["AllocID"]),
            )
            for copy in copies
        ),
        empty="No copies",
    )


def _tags(tags: list[str] | None) -> str:
    return f"[{','.join(tags or ())}]"
