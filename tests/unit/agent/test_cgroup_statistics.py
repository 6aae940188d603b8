"""Finding a process's cgroup and reading it, from files laid out as each kind of host has them."""

import os

import pytest

from trimtab_agent.cgroups import Cgroup, CgroupUsage, cgroup_of, reached_own_limit, read_usage

V2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
HYBRID = """\
31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
32 30 0:28 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 30 0:29 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"""
IN_V1 = "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n0::/other"


def write(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content + "\n")


@pytest.mark.parametrize(
    ("mounts", "membership", "directory"),
    [
        (V2, "0::/system.slice/a.scope", "/sys/fs/cgroup/system.slice/a.scope"),
        (V2, "0::/../outside", None),
        (HYBRID.format("/"), IN_V1, "/sys/fs/cgroup/cpu,cpuacct/docker/x"),
        (HYBRID.format("/docker/x"), IN_V1, "/sys/fs/cgroup/cpu,cpuacct"),
        (HYBRID.format("/docker/y"), IN_V1, None),
    ],
)
def test_the_cgroup_of_a_process_is_found(tmp_path, mounts, membership, directory):
    write(tmp_path, {"self/mountinfo": mounts, "7/cgroup": membership})
    cgroup = cgroup_of(7, tmp_path)
    assert (cgroup and str(cgroup.file("cpuacct", ""))) == directory
    assert cgroup_of(8, tmp_path) is None


@pytest.mark.parametrize(
    ("controllers", "files"),
    [
        (
            [""],
            {
                "cpu.stat": "usage_usec 2500000\nnr_throttled 3\nthrottled_usec 500000",
                "memory.current": "5000",
                "memory.stat": "anon 3000\ninactive_file 1000",
                "memory.events": "oom 2\noom_kill 1",
            },
        ),
        (
            ["cpu", "cpuacct", "memory"],
            {
                "cpuacct.usage": "2500000000",
                "cpu.stat": "nr_throttled 3\nthrottled_time 500000000",
                "memory.usage_in_bytes": "5000",
                "memory.stat": "inactive_file 7\ntotal_inactive_file 1000",
                "memory.oom_control": "under_oom 0\noom_kill 1",
            },
        ),
    ],
)
def test_both_versions_give_the_same_reading(tmp_path, controllers, files):
    write(tmp_path, files)
    cgroup = Cgroup(dict.fromkeys(controllers, tmp_path))
    assert read_usage(cgroup) == CgroupUsage(2.5, 4000, 3, 0.5, 1)


def test_the_cgroup_of_this_process_can_be_read():
    usage = read_usage(cgroup_of(os.getpid()))
    assert usage.cpu_seconds > 0
    assert usage.memory_bytes > 1 << 20


@pytest.mark.parametrize("times", [0, 1])
def test_a_kill_is_put_down_to_a_cgroup_s_limit_only_if_it_reached_that(tmp_path, times):
    write(tmp_path, {"memory.events": f"max 0\noom {times}\noom_kill 1"})
    assert reached_own_limit(Cgroup({"": tmp_path})) == bool(times)
