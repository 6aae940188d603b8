"""Flags as Go programs spell them: `-flag`, `--flag`, `-flag=value` and `-switch=false`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class Flag(click.Option):
    """A flag whose help omits click's notes on its default, range and variable."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        return {}


class Switch(Flag):
    """A boolean flag. Alone it means true, and it takes a value only after an equals sign."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        # `normalize_flags` has given every switch a value by now.
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="store", nargs=1)


def switch(*names: str, help: str, default: bool | None = False) -> Callable[[F], F]:
    return click.option(
        *names, cls=Switch, is_flag=True, type=click.BOOL, default=default, help=help
    )


def flag(*names: str, help: str, metavar: str, **settings: Any) -> Callable[[F], F]:
    """A flag that takes a value."""
    return click.option(*names, cls=Flag, help=help, metavar=metavar, **settings)


class Duration(click.ParamType):  # type: ignore[type-arg]
    """A duration such as `90s` or `1h30m`, converted to nanoseconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from trimtab_shared.durations import parse_duration

        try:
            nanoseconds = parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if nanoseconds < 0:
            self.fail(f"{value} is negative", param, ctx)
        return nanoseconds


class Pair(click.ParamType):  # type: ignore[type-arg]
    """`KEY=VALUE`, split at the first equals sign."""

    name = "pair"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        key, equals, text = value.partition("=")
        if not key or not equals:
            self.fail(f"{value!r} is not of the form KEY=VALUE", param, ctx)
        return key, text


def normalize_flags(command: click.Command, ctx: click.Context, args: list[str]) -> list[str]:
    """Rewrite `args` into the one spelling that `command` declares, and refuse unknown flags."""
    options = {
        name: option
        for option in command.get_params(ctx)
        if isinstance(option, click.Option)
        for name in option.opts
    }
    normalized: list[str] = []
    rest = iter(args)
    for arg in rest:
        is_flag = arg.startswith("-") and arg != "-"
        if arg == "--" or not (is_flag or ctx.allow_interspersed_args):
            return [*normalized, arg, *rest]
        if not is_flag:
            normalized.append(arg)
            continue
        written, equals, value = arg.partition("=")
        name = written.removeprefix("-") if written.startswith("--") else written
        option = options.get(name)
        if option is None:
            if not ctx.resilient_parsing:
                raise _unknown_flag(ctx, written, list(options))
        elif equals:
            normalized += [name, value] if _takes_value(option) else [arg]
        elif isinstance(option, Switch):
            normalized += [name, "true"]
        elif _takes_value(option):
            given = next(rest, None)
            if given is None and not ctx.resilient_parsing:
                ctx.fail(f"The flag {written} needs a value.")
            normalized += [name, given or ""]
        else:
            normalized.append(name)
    return normalized


def _takes_value(option: click.Option) -> bool:
    return isinstance(option, Switch) or not option.is_flag


def _unknown_flag(ctx: click.Context, written: str, known: list[str]) -> click.UsageError:
    from difflib import get_close_matches

    near = get_close_matches(written, known, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    if isinstance(ctx.command, click.Group) and not near:
        hint = " Flags go after the command's full name."
    return click.UsageError(f"'{ctx.command_path}' has no flag {written}.{hint}", ctx)
