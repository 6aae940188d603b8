"""Programs that some tests need."""

import shutil

import pytest


def require_program(name):
    """The path of a program on PATH. Where it is absent the test skips."""
    return shutil.which(name) or pytest.skip(f"needs the program {name} on PATH")
