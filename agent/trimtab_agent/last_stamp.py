"""The latest stamp that a server has sent, kept over restarts of the agent.

Records hold stamps too, but garbage collection deletes them. With no stamp, a server could not tell
that its store is an older copy, and would run finished work again.
"""

import logging
from pathlib import Path

import msgspec

from trimtab_shared.link.messages import Stamp

log = logging.getLogger(__name__)


def load(path: Path) -> Stamp | None:
    """Returns the stored stamp, or None if none can be read."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Stamp)
    except (OSError, msgspec.DecodeError):
        return None


def save(path: Path, stamp: Stamp | None) -> None:
    """The file is not synced, since this runs for every assignment."""
    temporary = path.with_suffix(".new")
    try:
        temporary.write_bytes(msgspec.json.encode(stamp))
        temporary.replace(path)
    except OSError as error:
        log.debug("cannot write %s: %s", path, error)
