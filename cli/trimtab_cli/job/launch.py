"""`trimtab job dispatch` and `periodic force`."""

import base64

import click

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import Pair, flag
from trimtab_cli.inputs import read_bytes
from trimtab_cli.job.status import job_argument
from trimtab_cli.lookup import find_job, job_path
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.output import pairs, say


@command("trimtab job dispatch -meta size=large resize photo.jpg")
@job_argument
@click.argument("path", metavar="[PAYLOAD_FILE]", required=False, type=click.Path(readable=False))
@flag("-meta", metavar="KEY=VALUE", type=Pair(), multiple=True, help="Set a meta key. Repeatable.")
@flag("-idempotency-token", metavar="TEXT", help="Dispatch at most once with this token.")
@flag("-id-prefix-template", metavar="TEXT", help="Include this in the dispatched job's ID.")
@flag("-priority", metavar="N", type=click.IntRange(1), help="The dispatched job's priority.")
@with_monitor_flags
def dispatch(
    api: ApiClient,
    monitor: Monitor,
    typed: str,
    path: str | None,
    meta: tuple[tuple[str, str], ...],
    idempotency_token: str | None,
    id_prefix_template: str | None,
    priority: int | None,
) -> int:
    """Start one run of a parameterized job. '-' reads the payload from standard input."""
    api, job = find_job(api, typed)
    if not job.get("ParameterizedJob"):
        raise CliError(f"Job {job['ID']!r} has no parameterized block, so it cannot be dispatched.")
    request = {
        "JobID": job["ID"],
        "Meta": dict(meta),
        "Payload": base64.b64encode(read_bytes(path)).decode() if path else None,
        "IdPrefixTemplate": id_prefix_template or "",
        "Priority": priority or 0,
    }
    reply = api.put(f"{job_path(job['ID'])}/dispatch", request, idempotency_token=idempotency_token)
    pairs(
        [
            ("Dispatched Job ID", reply["DispatchedJobID"]),
            ("Evaluation ID", monitor.view.id(reply.get("EvalID")) or None),
        ]
    )
    return 0 if monitor.detach else monitor.outcome(api, reply.get("EvalID"))


@command("trimtab job periodic force backup")
@job_argument
@with_monitor_flags
def force(api: ApiClient, monitor: Monitor, typed: str) -> int:
    """Start one run of a periodic job now."""
    api, job = find_job(api, typed)
    if not job.get("Periodic"):
        raise CliError(f"Job {job['ID']!r} has no periodic block.")
    reply = api.put(f"{job_path(job['ID'])}/periodic/force")
    say(f'Job "{job["ID"]}" launched')
    return monitor.outcome(api, reply.get("EvalID"))
