"""`make test` runs each target on its seeds, and `make soak` fuzzes it."""

import subprocess
import sys

import pytest

from tests.fuzz.targets import ROOT, TARGETS
from tests.support.soak import trials


def run_seeds(name, directory):
    target = TARGETS[name]
    seeds = target.seeds()
    assert seeds
    for seed in seeds:
        target.run(seed)


def fuzz(name, directory):
    command = (sys.executable, "-m", "tests.fuzz", name, directory)
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    assert done.stdout.endswith(" 0 findings\n")


@pytest.mark.soak
@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_accepted_or_refused_cleanly(name, tmp_path):
    trials(run_seeds, fuzz)(name, tmp_path)
