"""Garbage collection of ended allocations' directories, so that the disk does not fill."""

import logging
import os
import re
from pathlib import Path

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.config import ClientConfig
from trimtab_shared.model.base import HOUR

log = logging.getLogger(__name__)

# How long a sticky disk is kept for a replacement that may still be waiting for free capacity.
STICKY_GRACE = 24 * HOUR
_ALLOC_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def prune(
    supervisor: Supervisor,
    directories: AllocDirectories,
    settings: ClientConfig,
    *,
    everything: bool,
) -> None:
    """Delete ended allocations' files, oldest first, until the limits are met."""
    runners = [runner for runner in supervisor.runners() if not runner.record.collected]
    ended = [
        runner for runner in runners if runner.ended and not _is_disk_needed(runner, supervisor)
    ]
    excess = len(runners) - settings.gc_max_allocs
    for number, runner in enumerate(sorted(ended, key=lambda runner: runner.record.ended_at)):
        if not (
            everything or number < excess or _is_disk_over_threshold(directories.root, settings)
        ):
            break
        log.debug("deleting the files of allocation %s", runner.spec.id)
        await supervisor.collect(runner)


async def prune_unknown(supervisor: Supervisor, directories: AllocDirectories) -> None:
    """Delete allocation directories that a crash or a lost record has left behind.

    Call it only while the server's list of allocations is complete and every driver has listed its
    tasks. Only then is it certain that nothing uses those directories.
    """
    for path in list(directories.root.iterdir()):
        runner = supervisor.runner(path.name)
        wanted = not runner.record.collected if runner else supervisor.knows(path.name)
        if (
            _ALLOC_ID.fullmatch(path.name)
            and not wanted
            and not _has_waiting_replacement(path.name, supervisor)
        ):
            await directories.delete(path.name)


def _is_disk_needed(runner: AllocRunner, supervisor: Supervisor) -> bool:
    """Whether its disk holds data that a replacement, on any node, has yet to take over."""
    disk, record = runner.spec.group.ephemeral_disk, runner.record
    if not (disk.sticky or disk.migrate) or not record.prepared:
        return False
    replacements = [
        one for one in supervisor.runners() if one.spec.assignment.inherits == runner.spec.id
    ]
    if any(replacement.record.prepared for replacement in replacements):
        return False
    recent = supervisor.runtime.now() - record.ended_at < STICKY_GRACE
    return recent or _has_waiting_replacement(runner.spec.id, supervisor)


def _has_waiting_replacement(alloc: str, supervisor: Supervisor) -> bool:
    return any(
        one.spec.assignment.inherits == alloc and not one.ended and not one.record.prepared
        for one in supervisor.runners()
    )


def _is_disk_over_threshold(root: Path, settings: ClientConfig) -> bool:
    disk = os.statvfs(root)
    used = disk.f_blocks - disk.f_bfree
    return (
        100 * used > settings.gc_disk_usage_threshold * (used + disk.f_bavail)
        or 100 * (disk.f_files - disk.f_ffree) > settings.gc_inode_usage_threshold * disk.f_files
    )
