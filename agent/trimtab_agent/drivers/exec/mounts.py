"""Turning a table of mounts into bubblewrap's arguments."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trimtab_agent.confine import Confined
from trimtab_agent.core.driver import TaskError

ROOT = PurePosixPath("/")


class Bind(NamedTuple):
    source: Path
    writable: bool = False


class Empty(NamedTuple):
    """A read-only directory that holds only the mounts below it."""

    mode: int = 0o755


class Symlink(NamedTuple):
    target: str


Mount = Bind | Empty | Symlink
Mounts = dict[PurePosixPath, Mount]  # by the path that the task sees


def mount_arguments(wanted: Mapping[PurePosixPath, Mount]) -> list[str]:
    """Give each mount a mount point, and return the arguments. Raises `OSError` or `TaskError`.

    `wanted` must have a mount at the root.
    """
    mounts: Mounts = {ROOT: wanted[ROOT]}
    for target in sorted(wanted.keys() - {ROOT}):
        mount = wanted[target]
        is_directory = not isinstance(mount, Bind) or mount.source.is_dir()
        above, outer = enclosing(mounts, target)
        names = target.relative_to(above).parts
        if isinstance(outer, Symlink):
            mounts[above] = Empty()
        elif isinstance(outer, Bind) and outer.writable:
            _make_mount_point(outer.source, names, is_directory, target)
        elif isinstance(outer, Bind):
            _open_up(mounts, above, outer.source, names, is_directory)
        mounts[target] = mount
    arguments, sealing = [], []
    for target, mount in sorted(mounts.items()):
        if target.parent not in mounts and isinstance(enclosing(mounts, target)[1], Empty):
            # Left to itself, bubblewrap would make parents that only root may enter.
            arguments += ["--perms", "0755", "--dir", str(target.parent)]
        match mount:
            case Bind(source, writable):
                arguments += ["--bind" if writable else "--ro-bind", str(source), str(target)]
            case Symlink(points_to):
                arguments += ["--symlink", points_to, str(target)]
            case Empty(mode):
                arguments += ["--perms", f"{mode:04o}", "--tmpfs", str(target)]
                sealing += ["--remount-ro", str(target)]
    return arguments + sealing


def enclosing(mounts: Mounts, target: PurePosixPath) -> tuple[PurePosixPath, Mount]:
    """The nearest mount above `target`."""
    return next((above, mounts[above]) for above in target.parents if above in mounts)


def _make_mount_point(
    source: Path, names: tuple[str, ...], is_directory: bool, target: PurePosixPath
) -> None:
    """bubblewrap would follow a link that a task has left on the way, so none may be there."""
    files = Confined(source)
    for depth in range(1, len(names) + 1):
        path, as_directory = "/".join(names[:depth]), is_directory or depth < len(names)
        try:
            mode = files.stat(path, follow=False).st_mode
        except FileNotFoundError:
            if as_directory:
                files.make_directory(path)
            else:
                files.write(path, b"")
            continue
        if not (stat.S_ISDIR(mode) if as_directory else stat.S_ISREG(mode)):
            kind = "directory" if as_directory else "regular file"
            raise TaskError(f'Cannot mount at "{target}": "{names[depth - 1]}" is not a {kind}')


def _open_up(
    mounts: Mounts, target: PurePosixPath, source: Path, names: tuple[str, ...], is_directory: bool
) -> None:
    """Make a mount point inside a read-only bind, unless it has one.

    The deepest directory on the way is replaced by an empty one, with each entry bound into it.
    """
    for depth, name in enumerate(names, 1):
        child, as_directory = source / name, is_directory or depth < len(names)
        if child.is_symlink() or not (child.is_dir() if as_directory else child.is_file()):
            mounts[target] = Empty(stat.S_IMODE(source.stat().st_mode))
            for entry in source.iterdir():
                if entry.name != name:
                    kept = Symlink(os.readlink(entry)) if entry.is_symlink() else Bind(entry)  # noqa: PTH115
                    mounts.setdefault(target / entry.name, kept)
            return
        source, target = child, target / name
