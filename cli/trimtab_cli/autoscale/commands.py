"""`trimtab autoscale aws` and `trimtab autoscale exec`."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trimtab_cli.api import ApiClient, segment
from trimtab_cli.autoscale.autoscaler import Autoscaler, Provider
from trimtab_cli.autoscale.decide import GroupSettings
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import Duration, F, flag, switch
from trimtab_cli.output import say
from trimtab_shared.model.base import SECOND

_COUNT = click.IntRange(min=0)


def _duration(name: str, default: str, help: str) -> Callable[[F], F]:
    help = f"{help}; {default} by default."
    return flag(name, metavar="DURATION", type=Duration(), default=default, help=help)


def _with_shared_flags(function: F) -> F:
    for decorate in (
        switch("-dry-run", help="Say what it would do now, and exit."),
        _duration("-interval", "15s", "Ask for advice this often"),
        _duration("-drain-timeout", "1h", "Keep a node that is not drained after this long"),
        _duration("-boot-timeout", "15m", "Stop waiting for a new node after this long"),
        _duration("-calm", "10m", "Remove a node only after it has been removable for this long"),
        flag(
            "-min",
            "fewest",
            metavar="N",
            type=_COUNT,
            default=1,
            help="Keep this many nodes; 1 by default.",
        ),
        flag("-datacenter", metavar="NAME", help="Only the class's nodes in this datacenter."),
        flag(
            "-node-class",
            metavar="NAME",
            required=True,
            help="The node_class of the group's nodes.",
        ),
    ):
        function = decorate(function)
    return function


@command("trimtab autoscale aws -group=workers -node-class=worker")
@flag("-group", metavar="NAME", required=True, help="The Auto Scaling group.")
@flag("-aws-region", metavar="NAME", help="Its region, unless AWS_DEFAULT_REGION gives it.")
@flag(
    "-max",
    "most",
    metavar="N",
    type=_COUNT,
    help="Stay at or below this size, and the group's own maximum.",
)
@_with_shared_flags
def aws(
    api: ApiClient, group: str, aws_region: str | None, most: int | None, fewest: int, **flags: Any
) -> None:
    """Grow and shrink an AWS Auto Scaling group as `trimtab capacity` advises.

    It runs until it is stopped. An instance's node is found by its instance_id meta key.
    """
    from trimtab_cli.autoscale.aws_group import AwsGroup

    settings = _settings(fewest, most, flags)
    provider = AwsGroup(group, aws_region, fewest, most, settings.boot_timeout)
    provider.inventory(())  # fail on a wrong name or wrong credentials now
    _follow(api, provider, settings, flags)


@command("trimtab autoscale exec -node-class=worker -max=20 -add=./add-host -remove=./remove-host")
@flag("-add", metavar="COMMAND", required=True, help="A shell command that starts one host.")
@flag(
    "-remove",
    metavar="COMMAND",
    required=True,
    help="A shell command that destroys a drained node's host.",
)
@flag(
    "-max",
    "most",
    metavar="N",
    type=_COUNT,
    required=True,
    help="Stay at or below this many nodes.",
)
@flag(
    "-state-file",
    metavar="FILE",
    help="Remember here which nodes are booting; by default under $XDG_STATE_HOME.",
)
@_with_shared_flags
def exec_command(
    api: ApiClient,
    add: str,
    remove: str,
    most: int,
    state_file: str | None,
    fewest: int,
    **flags: Any,
) -> None:
    """Add and remove nodes with your own commands, as `trimtab capacity` advises.

    It runs until it is stopped. The commands get AUTOSCALE_NODE_CLASS and AUTOSCALE_DATACENTER,
    and -remove also AUTOSCALE_NODE_ID, AUTOSCALE_NODE_NAME and AUTOSCALE_INSTANCE_ID.
    """
    from trimtab_cli.autoscale.exec_group import Commands, ExecGroup

    if not (add.strip() and remove.strip()):
        raise CliError("-add and -remove must not be empty.")
    settings = _settings(fewest, most, flags)
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    name = segment(f"{api.address} {settings.node_class} {settings.datacenter or '*'}")
    file = Path(state_file or Path(home, "trimtab-autoscale", f"{name}.json"))
    group = ExecGroup(Commands(add, remove), settings, fewest, most, file, dry_run=flags["dry_run"])
    _follow(api, group, settings, flags)


def _settings(fewest: int, most: int | None, flags: dict[str, Any]) -> GroupSettings:
    if most is not None and fewest > most:
        raise CliError(f"-min is {fewest}, which is more than -max.")
    if not flags["node_class"]:
        raise CliError("-node-class must not be empty: give the group's nodes a class.")
    for name in ("interval", "boot_timeout", "drain_timeout"):
        if not flags[name]:
            raise CliError(f"-{name.replace('_', '-')} must be more than 0.")
    return GroupSettings(
        node_class=flags["node_class"],
        datacenter=flags["datacenter"] or None,
        calm=flags["calm"] / SECOND,
        boot_timeout=flags["boot_timeout"] / SECOND,
        drain_timeout=flags["drain_timeout"] / SECOND,
    )


def _follow(
    api: ApiClient, provider: Provider, settings: GroupSettings, flags: dict[str, Any]
) -> None:
    from trimtab_cli.daemon.logs import configure_logging
    from trimtab_shared.config import Config

    autoscaler = Autoscaler(api, provider, settings)
    configure_logging(Config())
    if flags["dry_run"]:
        for line in autoscaler.describe():
            say(line)
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    autoscaler.run(flags["interval"] / SECOND)
