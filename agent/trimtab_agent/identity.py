"""Who this node is: an ID, and the secret that proves it to the server."""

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


def load_identity(copies: Sequence[Path]) -> Identity:
    """Read the first sound copy, or make a new identity, and mend the others. Raises `OSError`.

    There are several because a node that forgets its ID can no longer find its own containers.
    """
    found = {path: _read(path) for path in copies}
    new = Identity(str(uuid.uuid4()), secrets.token_hex(32))
    identity = next(filter(None, found.values()), new)
    for path, copy in found.items():
        try:
            if copy != identity:
                write_private(path, msgspec.json.encode(identity))
        except OSError as error:
            if identity is new:
                raise
            log.warning("cannot mend %s: %s", path, error.strerror)
    return identity


def _read(path: Path) -> Identity | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Identity)
    except FileNotFoundError:
        return None
    except ValueError:
        log.warning("%s is damaged", path)
        return None
