"""Where the cgroup file systems are mounted, and which cgroup a process is in."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path("/proc")
UNIFIED = ""  # /proc/PID/cgroup names no controller for the v2 hierarchy


class Cgroup(NamedTuple):
    """A cgroup's directory for each v1 controller, or under `UNIFIED` its one v2 directory."""

    directories: Mapping[str, Path]

    @property
    def is_v2(self) -> bool:
        return UNIFIED in self.directories

    def file(self, controller: str, name: str) -> Path:
        """The path of a controller's file. Raises `FileNotFoundError` if that is not mounted."""
        return self.directory(controller) / name

    def directory(self, controller: str) -> Path:
        directory = self.directories.get(UNIFIED if self.is_v2 else controller)
        if directory is None:
            raise FileNotFoundError(f"the {controller} cgroup controller is not mounted")
        return directory


class CgroupMount(NamedTuple):
    root: PurePosixPath  # the cgroup that the mount shows; in a container, the container's own
    directory: Path


def cgroup_of(pid: int, proc: Path = _PROC) -> Cgroup | None:
    """Find a process's cgroup. Return None if it has exited, or the agent cannot see its cgroup.

    A hybrid host counts as v1, since that is where its controllers are.
    """
    try:
        lines = (proc / f"{pid}/cgroup").read_text().splitlines()
    except OSError:
        return None
    mounts, directories = cgroup_mounts(proc), {}
    for line in lines:
        _, controllers, text = line.split(":", 2)
        path = PurePosixPath(text)
        for controller in mounts.keys() & controllers.split(","):
            root, directory = mounts[controller]
            # A cgroup outside the agent's cgroup namespace is shown as "/../NAME".
            if ".." in path.parts or not path.is_relative_to(root):
                return None
            directories[controller] = directory / path.relative_to(root)
    return Cgroup(directories) if directories else None


@cache
def cgroup_mounts(proc: Path = _PROC) -> Mapping[str, CgroupMount]:
    """The mount of each v1 controller if memory is among them, and otherwise the v2 mount."""
    v1: dict[str, CgroupMount] = {}
    v2: dict[str, CgroupMount] = {}
    for line in (proc / "self/mountinfo").read_text(errors="replace").splitlines():
        place, _, source = line.partition(" - ")
        kind, options = source.split(" ")[0], source.split(" ")[-1]
        root, directory = place.split(" ")[3:5]
        if directory.startswith("/sys/fs/cgroup"):
            mount = CgroupMount(PurePosixPath(root), Path(directory))
            if kind == "cgroup2":
                v2[UNIFIED] = mount
            elif kind == "cgroup":
                v1 |= dict.fromkeys(options.split(","), mount)
    return v1 if "memory" in v1 else v2
