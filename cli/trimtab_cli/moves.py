"""How a move of an allocation is shown."""

from collections.abc import Iterable

from trimtab_cli.api import Json
from trimtab_cli.output import section


def print_moves(title: str, moves: Iterable[Json]) -> None:
    section(
        title,
        ("Allocation", "From", "To", "Reason"),
        (
            (
                qualified(move["Namespace"], move["Name"]),
                move["Source"],
                move["Destination"],
                reason(move),
            )
            for move in moves
        ),
    )


def reason(move: Json) -> str:
    text = f"{move['Reason']}: {move['Detail']}" if move["Detail"] else str(move["Reason"])
    return f"{text}; restarts {', '.join(move['Restarts'])}" if move.get("Restarts") else text


def qualified(namespace: str, name: str) -> str:
    return name if namespace == "default" else f"{namespace}/{name}"
