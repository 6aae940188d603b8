"""Problems and warnings, each tied to a part of the document."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from trimtab_shared.durations import format_duration
from trimtab_shared.jobspec.schema.job import JOB
from trimtab_shared.jobspec.schema.keys import BlockSchema, ValueKind

_T = TypeVar("_T")
_MAX_MESSAGE_LENGTH = 500
MAX_FINDINGS_SHOWN = 50

Path = tuple[str | int, ...]  # JSON keys and list indexes, from the job down


class Finding(NamedTuple):
    path: Path
    message: str


class JobReport:
    """Collects findings. `at` gives a report for a part, which adds to the same lists."""

    __slots__ = ("_path", "problems", "warnings")

    def __init__(self, problems: list[Finding], warnings: list[Finding], path: Path = ()) -> None:
        self.problems = problems
        self.warnings = warnings
        self._path = path

    def at(self, *steps: str | int) -> JobReport:
        return JobReport(self.problems, self.warnings, self._path + steps)

    def each(self, key: str, items: Collection[_T]) -> Iterable[tuple[_T, JobReport]]:
        if not items:  # as most lists of most jobs are
            return ()
        return ((item, self.at(key, index)) for index, item in enumerate(items))

    def refuse(self, message: str, *steps: str | int) -> None:
        self.problems.append(Finding(self._path + steps, message[:_MAX_MESSAGE_LENGTH]))

    def warn(self, message: str, *steps: str | int) -> None:
        self.warnings.append(Finding(self._path + steps, message[:_MAX_MESSAGE_LENGTH]))

    def hint(self, name: str, valid: Iterable[str]) -> str:
        """Suggest the nearest valid name, unless the finding will not be shown: it is slow."""
        from trimtab_shared.hcl.spelling import did_you_mean

        return (
            did_you_mean(name, valid)
            if len(self.problems) + len(self.warnings) < MAX_FINDINGS_SHOWN
            else ""
        )

    def one_of(self, key: str, name: str, value: str, choices: Collection[str]) -> None:
        if value not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices if choice)
            self.refuse(f'{name} must be one of {listed}, not "{value}"', key)

    def within(self, key: str, name: str, value: int, least: int, most: int | None = None) -> None:
        if value < least or (most is not None and value > most):
            wanted = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
            self.refuse(f"{name} must be {wanted}, not {value:,}", key)

    def check_duration(self, key: str, name: str, value: int | None, least: int = 0) -> None:
        """Refuse a duration below `least`, or one below a millisecond, which must lack its unit."""
        if value is not None and 0 < value < 1_000_000:
            message = f'{name} has no unit, so it counts nanoseconds; write "{value}s" for seconds'
            self.refuse(message, key)
        elif value is not None and value < least:
            wanted = format_duration(least)
            self.refuse(f"{name} must be at least {wanted}, not {format_duration(value)}", key)


def find_key(node: Any, step: str | int) -> Any:
    """Return the key or index under which `node` holds `step`, ignoring case, or None."""
    if isinstance(node, list | tuple):
        return step if isinstance(step, int) and step < len(node) else None
    if not isinstance(node, Mapping):
        return None
    if step in node:
        return step
    return next((key for key in node if str(key).lower() == str(step).lower()), None)


def describe_path(document: Mapping[str, Any], path: Path) -> str:
    """Describe a path in a job file's terms: `group "web", task "app", template 2`."""
    words = []
    node: Any = document
    shape: BlockSchema | None = JOB
    steps = iter(path)
    while shape and (key := shape.by_wire.get(str(next(steps, "")).lower())):
        shape, node = key.shape, _child(node, key.wire)
        name = "port" if key.wire.endswith("Ports") else key.name.removeprefix("default_")
        if (
            key.kind in (ValueKind.BLOCKS, ValueKind.BLOCK_MAP)
            and (step := next(steps, None)) is not None
        ):
            siblings, node = node, _child(node, step)
            label = _child(node, "Name") or _child(node, "Label")
            if isinstance(label, str) or isinstance(step, str):
                name += f' "{str(label or step)[:80]}"'
            elif isinstance(siblings, list | tuple) and len(siblings) > 1:
                name += f" {step + 1}"
        if shape or key.kind is ValueKind.FREE:
            words.append(name)
    return ", ".join(words)


def _child(node: Any, step: str | int) -> Any:
    found = find_key(node, step)
    return None if found is None else node[found]
