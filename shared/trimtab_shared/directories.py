"""Directories that one process owns, and the private files in them."""

import errno
import fcntl
import os
import pwd
import stat
from pathlib import Path
from typing import IO


class DirectoryInUse(OSError):
    """Another process holds the directory's lock."""


def lock_directory(directory: Path) -> IO[str]:
    """Make `directory` and hold its lock until the result is closed or this process ends."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.fdopen(os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600), "r+")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with lock:
            pid = lock.read().strip()
        raise DirectoryInUse(
            f"{directory} is in use by another trimtab process{pid and f' (pid {pid})'}. "
            "Stop that one, or choose another data_dir."
        ) from None
    try:
        os.ftruncate(lock.fileno(), 0)
        os.write(lock.fileno(), b"%d\n" % os.getpid())
    except OSError:
        pass  # The pid only helps the message above, and a full disk must not stop a start.
    return lock


def file_failure(error: OSError) -> str:
    """Describe a file error, with a hint if the process's user or systemd unit may be the cause."""
    if error.errno == errno.EACCES:
        return f"{error.strerror}. This process runs as {_user()}; check the owner and the mode"
    if error.errno == errno.EROFS:
        return f"{error.strerror}. Under systemd, check the unit's ReadWritePaths="
    return str(error.strerror)


def _user() -> str:
    try:
        return f"the user {pwd.getpwuid(os.geteuid()).pw_name}"
    except KeyError:
        return f"the user {os.geteuid()}"


def is_public(file: Path) -> bool:
    """Whether every user of the host can reach the file and read it."""
    try:
        real = file.resolve(strict=True)
        reachable = all(parent.stat().st_mode & stat.S_IXOTH for parent in real.parents)
        return reachable and bool(real.stat().st_mode & stat.S_IROTH)
    except (OSError, RuntimeError):  # the latter for a loop of links
        return False


def write_private(path: Path, content: bytes) -> None:
    """Atomically write a file that only its owner may read, and sync it to disk."""
    temporary = path.with_name(f"{path.name}.new")
    temporary.unlink(missing_ok=True)
    with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
