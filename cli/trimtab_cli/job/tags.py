"""`trimtab job tag`."""

import click

from trimtab_cli.api import ApiClient, segment
from trimtab_cli.command import command
from trimtab_cli.flags import flag
from trimtab_cli.job.status import job_argument
from trimtab_cli.lookup import find_job, job_path
from trimtab_cli.output import say

_name_flag = flag("-name", metavar="NAME", required=True, help="The tag.")


@command("trimtab job tag apply -name=good -version=3 web")
@job_argument
@_name_flag
@flag("-description", metavar="TEXT", default="", help="What the tag stands for.")
@flag("-version", metavar="N", type=click.IntRange(0), help="The version; by default the latest.")
def apply(api: ApiClient, typed: str, name: str, description: str, version: int | None) -> None:
    """Name a version of a job, which keeps it from garbage collection."""
    api, job = find_job(api, typed)
    version = job["Version"] if version is None else version
    api.put(_path(job["ID"], name), {"Version": version, "Description": description})
    say(f'Version {version} of job "{job["ID"]}" has the tag "{name}"')


@command("trimtab job tag unset -name=good web")
@job_argument
@_name_flag
def unset(api: ApiClient, typed: str, name: str) -> None:
    """Remove a tag from a job."""
    api, job = find_job(api, typed)
    api.delete(_path(job["ID"], name))
    say(f'Removed the tag "{name}" from job "{job["ID"]}"')


def _path(job_id: str, name: str) -> str:
    if not name:
        raise click.UsageError("-name is empty.")
    return f"{job_path(job_id)}/versions/{segment(name)}/tag"
