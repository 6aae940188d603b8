"""docs/configuration.md against the config records."""

import re
from pathlib import Path
from typing import get_args

from trimtab_shared.config import Config
from trimtab_shared.config.decode import fields_of, is_block

MANUAL = Path(__file__).parents[3] / "docs" / "configuration.md"


def accepted_keys(record=Config, prefix=""):
    for name, hint in fields_of(record).items():
        if is_block(hint):
            yield from accepted_keys(hint, f"{prefix}{name}.")
        elif labelled := [each for each in get_args(hint) if is_block(each)]:
            yield from accepted_keys(labelled[0], f"{prefix}{name}.NAME.")
        else:
            yield prefix + name


def listed_keys():
    """A table's keys are those of the block that its heading names."""
    _, reference = MANUAL.read_text().split("\n## Top level\n")
    prefix = ""
    for line in reference.splitlines():
        if heading := re.fullmatch("#+ `(.*)`", line):
            prefix = f"{heading[1]}."
        elif line.startswith("| `"):
            yield from (prefix + key for key in re.findall("`(.*?)`", line.split("|")[1]))


def test_the_manual_lists_every_key_once_and_no_other():
    assert sorted(listed_keys()) == sorted(accepted_keys())
