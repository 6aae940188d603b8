"""`trimtab operator root keyring`."""

import time

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.flags import Duration, flag, switch
from trimtab_cli.lookup import NoMatch
from trimtab_cli.output import say, table
from trimtab_cli.view import View, verbose_flag, with_view_flags

_KEYRING = "/operator/keyring"


@command("trimtab operator root keyring list")
@with_view_flags
def list_keys(api: ApiClient, view: View) -> None:
    """List the keys that encrypt variables and sign workload identities."""
    keys = api.get(f"{_KEYRING}/keys")
    if not view.dump(keys):
        _show(keys, view)


@command("trimtab operator root keyring rotate -now -full")
@switch("-now", help="Use the new key at once.")
@flag(
    "-prepublish",
    metavar="DURATION",
    type=Duration(),
    help="Publish the new key now, and use it after this long.",
)
@switch("-full", help="Also encrypt every variable again, with the new key. Needs -now.")
@verbose_flag
def rotate(api: ApiClient, now: bool, prepublish: int | None, full: bool, verbose: bool) -> None:
    """Make a new root key."""
    if now == bool(prepublish):
        raise click.UsageError("Give either -now or -prepublish.")
    if full and not now:
        raise click.UsageError("-full needs -now.")
    publish_time = time.time_ns() + prepublish if prepublish else 0
    answer = api.put(f"{_KEYRING}/rotate", full=str(full).lower(), publish_time=publish_time)
    _show([answer["Key"]], View(verbose))


@command("trimtab operator root keyring remove 3f1c9a2e")
@click.argument("typed", metavar="KEY")
@switch("-force", help="Remove it even if it may have signed running tasks' tokens.")
def remove(api: ApiClient, typed: str, force: bool) -> None:
    """Remove a root key that is no longer active."""
    ids = [key["KeyID"] for key in api.get(f"{_KEYRING}/keys") if key["KeyID"].startswith(typed)]
    if len(ids) != 1 or not typed:
        raise NoMatch(f"{len(ids)} root keys have an ID that starts with {typed!r}.")
    api.delete(f"{_KEYRING}/key/{segment(ids[0])}", force=str(force).lower())
    say(f"Root key {ids[0]} removed")


def _show(keys: list[Json], view: View) -> None:
    rows = [
        (view.id(k["KeyID"]), k["State"], view.time(k["CreateTime"]), view.time(k["PublishTime"]))
        for k in keys
    ]
    table(("Key", "State", "Created", "Active From"), rows, empty="No root keys")
