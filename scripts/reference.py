"""Writes docs/commands.md and docs/routes.md from the tables of commands and routes."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import click

from trimtab_cli.main import cli
from trimtab_server.api.access import Need
from trimtab_server.api.app import ROUTES
from trimtab_server.api.routes import Route

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Written by scripts/reference.py. Change the code, and run that. -->\n"

COMMANDS_OPENING = """# Commands

`trimtab COMMAND -help` prints the same. A flag is written `-flag` or `--flag`, with its value after
a space or `=`; a switch is turned off with `-switch=false`. An ID may be shortened to a prefix.

Every command that talks to a server also takes these flags. If a `TRIMTAB_` variable is not set,
the `NOMAD_` variable of the same name is used.
"""
ROUTES_OPENING = """# Routes

A route that Nomad 1.11 has takes and gives the same JSON, but for what [nomad.md](nomad.md) lists.
That page also covers blocking, paging, filters and events. `POST` works wherever `PUT` does.

With ACLs on, a route needs what its last column says; of several capabilities, any one is enough.
See [security.md](security.md).
"""
CALLERS = {"open": "nothing", "token": "any token", "management": "a management token"}


def commands_page() -> str:
    contexts = list(all_commands(click.Context(cli, info_name="trimtab", **cli.context_settings)))
    general = next(ctx for ctx in contexts if ctx.command_path == "trimtab why")
    lines = [MARK, COMMANDS_OPENING, *_flags(general, general=True)]
    short_forms = []
    names: dict[click.Command, str] = {}
    for ctx in contexts:
        if (name := names.setdefault(ctx.command, ctx.command_path)) != ctx.command_path:
            short_forms.append(f"| `{ctx.command_path}` | `{name}` |")
        else:
            lines += _command(ctx)
    return "\n".join([*lines, "## Short forms\n", "| Short | For |", "|---|---|", *short_forms, ""])


def all_commands(ctx: click.Context) -> Iterator[click.Context]:
    """Those that do something themselves, in the order of the help."""
    command = ctx.command
    if command.callback and getattr(command, "invoke_without_command", True):
        yield ctx
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            if child := command.get_command(ctx, name):
                yield from all_commands(click.Context(child, ctx, name))


def _command(ctx: click.Context) -> Iterator[str]:
    command = ctx.command
    examples = [line.strip() for line in (command.epilog or "").splitlines()[2:]]
    yield f"## {ctx.command_path.removeprefix('trimtab ')}\n"
    yield f"`{' '.join([ctx.command_path, *command.collect_usage_pieces(ctx)])}`\n"
    yield _literal(inspect.cleandoc(command.help or "").replace("\b\n", "")) + "\n"
    yield from _flags(ctx, general=False)
    yield "\n".join(["```sh", *examples, "```\n"])


def _flags(ctx: click.Context, *, general: bool) -> list[str]:
    shared = getattr(ctx.command, "general_flags", ())
    options = (p for p in ctx.command.params if isinstance(p, click.Option))
    records = [option.get_help_record(ctx) for option in options if (option in shared) == general]
    rows = [_row(f"`{flag}`", _literal(text)) for flag, text in filter(None, records)]
    return ["| Flag | Meaning |", "|---|---|", *rows, ""] if rows else []


def routes_page() -> str:
    modules: dict[str, list[Route]] = defaultdict(list)
    for route in ROUTES:
        modules[route.handler.__module__].append(route)
    lines = [MARK, ROUTES_OPENING]
    for module, routes in sorted(modules.items()):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        about = (import_module(module).__doc__ or "").partition("\n")[0]
        title = re.sub(r"^(Acl|Ui)\b", lambda short: short[0].upper(), title)
        lines += [f"## {title}\n", *[f"{about}\n"] * (about != f"{title}.")]
        lines += ["| Method | Path | Needs |", "|---|---|---|"]
        for route in sorted(routes, key=lambda route: (route.path, route.methods)):
            path = re.sub(r"\{(\w+)[^}]*\}", r":\1", route.path)
            lines.append(_row(route.methods[0], f"`{path}`", _need(route.need)))
        lines.append("")
    return "\n".join(lines)


def _need(need: Need) -> str:
    capabilities = ", ".join(f"`{name}`" for name in need.capabilities) or "any capability"
    return CALLERS.get(need.scope) or f"{need.scope}: {capabilities}"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _literal(text: str) -> str:
    """Help is plain text, which Markdown must not take for markup."""
    return re.sub(r"[\\*<]", r"\\\g<0>", text)


PAGES = {"commands.md": commands_page, "routes.md": routes_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page())
