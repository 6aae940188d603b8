"""Tasks' `secrets` directories: in memory while the allocation lasts, and gone when it ends."""

import logging
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from trimtab_agent.confine import Confined, describe
from trimtab_agent.core.runtime import MountedSecrets
from trimtab_agent.host_mounts import mount_tmpfs, unmount_below
from trimtab_agent.memory_dirs import links_to_memory, make_memory_dir, remove_memory_dir
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)


def mount_secrets(alloc_dir: Path, tasks: Iterable[Task]) -> MountedSecrets:
    """Put the secrets of each of `tasks` in memory, unless they are. None of them may be running.

    Raises `OSError`.
    """
    mounted = []
    for task in tasks:
        if _mount(alloc_dir / task.name / "secrets", task):
            mounted.append(task.name)
        # That is where the agent keeps the task's tokens for its own next start.
        if task.needs_credentials and _mount(private := alloc_dir / task.name / "private", task):
            private.chmod(0o700)
    return MountedSecrets(tuple(mounted))


def _mount(path: Path, task: Task) -> bool:
    """Return whether the task got a new, empty directory."""
    if links_to_memory(path):
        return make_memory_dir(path)  # again, after a reboot
    # Files that an earlier agent has put on the disk must not be hidden from their task.
    if not _is_empty_directory(path) or path.is_mount():
        return False
    try:
        # It takes memory only for what it holds, so the default can be generous.
        mount_tmpfs(path, max(task.resources.secrets_mb or task.resources.memory_mb, 1))
    except PermissionError:
        _warn_once()
        path.rmdir()
        try:
            make_memory_dir(path)
        except OSError:
            path.mkdir()  # so that the next start tries again, and does not use the disk
            raise
    return True


def remove_secrets(alloc_dir: Path, tasks: Iterable[Task]) -> None:
    """Unmount everything in an ended allocation's directory, and delete any other secrets."""
    try:
        unmount_below(alloc_dir)
    except OSError as error:
        log.warning("cannot unmount %s", describe(error))
    for task in tasks:
        try:
            # `private` itself stays: a mount that is stuck there would lead into the task's data.
            for name in ("secrets", "private"):
                remove_memory_dir(alloc_dir / task.name / name)
            Confined(alloc_dir).remove(f"{task.name}/secrets")
        except (OSError, RecursionError) as error:
            log.warning("cannot delete the secrets in %s: %s", alloc_dir / task.name, error)


def _is_empty_directory(path: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISDIR(path.lstat().st_mode) and not any(path.iterdir())
    return False


@cache
def _warn_once() -> None:
    log.warning("tasks' secrets are in /dev/shm, with no size limit: only root may mount a tmpfs")
