"""Noticing that a group of one has written data which a move would lose."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.drivers.base import HostDriver, ImageVolume

# A volume with more entries counts as written to, so that checking it stays cheap.
MOST_ENTRIES = 1_000


async def note_written_data(
    supervisor: Supervisor, root: Path, drivers: Mapping[str, HostDriver]
) -> None:
    """Set `wrote_data` on each allocation of a group of one that has written data.

    Data is any entry in alloc/data, or any change to an image volume. A directory that cannot be
    read counts as written to.
    """
    runners = {
        runner.spec.id: runner
        for runner in supervisor.runners()
        if runner.spec.group.count == 1 and not runner.spec.job.is_system_or_sysbatch
        if runner.record.prepared and not (runner.ended or runner.record.wrote_data)
    }
    if not runners:
        return
    volumes: list[ImageVolume] = []
    for name, driver in drivers.items():
        allocs = {
            alloc
            for alloc, runner in runners.items()
            if any(task.driver == name for task in runner.spec.group.tasks)
        }
        if allocs:
            with suppress(TaskError):  # the driver does not answer, and is asked again next time
                volumes += await driver.image_volumes(allocs)

    def find_written() -> set[str]:
        written = {alloc for alloc in runners if _has_entries(root / alloc / "alloc" / "data")}
        return written | {volume.alloc for volume in volumes if _has_changed(volume)}

    for alloc in await asyncio.to_thread(find_written):
        if not runners[alloc].ended:
            runners[alloc].context.update(wrote_data=True)


def _has_entries(directory: Path) -> bool:
    try:
        with os.scandir(directory) as entries:
            return any(entries)
    except OSError:
        return True


def _has_changed(volume: ImageVolume) -> bool:
    """Whether the volume has changed since the driver filled it from the task's image."""
    paths = [Path(volume.path)]
    try:
        for path in paths:
            if path.lstat().st_ctime_ns > volume.filled_by or len(paths) > MOST_ENTRIES:
                return True
            if path.is_dir() and not path.is_symlink():
                paths.extend(path.iterdir())
    except OSError:
        return True
    return False
