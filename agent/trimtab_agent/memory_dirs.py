"""Directories in /dev/shm, for an agent that may not mount a tmpfs. Each function raises `OSError`.

A symbolic link stands where the mount would be. Its target follows from the link's own path, so a
task cannot make a link that leads the agent into another task's directory.
"""

import errno
import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

_SHARED_MEMORY = Path("/dev/shm")
STAGING = "staging"  # beside each directory, for downloads on their way into it


def memory_dir(link: Path) -> Path:
    """Return the directory for a link. Its parent is private to the agent's user."""
    digest = hashlib.sha256(os.fsencode(link.parent.resolve() / link.name)).hexdigest()
    return _SHARED_MEMORY / f"trimtab-{digest[:32]}" / link.name


def links_to_memory(link: Path) -> bool:
    with suppress(OSError):
        return link.readlink() == memory_dir(link)
    return False


def make_memory_dir(link: Path) -> bool:
    """Make the directory for a link, and the link. Return whether the directory is new."""
    directory = memory_dir(link)
    directory.parent.mkdir(0o700, exist_ok=True)
    _require_private(directory.parent)
    directory.with_name(STAGING).mkdir(exist_ok=True)
    if is_new := not directory.exists():
        directory.mkdir()
        directory.chmod(0o777)  # a container may run as any user
    if not link.is_symlink():
        link.symlink_to(directory)
    return is_new


def open_memory_dir(link: Path) -> int:
    directory = memory_dir(link)
    _require_private(directory.parent)
    return os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def remove_memory_dir(link: Path) -> None:
    with suppress(FileNotFoundError):
        _require_private(private := memory_dir(link).parent)
        shutil.rmtree(private)


def _require_private(directory: Path) -> None:
    """Every user may write to /dev/shm, so after a reboot another could have taken the name."""
    status = directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFDIR | 0o700:
        raise OSError(errno.EEXIST, "not a directory of the agent's user alone", str(directory))
