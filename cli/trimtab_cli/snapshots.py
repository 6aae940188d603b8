"""`trimtab operator snapshot`."""

from contextlib import suppress
from pathlib import Path

import click

from trimtab_cli.acl.tokens import find_disabled
from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import switch
from trimtab_cli.output import pairs, print_json, say, section
from trimtab_cli.units import size, timestamp
from trimtab_server.store import StoreError
from trimtab_server.store.snapshot import MAX_BYTES, Meta, unpack
from trimtab_shared.directories import write_private
from trimtab_shared.model.base import SECOND

_ROUTE = "/operator/snapshot"
_RESTORE_SECONDS = 600
_FILE = click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))


@command("trimtab operator snapshot save backup.snap")
@switch("-stale", help="Accepted for compatibility with Nomad; it has no effect.")
@_FILE
def save(api: ApiClient, stale: bool, file: Path) -> None:
    """Save the cluster's state to a file, while it runs.

    The file holds jobs in the clear and variables encrypted. It does not hold the encryption key.
    """
    packed = b"".join(api.stream(_ROUTE))
    meta = _verify(packed, "What the server sent")
    try:
        write_private(file, packed)
    except OSError as error:
        raise CliError(f"Cannot write {file}: {error.strerror}.") from None
    say(f"Saved index {meta.index} to {file} ({size(len(packed))})")


@command("trimtab operator snapshot restore backup.snap")
@_FILE
def restore(api: ApiClient, file: Path) -> None:
    """Replace the cluster's state with a snapshot's.

    Tasks that the snapshot does not know keep running: see `trimtab node orphans`. Tokens that
    the server does not know are disabled: see `trimtab acl token enable`.
    """
    packed = _read(file)
    meta = _verify(packed, str(file))
    with api.open("PUT", _ROUTE, packed, _RESTORE_SECONDS):
        say(f"Restored the snapshot of {timestamp(meta.create_time / SECOND)}")
    with suppress(CliError):  # ACLs may be off, and the restore has succeeded either way
        _list_disabled(api)


def _list_disabled(api: ApiClient) -> None:
    tokens, anonymous = find_disabled(api)
    rows = [(token["AccessorID"], token["Name"], token["Type"]) for token in tokens]
    if anonymous:
        rows.append(("", "anonymous", "policy"))
    if rows:
        section("Disabled", ("Accessor ID", "Name", "Type"), rows)
        say("\nThese may have been revoked after the snapshot was saved. Delete those that were,")
        say("and then run 'trimtab acl token enable -all'.")


@command("trimtab operator snapshot inspect backup.snap", connects=False)
@switch("-json", "as_json", help="Print JSON.")
@_FILE
def inspect(as_json: bool, file: Path) -> None:
    """Check a snapshot, and show what it holds. This needs no server."""
    packed = _read(file)
    meta = _verify(packed, str(file))
    facts = {
        "Cluster": meta.cluster,
        "Index": meta.index,
        "Created": timestamp(meta.create_time / SECOND),
        "Release": meta.release,
        "Format": meta.format,
    }
    if as_json:
        print_json(facts | {"Size": len(packed), "Records": meta.records})
    else:
        pairs([*facts.items(), ("Size", size(len(packed)))])
        section("Records", ("Kind", "Count"), sorted(meta.records.items()))


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as source:
            packed = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise CliError(f"Cannot read {file}: {error.strerror}.") from None
    if len(packed) > MAX_BYTES:
        raise CliError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for a snapshot.")
    return packed


def _verify(packed: bytes, source: str) -> Meta:
    try:
        return unpack(packed, source).meta
    except StoreError as error:
        raise CliError(str(error)) from None
