"""What the agent writes under cgroup v2, on files laid out as a delegated cgroup has them."""

from pathlib import PurePosixPath

import pytest

from trimtab_agent.cgroups.hierarchy import UNIFIED, CgroupMount
from trimtab_agent.cgroups.tasks import TaskCgroups, TaskLimits


def delegated(root, controllers="cpuset cpu io memory pids"):
    parent = root / "tasks.service"
    (parent / "task").mkdir(parents=True)
    (parent / "task/memory.swap.max").write_text("max")
    files = {"type": "domain", "procs": "77", "controllers": controllers}
    for name, content in (files | {"subtree_control": controllers}).items():
        (parent / f"cgroup.{name}").write_text(content)
    return parent, TaskCgroups("tasks.service", {UNIFIED: CgroupMount(PurePosixPath("/"), root)})


@pytest.mark.parametrize(
    ("limit_mb", "most", "protected"),
    [(32, "33554432", "0"), (64, "67108864", "33554432"), (0, "max", "33554432")],
)
def test_a_task_gets_its_limits_below_a_parent_without_processes(
    tmp_path, limit_mb, most, protected
):
    parent, cgroups = delegated(tmp_path)
    cgroups.create("task", TaskLimits(500, 32, limit_mb))
    assert {path.name: path.read_text() for path in (parent / "task").iterdir()} == {
        "cpu.weight": "50",
        "memory.max": most,
        "memory.low": protected,
        "memory.swap.max": "0",
    }
    assert (parent / "main/cgroup.procs").read_text() == "77"
    assert list(tmp_path.iterdir()) == [parent]  # nothing above it is the agent's to change


def test_a_parent_without_the_memory_controller_is_not_used(tmp_path):
    with pytest.raises(OSError, match="has no memory controller"):
        delegated(tmp_path, "cpu pids")[1].prepare()
