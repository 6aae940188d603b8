"""Whether a group may move now, how many of its allocations at once, and where they may not go."""

from trimtab_server.scheduler.placement.budget import current_count, disruptions_allowed
from trimtab_server.scheduler.placement.dependents import why_dependents_forbid
from trimtab_server.scheduler.placement.ranking import is_counted
from trimtab_server.scheduler.placement.storage import is_on_shared_storage
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import MOVE_KEY, Profile
from trimtab_server.state.records.allocation import Backoff
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import HOUR, SECOND

FIRST_BACKOFF = 30 * SECOND
LONGEST_BACKOFF = HOUR

NOT_HEALTHY = "not all of its allocations are healthy and up to date"


def why_it_stays(txn: Transaction, job: int, group: str, timer: int = 0) -> str:
    """What keeps rebalancing and making room from moving a group; empty if nothing does.

    The timer with the key `timer` is set for the end of a backoff that holds the group.
    """
    state = txn.state
    arriving = {move.replacement for move in state.moves.of(job).values()}
    allocs = [
        alloc
        for alloc in state.allocs_of_group(job, group).values()
        if alloc.desired == "run"
        and (alloc.status in ("running", "failed") or is_counted(alloc))
        and alloc.key not in arriving
    ]
    if not allocs:
        return NOT_HEALTHY
    profile = state.profile(allocs[0])
    shared = profile.only_its_storage_ties_it and all(
        is_on_shared_storage(state, alloc) for alloc in allocs
    )
    if profile.mobility == "never" and not shared:
        return profile.why_immobile
    if profile.migrate.max_parallel < 1:
        return "its migrate.max_parallel is 0"
    batch, version = profile.spec.runs_to_completion, profile.version
    for alloc in allocs:
        has_health_result = alloc.healthy is not None or batch
        if not (alloc.ready and has_health_result) or alloc.canary or alloc.version != version:
            return NOT_HEALTHY
    # The job may still await its turn to stop what a lowered count leaves over.
    if max(alloc.index for alloc in allocs) >= current_count(txn, profile):
        return NOT_HEALTHY
    if profile.mobility != "start_first" and len(allocs) + len(arriving) < 2:
        return _why_the_only_allocation_stays(profile)
    if len(allocs) == 1 and allocs[0].wrote_data:
        return (
            "its only allocation has written under alloc/data or into a volume of its image, "
            "and a move would lose that"
        )
    if forbidden := why_dependents_forbid(state, job, allocs):
        return forbidden
    if wait := backoff_left(txn, profile, timer):
        return f"a move failed; the next try is in {-(-wait // SECOND)} s"
    return ""


def _why_the_only_allocation_stays(profile: Profile) -> str:
    why = "it must stop before it starts elsewhere, and has no other allocation"
    if profile.group.ephemeral_disk.migrate:
        return why
    return f'{why}; if two may run at once, set meta {{ {MOVE_KEY} = "start_first" }}'


def moves_allowed(state: State, profile: Profile) -> int:
    """How many more moves the group may start.

    An allocation of a deployment counts as a move until it has proved healthy.
    """
    name = profile.group.name
    in_flight = sum(move.group == name for move in state.moves.of(profile.job).values())
    deployment = state.deployments.latest(profile.job)
    if deployment is not None and deployment.active:
        in_flight += sum(
            alloc.deployment == deployment.key
            and alloc.healthy is None
            and alloc.wanted
            and not alloc.unreachable
            and alloc.node not in state.draining
            for alloc in state.allocs_of_group(profile.job, name).values()
        )
    return profile.migrate.max_parallel - in_flight


def cluster_moves_allowed(txn: Transaction) -> int:
    """How many more moves `rebalance.max_parallel` allows. Drains are outside it."""
    in_flight = sum(move.reason != "drain" for move in txn.state.moves.values())
    return txn.settings.rebalance.max_parallel - in_flight


def may_start(txn: Transaction, profile: Profile) -> bool:
    """Whether the budgets let rebalancing or making room start a move of this group."""
    state = txn.state
    if cluster_moves_allowed(txn) < 1 or moves_allowed(state, profile) < 1:
        return False
    allocs = state.allocs_of_group(profile.job, profile.group.name).values()
    healthy = (alloc.wanted and alloc.ready and alloc.healthy is not None for alloc in allocs)
    return profile.mobility == "start_first" or (
        sum(healthy) >= 2 and disruptions_allowed(txn, profile, profile.migrate.max_parallel) > 0
    )


def backoff_ends(backoff: Backoff) -> int:
    return backoff.failed_at + _backoff_after(backoff.failures)


def rows_in_backoff(
    txn: Transaction, profile: Profile, timer: int, *, for_drain: bool = False
) -> set[int]:
    """Returns the rows of the nodes on which the group failed too recently to move there.

    With `for_drain`, only failed moves count: a crash says too little about its node to hold up a
    drain.
    """
    backoffs = [b for b in backoffs_of(txn.state, profile) if b.after_move or not for_drain]
    rows = txn.state.fleet.rows
    return {rows[b.node] for b in backoffs if not txn.due(timer, backoff_ends(b))}


def backoff_left(txn: Transaction, profile: Profile, timer: int) -> int:
    """How long the group must wait before it moves to any node; 0 if it need not.

    A group that fails on one node after another must not try them all in quick succession.
    """
    if not (backoffs := [b for b in backoffs_of(txn.state, profile) if b.after_move]):
        return 0
    end = max(backoff.failed_at for backoff in backoffs) + _backoff_after(len(backoffs))
    return 0 if txn.due(timer, end) else end - txn.now


def backoffs_of(state: State, profile: Profile) -> list[Backoff]:
    return [b for b in state.backoffs.of(profile.job).values() if b.group == profile.group.name]


def _backoff_after(failures: int) -> int:
    return min(FIRST_BACKOFF << min(failures - 1, 16), LONGEST_BACKOFF)
