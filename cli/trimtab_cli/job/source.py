"""A job file and its variables, read from the command line."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError
from trimtab_cli.flags import Pair, flag, switch
from trimtab_cli.inputs import file_name, read_bytes
from trimtab_cli.output import warn
from trimtab_cli.view import Function

if TYPE_CHECKING:
    from trimtab_shared.jobspec import JobFile


class JobSource(NamedTuple):
    file: "JobFile"
    variables: dict[str, str]
    variable_files: list[tuple[str, bytes]]

    def check(self) -> list[str]:
        """Refuse a job that is not valid. Print its warnings, and return them."""
        from trimtab_shared.hcl import HclError
        from trimtab_shared.jobspec import JobError

        try:
            warnings = [str(warning) for warning in self.file.check().warnings]
        except (HclError, JobError) as error:
            raise CliError(str(error)) from None
        for warning in warnings:
            warn(warning)
        return warnings

    def addressed(self, api: ApiClient) -> tuple[ApiClient, Json]:
        """Return a client for the job's namespace, and the job to submit.

        A namespace or region from the flags or the environment overrides the file's.
        """
        job = dict(self.file.document)
        connection = api.connection
        if connection.namespace not in ("", "*"):
            job["Namespace"] = connection.namespace
        if connection.region:
            job["Region"] = connection.region
        return api.within(job.get("Namespace") or "default"), job

    @property
    def submission(self) -> Json:
        files = (content.decode(errors="replace") for _, content in self.variable_files)
        return {
            "Source": self.file.text,
            "Format": self.file.format,
            "VariableFlags": self.variables,
            "Variables": "\n".join(files),
        }


def from_job_file(function: Function) -> Function:
    """Add the file's argument and its flags, and hand the command what they give as `source`."""

    @click.argument("path", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
    @flag("-var", metavar="KEY=VALUE", type=Pair(), multiple=True, help="Set a variable.")
    @flag("-var-file", metavar="FILE", multiple=True, help="Set variables from a file.")
    @switch("-hcl2-strict", default=True, help="With =false, allow undeclared variables to be set.")
    @switch("-json", "_as_json", help="The file is JSON. Optional: the format is detected.")
    @functools.wraps(function)
    def with_source(
        path: str,
        var: tuple[tuple[str, str], ...],
        var_file: tuple[str, ...],
        hcl2_strict: bool,
        _as_json: bool,
        **rest: Any,
    ) -> int | None:
        files = [(file_name(name), read_bytes(name)) for name in var_file]
        return function(source=_read(path, dict(var), files, hcl2_strict), **rest)

    return with_source


def print_new_warnings(from_server: str | None, printed: list[str]) -> None:
    """Print the server's warnings, except those that the local check has printed already."""
    lines = [line.strip() for line in (from_server or "").splitlines()]
    for line in [line[2:] for line in lines if line.startswith("* ")] or lines:
        if line and not any(line in warning for warning in printed):
            warn(line)


def _read(
    path: str, variables: dict[str, str], files: list[tuple[str, bytes]], strict: bool
) -> JobSource:
    from trimtab_shared.hcl import HclError
    from trimtab_shared.jobspec import JobError, read_job

    try:
        file = read_job(
            read_bytes(path),
            file_name(path),
            variables=variables,
            var_files=files,
            environ=os.environ,
            base_dir=Path(path).parent,
            strict=strict,
        )
    except (HclError, JobError) as error:
        raise CliError(str(error)) from None
    return JobSource(file, variables, files)
