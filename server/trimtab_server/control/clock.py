"""Jumps of the wall clock. Stored deadlines are wall-clock times, so they are shifted too."""

from msgspec.structs import replace

from trimtab_server.control.world import World
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND

# A smaller difference is drift, or the time between reading one clock and the other.
SMALLEST_STEP = 5 * SECOND


class StepDetector:
    """Compares the wall clock with the monotonic one."""

    def __init__(self, world: World, last_commit: int) -> None:
        self._world = world
        # Time cannot have run backwards while the server was stopped.
        self._offset = max(last_commit, world.now()) - world.monotonic()

    def step(self) -> int:
        """How far the wall clock has jumped since the deadlines were last moved."""
        difference = self._world.now() - self._world.monotonic() - self._offset
        if abs(difference) < SMALLEST_STEP:
            self._offset += difference
            return 0
        return difference

    def accept(self, step: int) -> None:
        self._offset += step


def shift_deadlines(txn: Transaction, step: int) -> None:
    """Shifts stored times by `step`, so that each wait keeps the time that it had left."""
    state = txn.state

    def shifted(time: int) -> int:
        return time and time + step

    for node in [state.nodes[key] for key in state.down | state.draining]:
        drain = node.drain and replace(node.drain, force_at=shifted(node.drain.force_at))
        txn.update(node, drain=drain, status_since=shifted(node.status_since))
    for node in [state.nodes[key] for key in state.suspended]:
        txn.update(node, suspended_until=shifted(node.suspended_until))
    for deployment in [d for d in state.deployments.values() if d.active]:
        groups = {
            name: replace(rollout, progress_due=shifted(rollout.progress_due))
            for name, rollout in deployment.groups.items()
        }
        txn.update(deployment, groups=groups)
    for job in [job for job in state.jobs.values() if job.count_changes]:
        changes = {name: replace(c, time=shifted(c.time)) for name, c in job.count_changes.items()}
        txn.update(job, count_changes=changes)
    for hold in list(state.holds.values()):
        txn.update(hold, since=shifted(hold.since))
    for backoff in list(state.backoffs.values()):
        txn.update(backoff, failed_at=shifted(backoff.failed_at))
    for alloc in [a for a in state.allocs.values() if a.desired == "run" or a.interrupted]:
        if alloc.ended_at or alloc.moved_at or alloc.failures:
            txn.update(
                alloc,
                ended_at=shifted(alloc.ended_at),
                moved_at=shifted(alloc.moved_at),
                failures=tuple(replace(f, time=shifted(f.time)) for f in alloc.failures),
            )
