"""The `trimtab` command: its table of commands, and how a failure leaves the process."""

import sys
from collections.abc import Sequence

import click

from trimtab_cli.lazy import LazyGroup
from trimtab_cli.output import Styled, say

# A command's name, and where it is under this package. Help lists them in this order.
COMMANDS = {
    "agent": "daemon.commands:agent",
    "server": "daemon.commands:server",
    "config": "daemon.commands:config",
    "version": "version:version",
}

# A group's summary, and on the next line its example.
GROUPS = {
    "": "Run containers on a fleet of hosts, and keep them well placed.\n"
    "trimtab job init && trimtab job run example.nomad.hcl",
}

INTERRUPTED = 130

cli = LazyGroup(COMMANDS, GROUPS)


def run(args: Sequence[str] | None = None) -> int:
    """Run one command line and give its exit code."""
    try:
        code = cli.main(args, prog_name="trimtab", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 1
    except click.UsageError as error:
        _complain(error)
        if error.ctx is None:
            return 1
        say(f"See '{error.ctx.command_path} -help'.", err=True)
        return getattr(error.ctx.command, "error_code", 1)
    except click.ClickException as error:
        _complain(error)
        return error.exit_code
    except click.Abort:
        return INTERRUPTED
    return code if isinstance(code, int) else 0


def _complain(error: click.ClickException) -> None:
    say(Styled("Error: ", "red"), error.format_message(), err=True)


def main() -> None:
    sys.exit(run())
