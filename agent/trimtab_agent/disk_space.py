"""Watching the space that allocations use. Nothing is stopped or deleted for using too much."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from trimtab_agent.confine import describe
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files.threads import Checkpoint, in_thread

# A disk is low with less than this share free, and also less than these amounts.
LOW_SHARE = 0.05
LOW_BYTES = 1 << 30
LOW_INODES = 10_000
# A low disk recovers only with this many times as much free, so that a node near the limit does not
# flap.
RECOVERY = 1.5


def why_disk_is_low(root: Path, *, was_low: bool) -> str:
    """Return the text for `NodeInfo.disk_low`, which is empty unless the disk is low.

    The text has no figures, since each change of it costs the server a commit.
    """
    try:
        disk = os.statvfs(root)
    except OSError as error:
        return f"its alloc_dir cannot be read: {describe(error)}"
    margin = RECOVERY if was_low else 1
    total, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
    if disk.f_flag & os.ST_RDONLY:
        return "the disk of its alloc_dir is read-only"
    if free < margin * min(LOW_SHARE * total, LOW_BYTES):
        return "the disk of its alloc_dir is running out of space"
    if disk.f_favail < margin * min(LOW_SHARE * disk.f_files, LOW_INODES):
        return "the disk of its alloc_dir is running out of inodes"
    return ""


async def check_disk_sizes(supervisor: Supervisor, root: Path) -> None:
    """Add a task event to each allocation that has grown beyond its `ephemeral_disk.size`."""
    live = [one for one in supervisor.runners() if one.record.prepared and not one.ended]
    paths = [root / runner.spec.id for runner in live]
    sizes = await in_thread(lambda checkpoint: [_bytes_used(path, checkpoint) for path in paths])
    for runner, used in zip(live, sizes, strict=True):
        size_mb = runner.spec.group.ephemeral_disk.size_mb
        exceeded = used > size_mb << 20
        if exceeded != runner.record.over_disk_size:
            runner.context.update(over_disk_size=exceeded)
            for task in runner.tasks.values():
                if exceeded and not task.dead:
                    task.event(
                        "Disk Resources Exceeded",
                        f"The allocation uses {-(-used >> 20)} MB of disk, and its "
                        f"ephemeral_disk.size is {size_mb} MB. It keeps running: raise the size",
                    )


def _bytes_used(root: Path, checkpoint: Checkpoint) -> int:
    """Return the disk space used under `root`, without following links or crossing mounts."""
    used = 0
    with suppress(OSError, RecursionError):  # a task may change or nest its directories at will
        device = root.stat().st_dev
        for _, directories, files, parent in os.fwalk(root):
            checkpoint()
            names, directories[:] = directories + files, []
            for name in names:
                with suppress(OSError):
                    status = os.stat(name, dir_fd=parent, follow_symlinks=False)
                    if status.st_dev == device:
                        used += status.st_blocks * 512
                        if stat.S_ISDIR(status.st_mode):
                            directories.append(name)
    return used
