"""One script of requests goes to Nomad and to trimtab. The manual must list what differs."""

import fnmatch
import json
import re
from pathlib import Path

import pytest

from tests.support.api_tour import Tour
from tests.support.nomad_peer import run_isolated

MANUAL = Path(__file__).parents[2] / "docs" / "nomad.md"
# Their keys are data about a host or an event, not fields.
FREE_FORM = ("Attributes", "Meta", "Static", "Drivers", "Details")
NEVER = "0001-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def steps(module_cluster, tmp_path_factory):
    """Each step's name, and Nomad's and trimtab's status and JSON."""
    theirs = json.loads(run_isolated("tests.support.api_tour", tmp_path_factory.mktemp("nomad")))
    module_cluster.add_server(client=True)
    ours = Tour(module_cluster.api).run()
    return [(step, *theirs[step], *ours[step]) for step in theirs]


def table(heading):
    section = MANUAL.read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[2:]]


def differences(theirs, ours, path=()):
    """The paths at which we lack what Nomad has, or have another type."""
    if theirs is None or (ours is None and (not theirs or theirs == NEVER)):
        return
    if kind(theirs) != kind(ours):
        yield path
    elif isinstance(theirs, list) and theirs:
        yield from differences(theirs[0], ours[0], path) if ours else [path]
    elif isinstance(theirs, dict) and not set(path[-1:]) & set(FREE_FORM):
        for key, value in theirs.items():
            below = (*path, key)
            yield from differences(value, ours[key], below) if key in ours else [below]


def kind(value):
    return float if type(value) is int else type(value)


def test_status_codes_differ_as_the_manual_says(steps):
    seen = {
        (step.partition(" (")[0], theirs, ours)
        for step, theirs, _, ours, _ in steps
        if theirs != ours
    }
    listed = table("Status codes")
    assert seen == {(path.strip("`"), int(theirs), int(ours)) for path, _, theirs, ours in listed}


def test_fields_differ_as_the_manual_says(steps):
    """The manual names a field by the end of its path."""
    listed = re.findall("`(.+?)`", " ".join(fields for _, fields in table("Fields left out")))
    seen = {
        "." + ".".join(path): step
        for step, their_status, theirs, our_status, ours in steps
        if their_status == our_status
        for path in differences(theirs, ours)
    }
    explained = {field: fnmatch.filter(seen, f"*.{field}") for field in listed}
    assert [(path, seen[path]) for path in seen.keys() - set().union(*explained.values())] == []
    assert [field for field, paths in explained.items() if not paths] == []
