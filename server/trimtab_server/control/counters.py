"""What has happened since the server started, counted from its commits."""

from collections import Counter

from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import ChangeSet


class Counters:
    def __init__(self) -> None:
        self.placement_failures: Counter[str] = Counter()  # by reason
        self.moves: Counter[tuple[str, str]] = Counter()  # by reason and outcome
        self.preemptions = 0

    def on_commit(self, change_set: ChangeSet) -> None:
        self.moves.update((move.reason, outcome) for move, outcome in change_set.ended_moves)
        for old, new in change_set.changes:
            if isinstance(new, Allocation):
                if new.evicted_by and not (isinstance(old, Allocation) and old.evicted_by):
                    self.preemptions += 1
            elif isinstance(new, JobRecord):
                self._count_failures(old if isinstance(old, JobRecord) else None, new)

    def _count_failures(self, old: JobRecord | None, new: JobRecord) -> None:
        """Counts an allocation once, when it starts to wait, however often it is retried."""
        for name, failure in new.unplaced.items():
            before = old.unplaced.get(name) if old else None
            if (more := failure.count - (before.count if before else 0)) > 0:
                self.placement_failures[failure.reason] += more
