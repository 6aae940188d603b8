"""`trimtab capacity`."""

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.flags import flag
from trimtab_cli.moves import qualified
from trimtab_cli.output import say, section
from trimtab_cli.units import count
from trimtab_cli.view import View, with_view_flags


@command("trimtab capacity", "trimtab capacity -t '{{range .Removable}}{{.InstanceID}} {{end}}'")
@flag("-node-class", metavar="NAME", help="Offer only nodes of this class for removal.")
@flag("-datacenter", metavar="NAME", help="Offer only nodes in this datacenter for removal.")
@with_view_flags
def capacity(api: ApiClient, view: View, node_class: str | None, datacenter: str | None) -> None:
    """Show how many nodes to add, and which nodes can be removed."""
    answer = api.get("/operator/capacity", node_class=node_class, datacenter=datacenter)
    if view.dump(answer):
        return
    say(f"{count(answer['Needed'], 'node')} needed, {len(answer['Removable'])} removable")
    section(
        "Classes",
        ("Class", "DC", "Nodes", "Needed", "Removable"),
        (
            (row["NodeClass"], row["Datacenter"], row["Nodes"], row["Needed"], row["Removable"])
            for row in answer["Classes"]
        ),
    )
    section(
        "Removable together, cheapest first",
        ("ID", "Name", "Class", "DC", "Instance", "Allocs to Move"),
        (
            (
                view.id(node["ID"]),
                node["Name"],
                node["NodeClass"],
                node["Datacenter"],
                node["InstanceID"],
                node["Allocations"],
            )
            for node in answer["Removable"]
        ),
    )
    section(
        "Not placed, and more nodes would not help",
        ("Job", "Group", "Count", "Why"),
        (
            (qualified(work["Namespace"], work["JobID"]), work["Group"], work["Count"], work["Why"])
            for work in answer["Unplaceable"]
        ),
    )
