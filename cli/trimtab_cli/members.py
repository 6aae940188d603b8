"""`trimtab server members`."""

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.errors import ServerUnreachable
from trimtab_cli.output import status, table, warn
from trimtab_cli.units import host_port
from trimtab_cli.view import View, with_view_flags


@command("trimtab server members")
@with_view_flags
def members(api: ApiClient, view: View) -> None:
    """List the cluster's servers."""
    servers = api.get("/agent/members")["Members"]
    if view.dump(servers):
        return
    try:
        leader = api.get("/status/leader")
    except ServerUnreachable as error:
        leader = None
        warn(str(error))
    table(
        ("Name", "Address", "Port", "Status", "Leader", "Build", "Datacenter", "Region"),
        (
            (
                server["Name"],
                server["Addr"],
                server["Port"],
                status(server["Status"]),
                leader == host_port(server["Addr"], server["Tags"].get("port", server["Port"])),
                *(server["Tags"].get(tag) for tag in ("build", "dc", "region")),
            )
            for server in servers
        ),
    )
