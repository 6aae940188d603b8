"""The mounts that the agent makes on its host. Each function raises `OSError`.

Mounting needs root, and raises `PermissionError` without it.
"""

import ctypes
import errno
import os
from pathlib import Path

import psutil

_libc = ctypes.CDLL(None, use_errno=True)
_MS_NOSUID, _MS_NODEV, _MS_BIND = 0x2, 0x4, 0x1000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 0x2, 0x8


def mount_tmpfs(target: Path, megabytes: int) -> None:
    """Mount a tmpfs that every user may write to, since a container may run as any user."""
    options = f"size={megabytes}m,mode=0777"
    try:
        _mount("tmpfs", target, "tmpfs", _MS_NOSUID | _MS_NODEV, f"{options},noswap")
    except OSError as error:
        if error.errno != errno.EINVAL:  # kernels before 6.4 do not know `noswap`
            raise
        _mount("tmpfs", target, "tmpfs", _MS_NOSUID | _MS_NODEV, options)


def bind_mount(descriptor: int, target: Path) -> None:
    """Bind-mount an open file or directory, even if its path has since been replaced."""
    _mount(f"/proc/self/fd/{descriptor}", target, "", _MS_BIND, "")


def unmount_below(directory: Path) -> None:
    """Detach every mount inside `directory`. No running task may be able to rename their paths."""
    prefix = f"{directory.resolve()}/"
    while below := [
        mount.mountpoint
        for mount in psutil.disk_partitions(all=True)
        if mount.mountpoint.startswith(prefix)
    ]:
        # The shortest path first: it may hide others, and takes its own submounts with it.
        target = min(below, key=len)
        _check(_libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW), target)


def _mount(source: str, target: Path, kind: str, flags: int, options: str) -> None:
    paths = source.encode(), os.fsencode(target)
    _check(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), options.encode()), str(target))


def _check(result: int, path: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
