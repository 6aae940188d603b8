"""`trimtab operator scheduler`."""

from typing import Any

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.output import say, table
from trimtab_cli.view import View, with_view_flags

_ROUTE = "/operator/scheduler/configuration"

# Each flag's parameter, its key in the config file and its place in the API's JSON.
_SETTINGS = {
    "scheduler_algorithm": ("scheduler_algorithm", "SchedulerAlgorithm"),
    "memory_oversubscription": ("memory_oversubscription_enabled", "MemoryOversubscriptionEnabled"),
    "reject_job_registration": ("reject_job_registration", "RejectJobRegistration"),
    "pause_eval_broker": ("pause_eval_broker", "PauseEvalBroker"),
    **{
        f"preempt_{kind.lower()}_scheduler": (
            f"preemption_config.{kind.lower()}_scheduler_enabled",
            f"PreemptionConfig.{kind}SchedulerEnabled",
        )
        for kind in ("System", "Service", "Batch", "SysBatch")
    },
}


@command("trimtab operator scheduler get-config")
@with_view_flags
def get_config(api: ApiClient, view: View) -> None:
    """Show the scheduler's settings, and whether each came from the file, the API or a default."""
    reply = api.get(_ROUTE)
    if view.dump(reply):
        return
    config = reply["SchedulerConfig"]
    sources = config.get("Sources") or {}
    rows = []
    for key, json_path in _SETTINGS.values():
        parent, name = _locate(config, json_path)
        rows.append((key, parent.get(name), sources.get(key)))
    table(("Setting", "Value", "Source"), rows)
    say(f"\nModify Index: {config['ModifyIndex']}")


@command("trimtab operator scheduler set-config -scheduler-algorithm=binpack")
@flag(
    "-scheduler-algorithm",
    metavar="spread|binpack",
    type=click.Choice(["spread", "binpack"]),
    help="Spread the load evenly, or pack it onto few nodes.",
)
@switch("-memory-oversubscription", default=None, help="Let tasks use up to their memory_max.")
@switch("-reject-job-registration", default=None, help="Refuse new and changed jobs.")
@switch("-pause-eval-broker", default=None, help="Pause all scheduling.")
@switch("-preempt-system-scheduler", default=None, help="Let system jobs evict other work.")
@switch("-preempt-service-scheduler", default=None, help="Let services evict other work.")
@switch("-preempt-batch-scheduler", default=None, help="Let batch jobs evict other work.")
@switch("-preempt-sysbatch-scheduler", default=None, help="Let sysbatch jobs evict other work.")
@flag("-check-index", metavar="INDEX", type=click.IntRange(0), help="Only at this modify index.")
def set_config(api: ApiClient, check_index: int | None, **given: Any) -> None:
    """Change the scheduler settings that are given, and no others.

    Turn one off with =false. A value holds until its key changes in the config file.
    """
    changes = {_SETTINGS[name]: value for name, value in given.items() if value is not None}
    if not changes:
        raise click.UsageError("Give at least one setting.")
    request: Json = {}
    for (_, json_path), value in changes.items():
        parent, name = _locate(request, json_path)
        parent[name] = value
    if not api.put(_ROUTE, request, cas=check_index)["Updated"]:
        raise CliError(f"The settings' modify index is not {check_index}, so nothing was changed.")
    for (key, _), value in changes.items():
        say(key, " is now ", value)


def _locate(config: Json, json_path: str) -> tuple[Json, str]:
    block, _, name = json_path.rpartition(".")
    return config.setdefault(block, {}) if block else config, name
