"""A tree of commands that imports only the one that runs."""

from collections.abc import Mapping
from importlib import import_module

import click

from trimtab_cli.flags import normalize_flags


class LazyGroup(click.Group):
    """The commands under `path`.

    `commands` maps a full command name ("job run") to "module:attribute", and `groups` maps a
    group's full name to its summary and an example.
    """

    def __init__(
        self,
        commands: Mapping[str, str],
        groups: Mapping[str, tuple[str, str]],
        path: tuple[str, ...] = (),
    ) -> None:
        summary, example = groups[" ".join(path)]
        super().__init__(
            path[-1] if path else "trimtab",
            help=summary,
            epilog=f"\b\nExample:\n  {example}",
            context_settings={
                "help_option_names": ["-h", "-help", "--help"],
                "max_content_width": 100,
            },
        )
        self._targets = commands
        self._groups = groups
        self._path = path

    def list_commands(self, ctx: click.Context) -> list[str]:
        depth = len(self._path)
        names = (tuple(name.split()) for name in self._targets)
        return list(dict.fromkeys(name[depth] for name in names if name[:depth] == self._path))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        path = (*self._path, cmd_name)
        target = self._targets.get(" ".join(path))
        if target is None:
            return LazyGroup(self._targets, self._groups, path)
        module, _, attribute = target.partition(":")
        command: click.Command = getattr(import_module(f"trimtab_cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        first_names = {target: name for name, target in reversed(list(self._targets.items()))}
        commands, short_forms = [], []
        for name in self.list_commands(ctx):
            full_name = " ".join((*self._path, name))
            first_name = first_names.get(self._targets.get(full_name, ""), full_name)
            if first_name != full_name:
                short_forms.append((name, first_name))
            elif command := self.get_command(ctx, name):
                commands.append((name, command.get_short_help_str(limit=200)))
        for title, rows in (("Commands", commands), ("Short forms", short_forms)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not self._path and args[0] in ("-v", "-version", "--version"):
            args = ["version", *args[1:]]
        return super().parse_args(ctx, normalize_flags(self, ctx, args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], names, n=1)
            hint = f" Did you mean '{near[0]}'?" if near else ""
            ctx.fail(f"'{ctx.command_path}' has no command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)
