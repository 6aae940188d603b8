"""Reading a file that a user names, which may be of any size or have no end."""

import errno
from pathlib import Path
from typing import IO

MAX_FILE_BYTES = 8 << 20  # no request to the API is larger


def read_limited(source: Path | IO[bytes]) -> bytes:
    """Read all of a file or a stream. Raises OSError, also if it is over the size limit."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return read_limited(file)
    content = source.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        cause = f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise OSError(errno.EFBIG, cause, getattr(source, "name", None))
    return content
