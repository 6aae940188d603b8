"""`trimtab job inspect`, `history` and `revert`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.job.diff import print_diff
from trimtab_cli.job.status import job_argument
from trimtab_cli.lookup import find_job, job_path
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.output import pairs, print_json, print_text, say
from trimtab_cli.view import View, with_view_flags

_VERSION = click.IntRange(0)
_version_flag = flag("-version", metavar="N", type=_VERSION, help="Show this version.")


@command("trimtab job inspect web", "trimtab job inspect -hcl -version=2 web")
@job_argument
@_version_flag
@switch("-hcl", help="Print the file that was submitted.")
@switch("-with-vars", help="With -hcl: print its variables too, on standard error.")
@with_view_flags
def inspect(
    api: ApiClient, view: View, typed: str, version: int | None, hcl: bool, with_vars: bool
) -> None:
    """Print a job as the server stores it, in a form that 'job run' accepts."""
    if hcl and not view.is_human_readable:
        raise click.UsageError("-hcl does not go with -json or -t.")
    if with_vars and not hcl:
        raise click.UsageError("-with-vars needs -hcl.")
    api, job = find_job(api, typed)
    if version is not None:
        job = _pick(api.get(f"{job_path(job['ID'])}/versions")["Versions"], version)
    if hcl:
        _print_submission(api, job, with_vars)
    elif not view.dump(job):
        print_json({"Job": job})


def _print_submission(api: ApiClient, job: Json, with_vars: bool) -> None:
    submission = api.find(f"{job_path(job['ID'])}/submission", version=job["Version"])
    if not submission:
        raise CliError(
            f"No file is kept for version {job['Version']}. Leave out -hcl for its JSON."
        )
    print_text(submission["Source"])
    if with_vars:
        for key, value in (submission["VariableFlags"] or {}).items():
            say(f"-var {key}={value}", err=True)
        if submission["Variables"]:
            say(submission["Variables"], err=True)


@command("trimtab job history -p web")
@job_argument
@switch("-p", "with_diffs", help="Show how each version differs from the one before.")
@flag("-diff-version", metavar="N", type=_VERSION, help="Compare each with this version instead.")
@flag("-diff-tag", metavar="NAME", help="Compare each with the version that has this tag.")
@switch("-full", help="Print each version's whole JSON.")
@_version_flag
@with_view_flags
def history(
    api: ApiClient,
    view: View,
    typed: str,
    with_diffs: bool,
    diff_version: int | None,
    diff_tag: str | None,
    full: bool,
    version: int | None,
) -> None:
    """List a job's versions, newest first."""
    api, job = find_job(api, typed)
    reply = api.get(
        f"{job_path(job['ID'])}/versions",
        diffs=with_diffs or diff_version is not None or bool(diff_tag),
        diff_tag=diff_tag,
        diff_version=diff_version,
    )
    versions = reply["Versions"]
    diffs = dict(zip((each["Version"] for each in versions), reply["Diffs"] or (), strict=False))
    if version is not None:
        versions = [_pick(versions, version)]
    if view.dump(versions if version is None else versions[0]):
        return
    for each in versions:
        if each is not versions[0]:
            say()
        pairs(
            [
                ("Version", each["Version"]),
                ("Stable", each["Stable"]),
                ("Stopped", each["Stop"] or None),
                ("Submitted", view.time(each["SubmitTime"])),
                ("Tag", _tag(each).get("Name")),
                ("Tag Description", _tag(each).get("Description") or None),
            ]
        )
        if diff := diffs.get(each["Version"]):
            print_diff(diff, view.verbose)
        if full:
            print_json(each)


@command("trimtab job revert web 3", "trimtab job revert web good")
@job_argument
@click.argument("target", metavar="VERSION|TAG")
@with_monitor_flags
def revert(api: ApiClient, monitor: Monitor, typed: str, target: str) -> int:
    """Run an earlier version of a job again."""
    api, job = find_job(api, typed)
    path = job_path(job["ID"])
    versions = api.get(f"{path}/versions")["Versions"]
    tags = {_tag(each)["Name"]: each["Version"] for each in versions if _tag(each)}
    if not target.isdecimal() and target not in tags:
        raise CliError(f"The job has no tag {target!r}. It has: {', '.join(tags) or 'none'}.")
    version = tags[target] if target in tags else _pick(versions, int(target))["Version"]
    reply = api.put(f"{path}/revert", {"JobID": job["ID"], "JobVersion": version})
    say(f'Job "{job["ID"]}" goes back to version {version}')
    return monitor.outcome(api, reply.get("EvalID"))


def _tag(version: Json) -> Json:
    return version.get("VersionTag") or {}


def _pick(versions: list[Json], number: int) -> Json:
    for each in versions:
        if each["Version"] == number:
            return each
    kept = ", ".join(str(each["Version"]) for each in versions)
    raise CliError(f"The job has no version {number}. The server keeps: {kept}.")
