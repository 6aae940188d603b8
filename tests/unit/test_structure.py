"""Rules that hold for the whole source tree: no import cycles, and one meaning for a class name."""

import ast
import graphlib
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

PACKAGES = ("trimtab_shared", "trimtab_server", "trimtab_agent", "trimtab_cli")


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=False, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail("import cycle: " + " -> ".join(reversed(error.args[1])))


def test_no_public_class_name_is_defined_twice():
    """Only top-level classes count: a nested class is qualified by what encloses it."""
    files = defaultdict(list)
    for package in PACKAGES:
        root = Path(importlib.util.find_spec(package).origin).parent
        for path in sorted(root.rglob("*.py")):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    files[node.name].append(str(path.relative_to(root.parent)))
    assert "Job" in files
    repeated = [f"{name}: {', '.join(paths)}" for name, paths in files.items() if len(paths) > 1]
    assert not repeated, "\n".join(repeated)


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python, 3.11.2, matches too much with `(...)*+`. An atomic group is right."""
    sources = Path(__file__).parents[2].glob("*/trimtab_*/**/*.py")
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []
