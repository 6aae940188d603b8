"""The manual and the man page, as the Debian package holds them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

from tests.support.programs import require_program
from trimtab_cli.main import COMMANDS

ROOT = Path(__file__).parents[2]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_of_the_packaged_manual_leads_to_a_packaged_file_and_heading(tmp_path):
    runpy.run_path(str(ROOT / "packaging/build.py"))["copy_files"](tmp_path)
    links = [
        (page, path, anchor)
        for page in tmp_path.rglob("*.md")
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert {"images/cluster.png", "examples", "examples/cloud-init.yaml", "CHANGELOG.md"} <= {
        path for _, path, _ in links
    }
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not (target := page.parent / (path or page.name)).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_man_page_renders_without_warnings_and_has_every_command():
    command = [require_program("groff"), "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"]
    page = subprocess.check_output([sys.executable, ROOT / "scripts/man_page.py"], text=True)
    done = subprocess.run(command, input=page, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert [name for name in COMMANDS if f"trimtab {name}" not in done.stdout] == []
    assert "trimtab alloc logs -f -tail -job web" in done.stdout
    assert re.search(r"-token SECRET\s+The secret of an ACL token", done.stdout)
