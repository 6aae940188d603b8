"""Reads a job file, and keeps the position of each key for error messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from trimtab_shared.jobspec.load import Checked, load_job
from trimtab_shared.jobspec.report import Path as KeyPath
from trimtab_shared.jobspec.report import find_key

if TYPE_CHECKING:
    from pathlib import Path

    from trimtab_shared.hcl import Position
    from trimtab_shared.jobspec.reader import LocatedObject

# A group's policy may have been written on the job, under this key.
_INHERITED = {"Update": "Update", "Migrate": "Migrate", "ReschedulePolicy": "Reschedule"}


class JobFile(Struct, frozen=True):
    document: dict[str, Any]
    format: Literal["hcl2", "json"]
    text: str
    _located: LocatedObject

    def check(self) -> Checked:
        """Call `load_job`, and start each problem and warning with its file:line:column."""
        return load_job(self.document, locate=lambda path: str(self._locate(path)))

    def _locate(self, path: KeyPath) -> Position:
        """The position of what `path` names, or else of the nearest thing around it."""
        position, missed = _follow(self._located, path)
        if missed and len(path) > 2 and path[2] in _INHERITED:
            inherited = (_INHERITED[str(path[2])], *path[3:])
            on_job, missed_on_job = _follow(self._located, inherited)
            if missed_on_job < missed:
                return on_job
        return position


def _follow(root: LocatedObject, path: KeyPath) -> tuple[Position, int]:
    """Follow `path` as far as the file has it. Return that position, and the steps left over."""
    node: Any = root
    position = root.position
    for index, step in enumerate(path):
        if isinstance(node, list) and isinstance(step, str) and node:
            node = node[0]  # a block of a driver's config
        found = find_key(node, step)
        if found is None or node[found] is None:
            return position, len(path) - index
        position = getattr(node, "positions", {}).get(found, position)
        node = node[found]
        position = getattr(node, "position", position)
    return position, 0


def read_job(
    source: bytes | str,
    filename: str,
    *,
    variables: Mapping[str, str] = {},
    var_files: Sequence[tuple[str, bytes]] = (),
    environ: Mapping[str, str] = {},
    base_dir: Path | None = None,
    strict: bool = True,
) -> JobFile:
    """Read a job in HCL or in Nomad's JSON, or raise `HclError`.

    Functions read files from `base_dir`; without one they never touch the disk. Unless `strict`,
    a variable file may set variables that the job does not declare.
    """
    # Commands that read no file start sooner without the parser.
    from trimtab_shared.hcl import SourceFile, job_scope
    from trimtab_shared.hcl.json_form import is_json, parse_json
    from trimtab_shared.hcl.parser import parse_body
    from trimtab_shared.hcl.values import to_plain
    from trimtab_shared.jobspec.reader import LocatedObject, read_hcl, read_json
    from trimtab_shared.jobspec.variables import VariableInputs

    decoded = SourceFile.decode(source, filename)
    if is_json(decoded):
        located = read_json(parse_json(decoded))
        wrapped = located.get(find_key(located, "Job"))
        located = wrapped if isinstance(wrapped, LocatedObject) else located
        return JobFile(to_plain(located), "json", decoded.text, located)
    inputs = VariableInputs(variables, var_files, environ, strict)
    located = read_hcl(parse_body(decoded), inputs, job_scope(base_dir))
    return JobFile(to_plain(located), "hcl2", decoded.text, located)
