"""`trimtab alloc stop`, `restart` and `signal`."""

import click

from trimtab_cli.alloc.choose import alloc_argument, choose_task, task_flag
from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import find_alloc
from trimtab_cli.monitor import Monitor, with_monitor_flags
from trimtab_cli.output import say
from trimtab_cli.view import View, verbose_flag

no_shutdown_delay_flag = switch("-no-shutdown-delay", help="Do not wait for any shutdown_delay.")
_task_argument = click.argument("named", metavar="[TASK]", required=False)


@command("trimtab alloc stop 8ba85cef")
@alloc_argument
@no_shutdown_delay_flag
@with_monitor_flags
def stop(api: ApiClient, monitor: Monitor, typed: str, no_shutdown_delay: bool) -> int:
    """Stop an allocation, and replace it on another node if one has capacity."""
    api, alloc = find_alloc(api, typed)
    reply = api.put(f"/allocation/{alloc['ID']}/stop", no_shutdown_delay=no_shutdown_delay)
    if monitor.detach:
        say(reply["EvalID"])
        return 0
    say(f"Stopping {alloc['Name']} ({monitor.view.id(alloc['ID'])}) on {alloc['NodeName']}")
    return monitor.outcome(api, reply["EvalID"])


@command("trimtab alloc restart 8ba85cef", "trimtab alloc restart -task=proxy 8ba85cef")
@alloc_argument
@_task_argument
@task_flag
@switch("-all-tasks", help="Also rerun finished tasks, in lifecycle order.")
@verbose_flag
def restart(
    api: ApiClient, typed: str, named: str | None, task: str | None, all_tasks: bool, verbose: bool
) -> None:
    """Restart an allocation's running tasks, or one of them, in place."""
    task = task or named
    if task and all_tasks:
        raise click.UsageError("Name a task or give -all-tasks, not both.")
    api, alloc = find_alloc(api, typed)
    body = {"TaskName": choose_task(alloc, task) if task else "", "AllTasks": all_tasks}
    api.put_and_wait(f"/client/allocation/{alloc['ID']}/restart", body)
    say(f"Restarted {task or 'the tasks'} of {alloc['Name']} ({View(verbose).id(alloc['ID'])})")


@command("trimtab alloc signal -s SIGHUP 8ba85cef")
@alloc_argument
@_task_argument
@flag("-s", "name", metavar="SIGNAL", default="SIGKILL", help="The signal; SIGKILL by default.")
@task_flag
@verbose_flag
def signal(
    api: ApiClient, typed: str, named: str | None, task: str | None, name: str, verbose: bool
) -> None:
    """Send a signal to an allocation's tasks, or to one of them."""
    task = task or named
    name = "SIG" + name.upper().removeprefix("SIG")
    api, alloc = find_alloc(api, typed)
    body = {"Task": choose_task(alloc, task) if task else "", "Signal": name}
    api.put(f"/client/allocation/{alloc['ID']}/signal", body)
    say(
        f"Sent {name} to {task or 'the tasks'} of {alloc['Name']} ({View(verbose).id(alloc['ID'])})"
    )
