"""`trimtab var`."""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError, RequestRefused
from trimtab_cli.flags import Pair, flag, switch
from trimtab_cli.inputs import read_text
from trimtab_cli.lookup import one_of
from trimtab_cli.output import heading, pairs, print_text, say, table
from trimtab_cli.spec_files import read_document
from trimtab_cli.view import Function, Pagination, View, verbose_flag, with_page_flags

_FIELDS = {"Path": str, "Namespace": str, "Items": dict, "ModifyIndex": int}

_check_index_flag = flag(
    "-check-index", metavar="INDEX", type=click.IntRange(0), help="Only at this modify index."
)


def _formatted(on_terminal: str, *others: str) -> Callable[[Function], Function]:
    """Add the output format flags, and hand them to the command as `view` and `out`."""
    formats = sorted({"go-template", "json", on_terminal, *others})
    about = f"One of {', '.join(formats)}. By default {on_terminal}, and json in a pipe."

    def decorate(function: Function) -> Function:
        @flag("-out", metavar="FORMAT", type=click.Choice(formats), help=about)
        @switch("-json", "as_json", help="The same as -out=json.")
        @flag("-template", "-t", metavar="TEMPLATE", help="Print through this Go template.")
        @verbose_flag
        @functools.wraps(function)
        def with_format(
            out: str | None, as_json: bool, template: str | None, verbose: bool, **rest: Any
        ) -> int | None:
            default = on_terminal if sys.stdout.isatty() else "json"
            out = out or ("json" if as_json else "go-template" if template else default)
            if (out == "go-template") != (template is not None):
                raise click.UsageError("-out=go-template and -template go together.")
            return function(view=View(verbose, out == "json", template), out=out, **rest)

        return with_format

    return decorate


@command(
    "trimtab var put nomad/jobs/shop user=shop password=@password.txt",
    "trimtab var put -force @shop.nv.hcl",
)
@click.argument("words", metavar="[PATH] [@FILE|-] [KEY=VALUE]...", nargs=-1, required=True)
@_check_index_flag
@switch("-force", help="Replace the variable, whatever it holds now.")
@flag(
    "-in",
    "_syntax",
    metavar="hcl|json",
    type=click.Choice(["hcl", "json"]),
    help="The file's format. Optional: it is detected.",
)
@_formatted("none", "hcl", "table")
def put(
    api: ApiClient,
    view: View,
    out: str,
    words: tuple[str, ...],
    check_index: int | None,
    force: bool,
    _syntax: str | None,
) -> None:
    """Create a variable, or with -force or -check-index replace it.

    Items come from a file (@FILE, or '-' for standard input) and from the arguments, which win.
    A VALUE of @FILE or '-' is read from there; write \\@ for a leading at sign.
    """
    if force and check_index is not None:
        raise click.UsageError("Give -force or -check-index, not both.")
    variable = _variable_from_arguments(words)
    expected = variable.pop("ModifyIndex", 0)
    expected = expected if check_index is None else check_index
    api = api.within(api.connection.namespace or variable.get("Namespace"))
    variable["Namespace"] = api.connection.namespace or "default"
    try:
        stored = api.put(_route(variable["Path"]), variable, cas=None if force else expected)
    except RequestRefused as error:
        raise _conflict(error, variable["Path"], "-force") from None
    if out == "none":
        say(f'Variable "{variable["Path"]}" written, at index {stored["ModifyIndex"]}', err=True)
    _show(view, out, stored)


def _variable_from_arguments(words: tuple[str, ...]) -> Json:
    def is_file(word: str) -> bool:
        return word == "-" or word.startswith("@")

    if sum(word == "-" or word.partition("=")[2] == "-" for word in words) > 1:
        raise click.UsageError("Standard input can be read only once.")
    rest = list(words)
    path = None if is_file(rest[0]) or "=" in rest[0] else rest.pop(0)
    variable = {}
    if rest and is_file(rest[0]):
        variable = read_document(rest.pop(0).removeprefix("@"), _FIELDS)
    variable["Path"] = (path or variable.get("Path", "")).strip("/")
    items = variable.setdefault("Items", {})
    for key, value in (Pair().convert(word, None, None) for word in rest):
        if is_file(value):
            items[key] = read_text(value.removeprefix("@"))
        else:
            items[key] = value[1:] if value.startswith("\\@") else value
    if not variable["Path"] or not items:
        raise click.UsageError("A variable needs a path and at least one KEY=VALUE.")
    return variable


