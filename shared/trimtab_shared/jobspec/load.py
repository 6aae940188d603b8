"""From a document to a validated job."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from trimtab_shared.jobspec.clean import clean
from trimtab_shared.jobspec.defaults import apply_defaults
from trimtab_shared.jobspec.report import (
    MAX_FINDINGS_SHOWN,
    Finding,
    JobReport,
    Path,
    describe_path,
)
from trimtab_shared.jobspec.schema.job import JOB
from trimtab_shared.model.job import Job
from trimtab_shared.printable import escape_unprintable


class JobError(Exception):
    """A job cannot be run. Each of `problems` names a cause and its place."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Checked(msgspec.Struct, frozen=True):
    job: Job
    warnings: list[str]


def load_job(
    document: Mapping[str, Any], *, locate: Callable[[Path], str] | None = None
) -> Checked:
    """Apply every default to a job in Nomad's JSON and check it, or raise `JobError`."""
    from trimtab_shared.jobspec.rules.job import check_job

    def format_findings(findings: list[Finding]) -> list[str]:
        lines = [
            ": ".join(
                filter(None, (locate and locate(path), describe_path(document, path), message))
            )
            for path, message in findings[:MAX_FINDINGS_SHOWN]
        ]
        lines = [escape_unprintable(line) for line in lines]
        more = len(findings) - MAX_FINDINGS_SHOWN
        return [*lines, f"and {more:,} more"] if more > 0 else lines

    report = JobReport([], [])
    cleaned = clean(document, JOB, report)
    if not report.problems:
        apply_defaults(cleaned, report)
        job = msgspec.convert(cleaned, Job)
        check_job(job, report)
        if not report.problems:
            return Checked(job, format_findings(_distinct_warnings(report.warnings)))
    raise JobError(format_findings(report.problems))


def _distinct_warnings(warnings: list[Finding]) -> list[Finding]:
    """Return the warnings with only the first occurrence of each message."""
    first: dict[str, Finding] = {}
    for warning in warnings:
        first.setdefault(warning.message, warning)
    return list(first.values())
