"""A record of which allocation's directory holds a sticky disk, kept beside those directories.

A disk is moved on its node by renaming, so for a moment it is split between two directories. Marker
files are synced before and after the move. So the move can be finished after a crash, even if the
agent's records are lost.
"""

import asyncio
from pathlib import Path

from trimtab_agent.files.disk import take_over_disk
from trimtab_agent.files.threads import in_thread
from trimtab_shared.directories import write_private

_COMPLETE = ".complete"  # the allocation has had its whole disk, and its tasks may have used it
_REPLACEMENT = ".successor"  # holds the ID of the allocation to which the disk was moved


class DiskLedger:
    """Moves disks between allocations, and keeps their markers. Any method may raise `OSError`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._markers = root / ".disks"
        self._moving = asyncio.Lock()

    def is_complete(self, alloc: str) -> bool:
        return self._marker(alloc, _COMPLETE).exists()

    def replacement(self, alloc: str) -> str:
        try:
            return self._marker(alloc, _REPLACEMENT).read_text()
        except FileNotFoundError:
            return ""

    def predecessors(self, alloc: str) -> list[str]:
        """Return the allocations that had this one's disk before, the latest first."""
        came_from = {each.read_text(): each.stem for each in self._markers.glob(f"*{_REPLACEMENT}")}
        earlier = []
        while alloc := came_from.pop(alloc, ""):
            earlier.append(alloc)
        return earlier

    def has_directory(self, alloc: str) -> bool:
        return (self.root / alloc).exists()

    def was_handed_over(self, alloc: str) -> bool:
        replacement = self.replacement(alloc)
        return bool(replacement) and self.is_complete(replacement)

    async def mark_complete(self, alloc: str) -> None:
        await self._write(alloc, _COMPLETE, "")

    async def hand_over(self, old: str, new: str) -> None:
        """Move the disk of an ended allocation. After an interruption, call it again."""
        async with self._moving:
            if not self.is_complete(new):
                await self._write(old, _REPLACEMENT, new)
                await take_over_disk(self.root / old, self.root / new)
                await self.mark_complete(new)

    async def release(self, alloc: str) -> None:
        """Remove an allocation from the ledger. Call this before deleting its directory.

        If its disk came from an allocation that is still kept, the disk is moved back there. The
        server may never have heard of the move, and would then protect only the earlier allocation.
        """
        async with self._moving:
            replacement = self.replacement(alloc)
            for marker in list(self._markers.glob(f"*{_REPLACEMENT}")):
                if marker.read_text() != alloc:
                    continue
                if replacement:
                    if not self.is_complete(replacement):
                        await take_over_disk(self.root / alloc, self.root / replacement)
                        await self.mark_complete(replacement)
                    await self._write(marker.stem, _REPLACEMENT, replacement)
                    continue
                if self.has_directory(alloc) and self.has_directory(marker.stem):
                    # The marker is removed first, so that a crash during the move back looks like
                    # an unfinished hand-over, which can be finished.
                    self._marker(alloc, _COMPLETE).unlink(missing_ok=True)
                    await take_over_disk(self.root / alloc, self.root / marker.stem)
                marker.unlink()
            for suffix in (_COMPLETE, _REPLACEMENT):
                self._marker(alloc, suffix).unlink(missing_ok=True)

    def _marker(self, alloc: str, suffix: str) -> Path:
        return self._markers / f"{alloc}{suffix}"

    async def _write(self, alloc: str, suffix: str, content: str) -> None:
        self._markers.mkdir(mode=0o700, exist_ok=True)
        await in_thread(lambda _: write_private(self._marker(alloc, suffix), content.encode()))