@command("trimtab var get nomad/jobs/shop", "trimtab var get -item=password nomad/jobs/shop")
@click.argument("path")
@flag("-item", metavar="KEY", help="Print only this item's value, exactly.")
@_formatted("table", "hcl", "none")
def get(api: ApiClient, view: View, out: str, path: str, item: str | None) -> None:
    """Show a variable with its items."""
    variable = api.find(_route(path))
    if variable is None:
        raise CliError(f"There is no variable at {path!r}. See 'trimtab var list'.")
    if item is None:
        _show(view, out, variable)
    else:
        items = variable["Items"]
        print_text(items[one_of("item", item, sorted(items), f"Variable {path!r}")])


@command("trimtab var list nomad/jobs")
@click.argument("prefix", required=False)
@with_page_flags
@_formatted("table", "terse")
def list_variables(
    api: ApiClient, view: View, out: str, page: Pagination, prefix: str | None
) -> None:
    """List variables, without their items."""
    variables = page.read(api, "/vars", prefix=prefix)
    if out == "terse":
        for variable in variables:
            say(variable["Path"])
    elif not view.dump(variables):
        table(
            ("Namespace", "Path", "Modified"),
            (
                (each["Namespace"], each["Path"], view.time(each["ModifyTime"]))
                for each in variables
            ),
            empty="No variables",
        )


@command("trimtab var purge nomad/jobs/shop")
@click.argument("path")
@_check_index_flag
def purge(api: ApiClient, path: str, check_index: int | None) -> None:
    """Delete a variable permanently."""
    try:
        api.delete(_route(path), cas=check_index)
    except RequestRefused as error:
        raise _conflict(error, path, "no -check-index") from None
    say(f'Variable "{path}" purged')


def _route(path: str) -> str:
    return "/var/" + quote(path.strip("/"), errors="surrogateescape")


def _conflict(error: RequestRefused, path: str, remedy: str) -> CliError:
    """Explain a check-and-set conflict, without the response body: that holds the secrets."""
    if error.status != 409:
        return error
    try:
        index = json.loads(error.body)["ModifyIndex"]
    except (ValueError, KeyError, TypeError):
        return CliError(f"Variable {path!r} has changed, and was left as it is.")
    if not index:
        return CliError(f"There is no variable at {path!r}, so it is not at that index.")
    return CliError(
        f"Variable {path!r} exists, at index {index}, and was left as it is.\n"
        f"Give -check-index={index} or {remedy} to go ahead."
    )


def _show(view: View, out: str, variable: Json) -> None:
    if view.dump(variable) or out == "none":
        return
    items = sorted((variable.get("Items") or {}).items())
    if out == "hcl":
        lines = [
            f"namespace    = {_hcl_string(variable['Namespace'])}",
            f"path         = {_hcl_string(variable['Path'])}",
            f"modify_index = {variable['ModifyIndex']}",
            "",
            "items = {",
            *(f"  {_hcl_string(key)} = {_hcl_string(value)}" for key, value in items),
            "}\n",
        ]
        print_text("\n".join(lines))
        return
    pairs(
        [
            ("Namespace", variable["Namespace"]),
            ("Path", variable["Path"]),
            ("Created", view.time(variable["CreateTime"])),
            ("Modified", view.time(variable["ModifyTime"])),
            ("Check Index", variable["ModifyIndex"]),
        ]
    )
    heading("Items")
    pairs(items)


def _hcl_string(text: str) -> str:
    named = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    escaped = "".join(named.get(c, c if c >= " " else f"\\u{ord(c):04x}") for c in text)
    return '"' + escaped.replace("${", "$${").replace("%{", "%%{") + '"'
