"""The `checksum` option, and the files of checksums that it may point to."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from trimtab_agent.artifacts.errors import ArtifactError

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}  # by the number of digits
_BSD_LINE = re.compile(r"\w+ ?\((?P<name>.*)\) ?= (?P<digits>[0-9a-fA-F]+)")
_GNU_LINE = re.compile(r"(?P<digits>[0-9a-fA-F]+)(?:\s+\*?(?P<name>.*))?")


class Checksum(NamedTuple):
    algorithm: str
    digits: str


def parse_checksum(written: str) -> Checksum:
    """Parse `ALGORITHM:HEX`, or the hexadecimal digits alone. Raises `ArtifactError`."""
    named, _, digits = written.strip().lower().rpartition(":")
    algorithm = _ALGORITHMS.get(len(digits))
    if algorithm is None or named not in ("", algorithm) or not re.fullmatch("[0-9a-f]+", digits):
        raise ArtifactError(
            "the checksum must be md5:, sha1:, sha256: or sha512: with the right number of "
            "hexadecimal digits, or file: with a URL"
        )
    return Checksum(algorithm, digits)


def find_checksum(listing: str, file_name: str) -> Checksum:
    """Find a file's checksum in the output of a tool such as sha256sum, in GNU or BSD format."""
    for line in map(str.strip, listing.splitlines()):
        found = _BSD_LINE.fullmatch(line) or _GNU_LINE.fullmatch(line)
        if found and PurePosixPath(found["name"] or file_name).name == file_name:
            return parse_checksum(found["digits"])
    raise ArtifactError(f"the checksum file has no line for {file_name}", retryable=True)
