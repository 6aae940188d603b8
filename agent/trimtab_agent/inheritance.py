"""Getting the disk that an allocation inherits. The allocation waits until it has the disk."""

from collections.abc import Callable
from enum import Enum, auto

import tenacity

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.records import AllocSpec
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files import export_disk, import_disk
from trimtab_agent.files.disk_ledger import DiskLedger
from trimtab_agent.link import Link
from trimtab_shared.link.requests import ImportDisk
from trimtab_shared.link.streams import Stream, StreamError
from trimtab_shared.model.drivers import describe_driver
from trimtab_shared.model.job import Group

Note = Callable[[str], None]

# The server's answers for a disk that is unavailable: 410 if it has no claim, 507 if it has one.
_GIVEN_UP, _MISSING = 410, 507


class _NoOwner(Enum):
    NEVER_USED = auto()  # no task has ever started on the disk
    NOT_HERE = auto()


class DiskInheritance:
    def __init__(self, ledger: DiskLedger, link: Link, supervisor: Callable[[], Supervisor]):
        self._ledger = ledger
        self._link = link
        self._supervisor = supervisor

    async def bring_in(self, spec: AllocSpec, note: Note) -> None:
        """Wait until the allocation may use its storage, and move in any disk that it inherits.

        Raises `OSError`.
        """
        if spec.keeps_disk or _writes_to_host(spec.group):
            await self._wait_for_orphans(spec, note)
        if not (spec.keeps_disk or spec.assignment.inherits) or self._ledger.is_complete(spec.id):
            return
        causes: set[str] = set()

        def explain(failed: tenacity.RetryCallState) -> None:
            assert failed.outcome is not None
            if (cause := str(failed.outcome.exception())) not in causes:
                causes.add(cause)
                note(f"Waiting for the disk: {cause}")

        if spec.assignment.inherits and not self._ledger.has_directory(spec.assignment.inherits):
            note(f"Fetching the disk of allocation {spec.assignment.inherits[:8]}")
        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(StreamError),
            wait=tenacity.wait_random_exponential(0.25, max=15),
            before_sleep=explain,
        )(self._fetch_once, spec, note)
        await self._ledger.mark_complete(spec.id)

    async def export(self, alloc: str, stream: Stream) -> None:
        """Send the disk that `alloc` had, once nothing writes to it. Raises `StreamError`."""
        owner = await self._find_owner(alloc, "")
        if owner is _NoOwner.NOT_HERE:
            raise StreamError(404, f"the files of allocation {alloc[:8]} are not on its node")
        await export_disk(self._ledger.root / owner if isinstance(owner, str) else None, stream)

    async def _fetch_once(self, spec: AllocSpec, note: Note) -> None:
        source = spec.assignment.inherits
        owner = await self._find_owner(source, spec.id) if source else _NoOwner.NEVER_USED
        if owner is _NoOwner.NOT_HERE:
            try:
                await self._link.changes.until(lambda: self._link.up)
                with self._link.open(ImportDisk(spec.id)) as stream:
                    await import_disk(self._ledger.root / spec.id, stream)
                    return
            except StreamError as error:
                if not (error.status in (_GIVEN_UP, _MISSING) and self._orphan_with_disk(spec)):
                    if error.status != _GIVEN_UP:
                        raise
                    note(f"Starting with an empty disk, not that of {source[:8]}: {error}")
        if isinstance(owner, _NoOwner) and (orphan := self._orphan_with_disk(spec)):
            owner = await self._find_owner(orphan, spec.id)
        if isinstance(owner, str):
            await self._ledger.hand_over(owner, spec.id)

    async def _find_owner(self, alloc: str, wanted_by: str) -> str | _NoOwner:
        """Return the allocation that now has the disk of `alloc`, once that one has ended."""
        supervisor, ledger = self._supervisor(), self._ledger
        await self._until_ended(alloc)
        if (replacement := ledger.replacement(alloc)) and replacement != wanted_by:
            await self._until_ended(replacement)
            await ledger.hand_over(alloc, replacement)  # it may have been interrupted
            return await self._find_owner(replacement, wanted_by)
        runner = supervisor.runner(alloc)
        if runner and not runner.record.may_hold_data and not ledger.is_complete(alloc):
            earlier = runner.spec.assignment.inherits
            return await self._find_owner(earlier, wanted_by) if earlier else _NoOwner.NEVER_USED
        # A collected directory may be only partly deleted.
        present = ledger.has_directory(alloc) and not (runner and runner.record.collected)
        return alloc if present else _NoOwner.NOT_HERE

    async def _until_ended(self, alloc: str) -> None:
        supervisor = self._supervisor()
        await supervisor.changes.until(lambda: not supervisor.is_running(alloc))

    # Orphans. A server that was restored from an older database may not know that an orphan has the
    # data now.

    async def _wait_for_orphans(self, spec: AllocSpec, note: Note) -> None:
        for other in self._supervisor().running():
            if other.name == spec.reservation.name and other.cluster != spec.cluster:
                note(
                    f"Waiting for orphan {other.id[:8]}, which uses this allocation's storage. "
                    "`trimtab node orphans -stop` stops it, and keeps its data"
                )
                await self._until_ended(other.id)

    def _orphan_with_disk(self, spec: AllocSpec) -> str:
        """Return the ID of the latest orphan that has this allocation's disk, or ""."""

        def has_disk(runner: AllocRunner) -> bool:
            other = runner.spec
            return (
                other.cluster != spec.cluster
                and (other.job.namespace, other.reservation.name)
                == (spec.job.namespace, spec.reservation.name)
                and other.disk_is_kept
                and runner.record.may_hold_data
                and self._ledger.has_directory(other.id)
                and not self._ledger.was_handed_over(other.id)
            )

        orphans = filter(has_disk, self._supervisor().runners())
        latest = max(orphans, key=lambda runner: runner.record.ended_at, default=None)
        return latest.spec.id if latest else ""


def _writes_to_host(group: Group) -> bool:
    return any(not volume.read_only for volume in group.volumes.values()) or any(
        any(describe_driver(task.driver).written_storage(task.config)) for task in group.tasks
    )
