"""What CI tests and what the Debian package carries are the versions in constraints.txt."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = map(Requirement, (ROOT / "constraints.txt").read_text().splitlines())
    pins = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pinned}
    for listed in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, listed):
            assert pins.get(canonicalize_name(wanted.name)), f"{wanted.name}: run `make pins`"
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier
