"""Garbage collection of ended allocations' directories, so that the disk does not fill."""

import logging
import os
import re
from pathlib import Path

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files.disk_ledger import DiskLedger
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.config import ClientConfig

log = logging.getLogger(__name__)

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
        runner
        for runner in runners
        if runner.ended and not _is_disk_needed(runner, supervisor, directories.ledger)
    ]
    excess = len(runners) - settings.gc_max_allocs
    for number, runner in enumerate(sorted(ended, key=lambda runner: runner.record.ended_at)):
        if not (
            everything or number < excess or _is_disk_over_threshold(directories.root, settings)
        ):
            break
        if _is_disk_needed(runner, supervisor, directories.ledger):
            continue  # a replacement or a claim appeared while other directories were deleted
        log.debug("deleting the files of allocation %s", runner.spec.id)
        await supervisor.collect(runner)


async def prune_unknown(supervisor: Supervisor, directories: AllocDirectories) -> None:
    """Delete allocation directories that a crash or a lost record has left behind.

    Call it only while the server's list of allocations is complete and every driver has listed its
    tasks. Only then is it certain that nothing uses those directories. A sticky disk with no
    record is kept, since the server may be one that has never heard of it.
    """
    for path in list(directories.root.iterdir()):
        runner = supervisor.runner(path.name)
        wanted = not runner.record.collected if runner else supervisor.knows(path.name)
        if (
            _ALLOC_ID.fullmatch(path.name)
            and not wanted
            and (runner is not None or not directories.ledger.is_complete(path.name))
            and not _has_waiting_replacement(path.name, supervisor)
        ):
            await directories.delete(path.name)


def _is_disk_needed(runner: AllocRunner, supervisor: Supervisor, ledger: DiskLedger) -> bool:
    """Whether the server may have a claim on the disk, or a local replacement still needs it."""
    alloc = runner.spec.id
    if supervisor.is_orphan(runner) and ledger.was_handed_over(alloc):
        return False  # no server will ever release it
    return runner.spec.disk_is_kept or _has_waiting_replacement(alloc, supervisor)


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
