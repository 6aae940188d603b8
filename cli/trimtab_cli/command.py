"""What every client command shares: the connection's flags, its help and its exit code."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from trimtab_cli.api import DEFAULT_ADDRESS, ApiClient, ConnectionOptions
from trimtab_cli.errors import CliError
from trimtab_cli.flags import Switch, normalize_flags

# Each row: the flag, its environment variable without TRIMTAB_ or NOMAD_, its metavar, its help.
_GENERAL_FLAGS = (
    ("-address", "ADDR", "URL", f"The server's address; {DEFAULT_ADDRESS} by default."),
    ("-token", "TOKEN", "SECRET", "The secret of an ACL token."),
    ("-namespace", "NAMESPACE", "NAME", "The namespace; '*' reads all of them."),
    ("-region", "REGION", "NAME", "The region that the server must be in."),
    ("-ca-cert", "CACERT", "FILE", "Trust the CA certificates in this PEM file."),
    ("-ca-path", "CAPATH", "DIR", "Trust the CA certificates in this directory's PEM files."),
    ("-client-cert", "CLIENT_CERT", "FILE", "A PEM certificate to present to the server."),
    ("-client-key", "CLIENT_KEY", "FILE", "The PEM key of -client-cert."),
    ("-tls-server-name", "TLS_SERVER_NAME", "NAME", "The name in the server's certificate."),
    ("-tls-skip-verify", "SKIP_VERIFY", None, "Accept any server certificate."),
    ("-no-color", "CLI_NO_COLOR", None, "Print no colour."),
    ("-force-color", "CLI_FORCE_COLOR", None, "Print colour in a pipe too."),
)
_BROKEN_PIPE = 141
_GENERAL = "trimtab.general_flags"


class Command(click.Command):
    """A client command. Its function takes an `ApiClient` first and may return an exit code."""

    def __init__(
        self, *, examples: Sequence[str], error_code: int, connects: bool, **settings: Any
    ) -> None:
        lines = "".join(f"\n  {example}" for example in examples)
        super().__init__(epilog=f"\b\nExample:{lines}", **settings)
        self.error_code = error_code
        self.general_flags = [_general_flag(*row) for row in _GENERAL_FLAGS] if connects else []
        self.params += self.general_flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, normalize_flags(self, ctx, args))
        except click.UsageError as error:
            error.ctx = error.ctx or ctx
            raise

    def invoke(self, ctx: click.Context) -> None:
        try:
            if self.general_flags:
                ctx.params["api"] = connect(ctx)
            code = super().invoke(ctx)
        except CliError as error:
            error.exit_code = self.error_code  # type: ignore[misc]
            raise
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            # The reader closed the pipe. Keep the interpreter's final flush from failing too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = _BROKEN_PIPE
        except Exception as error:
            # A daemon's traceback belongs in its log.
            if not self.general_flags or os.environ.get("TRIMTAB_DEBUG"):
                raise
            raise click.UsageError(
                f"Unexpected {type(error).__name__}: {error}. Set TRIMTAB_DEBUG=1 for details.", ctx
            ) from error
        ctx.exit(code or 0)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = [param for param in self.get_params(ctx) if param not in self.general_flags]
        for title, params in (("Flags", own), ("General flags", self.general_flags)):
            options = (param for param in params if isinstance(param, click.Option))
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)
        if self.general_flags:
            with formatter.indentation():
                formatter.write_text("If TRIMTAB_X is not set, NOMAD_X is used.")


def command(
    *examples: str, error_code: int = 1, connects: bool = True, flags_first: bool = False
) -> Callable[[Callable[..., int | None]], Command]:
    """Declare a command, with the examples that its help shows.

    `error_code` is its exit code for any error. With `flags_first`, all that follows the first
    argument is left as it is.
    """
    return click.command(
        cls=Command,
        examples=examples,
        error_code=error_code,
        connects=connects,
        context_settings={"allow_interspersed_args": not flags_first},
        options_metavar="[FLAGS]",
    )


def connect(ctx: click.Context) -> ApiClient:
    """Return a client for the server that the general flags name."""
    given = dict(ctx.meta[_GENERAL])
    no_color, force_color = given.pop("no_color"), given.pop("force_color")
    if no_color or force_color or os.environ.get("NO_COLOR"):
        ctx.color = force_color and not no_color
    return ApiClient(ConnectionOptions(**{name: value for name, value in given.items() if value}))


def _general_flag(name: str, variable: str, metavar: str | None, help: str) -> click.Option:
    def remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
        ctx.meta.setdefault(_GENERAL, {})[param.name] = value

    settings: dict[str, Any] = {
        "envvar": [f"TRIMTAB_{variable}", f"NOMAD_{variable}"],
        "expose_value": False,
        "callback": remember,
        "help": f"{help} [TRIMTAB_{variable}]",
    }
    if metavar is None:
        return Switch([name], is_flag=True, type=click.BOOL, default=False, **settings)
    return click.Option([name], metavar=metavar, **settings)
