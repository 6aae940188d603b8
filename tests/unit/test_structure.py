"""Rules that hold for the whole source tree: its imports, its names and its driver seam."""

import ast
import graphlib
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

from trimtab_shared.model.drivers import DRIVERS

ROOT = Path(__file__).parents[2]
PACKAGES = ("trimtab_shared", "trimtab_server", "trimtab_agent", "trimtab_cli")


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=False, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail("import cycle: " + " -> ".join(reversed(error.args[1])))


def test_only_the_agents_assembly_imports_a_driver_from_outside_the_drivers():
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    folders = ("trimtab_agent.drivers", "trimtab_shared.model.drivers")
    docker = [name for name in graph.modules if "docker" in name.split(".")]
    importers = {one for name in docker for one in graph.find_modules_that_directly_import(name)}
    assert {one for one in importers if not one.startswith(folders)} == {"trimtab_agent.agent"}


def test_code_outside_the_drivers_asks_a_description_and_never_compares_a_drivers_name():
    sources = [path for path in ROOT.glob("*/trimtab_*/**/*.py") if "drivers" not in path.parts]
    comparisons = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in sources
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(one, ast.Constant) and one.value in DRIVERS for one in ast.walk(node))
    ]
    assert sources
    assert comparisons == []


def test_no_private_name_of_a_library_is_used():
    """A private attribute may be used only if the project itself defines one of that name."""
    trees = [ast.parse(path.read_bytes()) for path in ROOT.glob("*/trimtab_*/**/*.py")]
    ours = {"_asdict", "_fields", "_make", "_replace", "_exit"}  # public in spite of their names
    used = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                ours.add(name)
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                ours.add(name)
            case ast.Attribute(_, name) | ast.alias(name) if re.match("_[^_]", name):
                used.add(name)
    assert used - ours == set()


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
    sources = ROOT.glob("*/trimtab_*/**/*.py")
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []
