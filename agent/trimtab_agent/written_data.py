"""Noticing that a group of one has written data which a move would lose."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path

from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.drivers.base import ImageVolume

# A volume with more entries counts as written to, so that a look at it stays cheap.
MOST_ENTRIES = 1_000


async def note_written_data(
    supervisor: Supervisor,
    root: Path,
    image_volumes: Callable[[Collection[str]], Awaitable[list[ImageVolume]]],
) -> None:
    """Set `wrote_data` on each allocation that has. What cannot be read counts as written."""
    runners = {
        runner.spec.id: runner
        for runner in supervisor.runners()
        if runner.spec.group.count == 1 and not runner.spec.job.is_system_or_sysbatch
        if runner.record.prepared and not (runner.ended or runner.record.wrote_data)
    }
    if not runners:
        return
    in_docker = {
        alloc
        for alloc, runner in runners.items()
        if any(task.driver == "docker" for task in runner.spec.group.tasks)
    }
    volumes: list[ImageVolume] = []
    with suppress(TaskError):  # the engine is unreachable, and is asked again next time
        volumes = await image_volumes(in_docker) if in_docker else []

    def look() -> set[str]:
        written = {alloc for alloc in runners if _has_entries(root / alloc / "alloc" / "data")}
        return written | {volume.alloc for volume in volumes if _has_changed(volume)}

    for alloc in await asyncio.to_thread(look):
        if not runners[alloc].ended:
            runners[alloc].context.update(wrote_data=True)


def _has_entries(directory: Path) -> bool:
    try:
        with os.scandir(directory) as entries:
            return any(entries)
    except OSError:
        return True


def _has_changed(volume: ImageVolume) -> bool:
    """Docker fills a volume from the image before the task starts, which does not count."""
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
