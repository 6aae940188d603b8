"""`trimtab agent`, `trimtab server` and `trimtab config`.

Help and `server members` load this module, so it imports what is heavy only where it is used.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trimtab_cli.command import command
from trimtab_cli.flags import F, Pair, flag, normalize_flags, switch
from trimtab_cli.members import members

# Each row: the flag, its metavar, the config key that it sets, and its help.
_SHARED_FLAGS = (
    ("-data-dir", "DIR", "data_dir", "The directory to keep state in."),
    ("-bind", "ADDRESS", "bind_addr", "The address to listen on; 127.0.0.1 by default."),
    ("-http-port", "PORT", "ports.http", "The API's port; 4646 by default."),
    ("-rpc-port", "PORT", "ports.rpc", "The server's port for agents; 4647 by default."),
    ("-node", "NAME", "name", "This host's name in the cluster."),
    ("-dc", "NAME", "datacenter", "This host's datacenter; dc1 by default."),
    ("-region", "NAME", "region", "The cluster's region; global by default."),
    ("-log-level", "LEVEL", "log_level", "TRACE, DEBUG, INFO, WARN, ERROR or OFF."),
    ("-log-json", None, "log_json", "Write the log as one JSON object per line."),
    ("-acl-enabled", None, "acl.enabled", "Turn on ACLs, so that requests need a token."),
    (
        "-allow-unauthenticated",
        None,
        "allow_unauthenticated",
        "Allow listening beyond loopback without authentication.",
    ),
    (
        "-bootstrap-expect",
        "COUNT",
        "server.bootstrap_expect",
        "Accepted for compatibility with Nomad.",
    ),
)
_AGENT_FLAGS = (
    ("-server", None, "server.enabled", "Run a server."),
    ("-client", None, "client.enabled", "Run tasks on this host."),
    ("-node-class", "NAME", "client.node_class", "The node's class."),
    ("-node-pool", "NAME", "client.node_pool", "The node's pool."),
    ("-network-interface", "NAME", "client.network_interface", "The interface for tasks' ports."),
    ("-state-dir", "DIR", "client.state_dir", "The directory for the agent's own state."),
    ("-alloc-dir", "DIR", "client.alloc_dir", "The parent of the allocation directories."),
)
_KEYS = {name: key for name, _, key, _ in (*_SHARED_FLAGS, *_AGENT_FLAGS)}


def _config_flags(*rows: tuple[str, str | None, str, str]) -> Callable[[F], F]:
    """Declare `-config`, `-check`, and flags that are None unless given and win over the files."""

    def declare(function: F) -> F:
        for name, metavar, _, help in reversed(rows):
            if metavar is None:
                function = switch(name, help=help, default=None)(function)
            else:
                function = flag(name, help=help, metavar=metavar)(function)
        function = switch("-check", help="Check the config as a start would, and exit.")(function)
        return flag(
            "-config",
            "paths",
            metavar="PATH",
            multiple=True,
            type=Path,
            help="A config file, or a directory of them. Repeat it to merge several in order.",
        )(function)

    return declare


def _settings(given: dict[str, Any]) -> list[tuple[str, str, object]]:
    """The flags that were given, each with its key and its value."""
    flags = {f"-{name.replace('_', '-')}": value for name, value in given.items()}
    return [(name, _KEYS[name], value) for name, value in flags.items() if value is not None]


@command(
    "trimtab agent -dev",
    "trimtab agent -servers=10.0.0.1",
    "trimtab agent -config=/etc/trimtab.d",
    connects=False,
)
@switch("-dev", help="Run a server and an agent with raw_exec on, and stop all tasks on exit.")
@flag(
    "-servers",
    metavar="HOSTS",
    multiple=True,
    help="Join these servers as a client, as in a,b:4647.",
)
@flag("-meta", metavar="KEY=VALUE", multiple=True, type=Pair(), help="Add to the node's meta.")
@_config_flags(*_AGENT_FLAGS, *_SHARED_FLAGS)
def agent(
    paths: tuple[Path, ...],
    check: bool,
    dev: bool,
    servers: tuple[str, ...],
    meta: tuple[tuple[str, str], ...],
    **given: Any,
) -> int:
    """Run a client, a server or both, as the config files and flags say.

    SIGHUP reloads the config. Tasks keep running when the agent exits, except with -dev.
    """
    from trimtab_cli.daemon.process import run_daemon

    settings = _settings(given)
    if servers:
        addresses = [address for each in servers for address in each.split(",") if address]
        settings[:0] = [
            ("-servers", "client.enabled", True),
            ("-servers", "client.servers", addresses),
        ]
    if meta:
        settings.append(("-meta", "client.meta", dict(meta)))
    return run_daemon(paths, settings, dev=dev, check=check)


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, normalize_flags(self, ctx, args))


@click.group(
    cls=_Group,
    commands=[members],
    invoke_without_command=True,
    options_metavar="[FLAGS]",
    subcommand_metavar="[COMMAND]",
    epilog="\b\nExample:\n  trimtab server -data-dir=/var/lib/trimtab",
)
@_config_flags(*_SHARED_FLAGS)
@click.pass_context
def server(ctx: click.Context, /, paths: tuple[Path, ...], check: bool, **given: Any) -> None:
    """Run a server without a client. It needs no config file."""
    settings = _settings(given)
    if ctx.invoked_subcommand is None:
        from trimtab_cli.daemon.process import run_daemon

        roles = [("server", "server.enabled", True), ("server", "client.enabled", False)]
        ctx.exit(run_daemon(paths, [*settings, *roles], dev=False, check=check))
    if paths or check or settings:
        ctx.fail(f"These flags start a server, and do not go with '{ctx.invoked_subcommand}'.")


@command("trimtab config validate /etc/trimtab.d", connects=False)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
def validate(paths: tuple[Path, ...]) -> None:
    """Check config files and directories, merged in order as the agent would."""
    from trimtab_cli.daemon.sources import ConfigSources
    from trimtab_shared.config.checks import find_start_errors

    loaded = ConfigSources(paths).load(whole=False)
    for warning in (*loaded.warnings, *find_start_errors(loaded.config)):
        click.echo(f"Warning: {warning}", err=True)
    click.echo("The configuration is valid.")


config = _Group(
    "config",
    commands=[validate],
    help="Work with config files.",
    epilog="\b\nExample:\n  trimtab config validate /etc/trimtab.d",
)
