"""How a command that reads shows its result: for people, as JSON or through a Go template."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from trimtab_cli import units
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.output import print_json, print_text, say

Function = Callable[..., int | None]

verbose_flag = switch("-verbose", help="Show whole IDs, exact times and more detail.")


class View(NamedTuple):
    verbose: bool = False
    as_json: bool = False
    template: str | None = None

    @property
    def is_human_readable(self) -> bool:
        return not self.as_json and self.template is None

    def dump(self, data: object) -> bool:
        """Print `data` if -json or -t was given, and return whether it was printed."""
        if self.template is not None:
            print_text(_render(self.template, data) + "\n")
        elif self.as_json:
            print_json(data)
        return not self.is_human_readable

    def id(self, uuid: str | None) -> str:
        return (uuid or "") if self.verbose else (uuid or "")[:8]

    def time(self, moment: int | str | None) -> str:
        seconds = units.epoch_seconds(moment)
        if seconds is None:
            return ""
        return units.timestamp(seconds) if self.verbose else units.relative(seconds, time.time())


def with_view_flags(function: Function) -> Function:
    """Add -json, -t and -verbose, and hand them to the command as `view`."""

    @switch("-json", "as_json", help="Print JSON.")
    @flag("-t", "template", metavar="TEMPLATE", help="Print the JSON through a Go template.")
    @verbose_flag
    @functools.wraps(function)
    def with_view(verbose: bool, as_json: bool, template: str | None, **rest: Any) -> int | None:
        if as_json and template is not None:
            raise click.UsageError("Give -json or -t, not both.")
        return function(view=View(verbose, as_json, template), **rest)

    return with_view


class Pagination(NamedTuple):
    """Which part of a long list to read."""

    filter: str | None
    per_page: int | None
    next_token: str | None

    def read(self, api: ApiClient, path: str, **query: object) -> list[Json]:
        reply = api.request("GET", path, None, **self._asdict(), **query)
        if reply.next_token:
            say(f"There is more: add -page-token={reply.next_token}", err=True)
        return reply.body or []


def with_page_flags(function: Function) -> Function:
    """Add -filter, -per-page and -page-token, and hand them to the command as `page`."""

    @flag("-filter", metavar="EXPRESSION", help="List only what matches this expression.")
    @flag("-per-page", metavar="N", type=click.IntRange(min=0), help="List at most this many.")
    @flag("-page-token", metavar="TOKEN", help="Continue from where an earlier page ended.")
    @functools.wraps(function)
    def with_page(
        filter: str | None, per_page: int | None, page_token: str | None, **rest: Any
    ) -> int | None:
        return function(page=Pagination(filter, per_page, page_token), **rest)

    return with_page


def _render(template: str, data: object) -> str:
    from trimtab_shared.gotemplate.evaluator import TemplateExecutionError, execute
    from trimtab_shared.gotemplate.parser import parse
    from trimtab_shared.gotemplate.syntax import TemplateSyntaxError

    try:
        return execute(parse(template), {}, dot=data).decode(errors="replace")
    except (TemplateSyntaxError, TemplateExecutionError) as error:
        raise CliError(f"The template fails at line {error.line}: {error}") from None
