"""Names and paths."""

import posixpath
import re
from collections.abc import Iterable

from trimtab_shared.jobspec.report import JobReport

# A task's name becomes part of file names, which hold 255 bytes.
MAX_NAME_BYTES = 200

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_REFERENCE = re.compile(r"\$\{[^${}]*\}")


def check_name(key: str, what: str, name: str, report: JobReport) -> None:
    if not name:
        report.refuse(f"{what} is required", key)
    elif len(name.encode()) > MAX_NAME_BYTES:
        report.refuse(f"{what} is longer than the limit of {MAX_NAME_BYTES} bytes", key)
    elif _CONTROL.search(name):
        report.refuse(f"{what} cannot hold a control character", key)


def check_distinct(what: str, names: Iterable[tuple[str, JobReport]]) -> None:
    seen = set()
    for name, report in names:
        if name in seen:
            report.refuse(f'there is already a {what} named "{name}"')
        seen.add(name)


def without_references(text: str, placeholder: str = "x") -> str:
    """Put a harmless word in the place of each `${...}`, whose value only the agent knows."""
    return _REFERENCE.sub(placeholder, text)


def check_confined(key: str, name: str, path: str, report: JobReport) -> None:
    """Refuse a path that, from the task's directory, leads out of the allocation's directory.

    The agent checks again once references and links are resolved.
    """
    resolved = posixpath.normpath("task/" + path)
    if "\0" in path or resolved == ".." or resolved.startswith("../"):
        report.refuse(f'{name} "{path}" leads outside the allocation\'s directory', key)
