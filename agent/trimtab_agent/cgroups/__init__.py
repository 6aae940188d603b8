"""Control groups, under cgroup v1 or v2."""

from trimtab_agent.cgroups.hierarchy import Cgroup, cgroup_of
from trimtab_agent.cgroups.limits import own_limits
from trimtab_agent.cgroups.statistics import CgroupUsage, oom_kills, reached_own_limit, read_usage

__all__ = [
    "Cgroup",
    "CgroupUsage",
    "cgroup_of",
    "oom_kills",
    "own_limits",
    "reached_own_limit",
    "read_usage",
]
