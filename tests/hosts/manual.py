"""The commands that the manual tells an operator to type."""

import re

from tests.hosts.builds import ROOT


def steps(page, heading):
    """The shell blocks under one heading of a page in docs/."""
    text = (ROOT / "docs" / page).read_text()
    section = re.search(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text)
    assert section, f"{page} has no heading {heading!r}"
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```$", section[1])
    assert blocks, f"{page} has no commands under {heading!r}"
    return "".join(blocks)
