"""The difference between two versions of a job, as a tree."""

from collections.abc import Iterator

from trimtab_cli.api import Json
from trimtab_cli.output import Styled, say

Line = tuple[object, ...]

_MARKS = {
    "Added": Styled("+   ", "green"),
    "Deleted": Styled("-   ", "red"),
    "Edited": Styled("+/- ", "yellow"),
}
_UNCHANGED = Styled("    ")


def print_diff(diff: Json, verbose: bool) -> None:
    """Print `diff`. Without `verbose`, an added or deleted group or task shows no fields."""
    for line in _part("Job", diff["ID"], diff, 0, verbose):
        say(*line)


def _part(kind: str, name: str, diff: Json, depth: int, verbose: bool) -> Iterator[Line]:
    updates = [f"{n} {what}" for what, n in sorted((diff.get("Updates") or {}).items()) if n]
    yield _line(diff, depth, Styled(f'{kind}: "{name}"', "bold"), *_notes(diff, updates))
    if diff["Type"] == "Edited" or verbose:
        yield from _body(diff, depth + 1, verbose)
    for key, child_kind in (("TaskGroups", "Task Group"), ("Tasks", "Task")):
        for child in diff.get(key) or ():
            if child["Type"] in _MARKS or any((child.get("Updates") or {}).values()):
                yield from _part(child_kind, child["Name"], child, depth + 1, verbose)


def _body(diff: Json, depth: int, verbose: bool) -> Iterator[Line]:
    for field in diff.get("Fields") or ():
        if field["Type"] in _MARKS or verbose:
            yield from _field(field, depth)
    for child in diff.get("Objects") or ():
        if child["Type"] in _MARKS or verbose:
            yield _line(child, depth, child["Name"], " {")
            yield from _body(child, depth + 1, verbose)
            yield _line({}, depth, "}")


def _field(field: Json, depth: int) -> Iterator[Line]:
    name, old, new = field["Name"], field["Old"], field["New"]
    if "\n" in old or "\n" in new:
        from difflib import unified_diff

        yield _line(field, depth, f"{name}:", *_notes(field, []))
        for text in list(unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]:
            colour = {"+": "green", "-": "red", "@": "dim"}.get(text[0], "")
            yield _line({}, depth + 1, Styled(text, colour))
        return
    values = {"Edited": f'"{old}" => "{new}"', "Deleted": f'"{old}"'}
    yield _line(
        field, depth, f"{name}: ", values.get(field["Type"], f'"{new}"'), *_notes(field, [])
    )


def _line(diff: Json, depth: int, *parts: object) -> Line:
    return (_MARKS.get(diff.get("Type", ""), _UNCHANGED), "  " * depth, *parts)


def _notes(diff: Json, more: list[str]) -> Line:
    notes = [*more, *(diff.get("Annotations") or ())]
    return (Styled(f" ({', '.join(notes)})", "cyan"),) if notes else ()
