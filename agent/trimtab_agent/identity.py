"""The node's identity: its ID, and the secret with which it authenticates to the server."""

import logging
import secrets
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from trimtab_shared.directories import write_private

log = logging.getLogger(__name__)


class Identity(msgspec.Struct, frozen=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f-]{36}\Z")]
    secret: Annotated[str, msgspec.Meta(min_length=1)]


def load_identity(paths: Sequence[Path]) -> Identity:
    """Read the identity from the first valid file, or create one, and repair the other files.

    It is kept in several files because a node that loses its ID can no longer find its own
    containers. Raises `OSError` if a new identity cannot be written.
    """
    found = {path: _read(path) for path in paths}
    new = Identity(str(uuid.uuid4()), secrets.token_hex(32))
    identity = next(filter(None, found.values()), new)
    for path, stored in found.items():
        try:
            if stored != identity:
                write_private(path, msgspec.json.encode(identity))
        except OSError as error:
            if identity is new:
                raise
            log.warning("cannot repair %s: %s", path, error.strerror)
    return identity


def _read(path: Path) -> Identity | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Identity)
    except FileNotFoundError:
        return None
    except ValueError:
        log.warning("%s is damaged", path)
        return None
