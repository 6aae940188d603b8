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
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)

_ON_DISK = (
    "secrets/ is on disk until the allocation ends: "
    "only an agent that runs as root may mount a tmpfs"
)


def mount_secrets(alloc_dir: Path, tasks: Iterable[Task]) -> MountedSecrets:
    """Give a tmpfs to each of `tasks` that lacks one. None of them may be running.

    Raises `OSError`.
    """
    mounted: list[str] = []
    for task in tasks:
        path = alloc_dir / task.name / "secrets"
        # Files that an earlier agent has put on the disk must not be hidden from their task.
        if not _is_empty_directory(path) or path.is_mount():
            continue
        try:
            # It takes memory only for what it holds, so the default can be generous.
            mount_tmpfs(path, max(task.resources.secrets_mb or task.resources.memory_mb, 1))
        except PermissionError:
            _warn_once()
            return MountedSecrets(tuple(mounted), _ON_DISK)
        mounted.append(task.name)
    return MountedSecrets(tuple(mounted))


def remove_secrets(alloc_dir: Path, tasks: Iterable[Task]) -> None:
    """Unmount everything in an ended allocation's directory, and delete any secrets on disk."""
    try:
        unmount_below(alloc_dir)
    except OSError as error:
        log.warning("cannot unmount %s", describe(error))
    for task in tasks:
        try:
            Confined(alloc_dir).remove(f"{task.name}/secrets")
        except (OSError, RecursionError) as error:
            log.warning("cannot delete the secrets in %s: %s", alloc_dir / task.name, error)


def _is_empty_directory(path: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISDIR(path.lstat().st_mode) and not any(path.iterdir())
    return False


@cache
def _warn_once() -> None:
    log.warning("each task's %s", _ON_DISK)
