"""The last release, taken from this repository's history."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require_program

COMMIT = "a458d42"
_ROOT = Path(__file__).parents[2]
_PARTS = ("shared", "server", "agent", "cli")


def release_source(directory):
    """Unpack the release's files into an existing directory, and return it."""
    command = (require_program("git"), "-C", _ROOT, "archive", COMMIT)
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {COMMIT}: {archive.stderr.decode()}")
    subprocess.run(("tar", "-x", "-C", directory), input=archive.stdout, check=True)
    return directory


def release_program(source):
    """The command that runs the release's `trimtab`, with this environment's libraries."""
    path = ":".join(str(source / part) for part in _PARTS)
    return ("env", f"PYTHONPATH={path}", sys.executable, "-m", "trimtab_cli")
