"""Sticky disks that no server knows any more. Only an operator's command deletes them."""

from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files.disk_ledger import DiskLedger
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.advice import OrphanDisk


def find(supervisor: Supervisor, ledger: DiskLedger) -> list[OrphanDisk]:
    """Return the disks of orphans that have ended, and those whose records are lost."""
    disks = []
    for path in sorted(ledger.root.iterdir()):
        alloc, runner = path.name, supervisor.runner(path.name)
        if runner is None:
            is_kept = not supervisor.knows(alloc) and ledger.is_complete(alloc)
        else:
            has_ended = runner.ended and not runner.record.collected
            is_kept = has_ended and supervisor.is_orphan(runner) and runner.spec.disk_is_kept
        if is_kept and not ledger.was_handed_over(alloc):
            name = runner.reservation.name if runner else ""
            disks.append(OrphanDisk(id=alloc, name=name, path=str(path)))
    return disks


def any_kept(supervisor: Supervisor, ledger: DiskLedger) -> bool:
    """Whether the node has such a disk, or will have one when its orphans have ended."""
    running = (runner for runner in supervisor.runners() if not runner.ended)
    coming = any(supervisor.is_orphan(runner) and runner.spec.disk_is_kept for runner in running)
    try:
        return coming or bool(find(supervisor, ledger))
    except OSError:  # what cannot be read may be there
        return True


async def delete(supervisor: Supervisor, directories: AllocDirectories, alloc: str) -> None:
    """Delete one of the disks that `find` returns. Raises `StreamError`."""
    ledger = directories.ledger
    if alloc not in {disk.id for disk in find(supervisor, ledger)}:
        raise StreamError(404, f"the node has no disk of an ended orphan {alloc[:8]}")
    earlier = ledger.predecessors(alloc)
    for former in filter(None, map(supervisor.runner, earlier)):
        if former.spec.disk_is_kept and not supervisor.is_orphan(former):
            raise StreamError(
                409,
                f"this disk has the data of allocation {former.spec.id[:8]}, which has a claim: "
                "see `trimtab volume claim list`",
            )
    # The ledger gives a deleted disk back to the allocation from which it came, so that goes first.
    for each in (*reversed(earlier), alloc):
        if runner := supervisor.runner(each):
            await supervisor.collect(runner)
        else:
            await directories.delete(each)
    if ledger.has_directory(alloc):
        raise StreamError(500, f"cannot delete all of {ledger.root / alloc}: see the agent's log")
