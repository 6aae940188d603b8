"""Granting the planned restarts that allocations ask for, within their group's budget."""

from trimtab_server.scheduler.placement.budget import disruptions_allowed, is_available
from trimtab_server.state.changes import update_allocation
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import RestartStatus


def grant_restarts(txn: Transaction, profile: Profile) -> None:
    """Grants the restarts that the group's allocations ask for, as far as its budget allows.

    Call it after the group's placements, which take from the budget first.
    """
    state = txn.state
    own = _with_restarts(txn, profile)
    halted = not profile.spec.runs_to_completion and any(a.restart_state == "failed" for a in own)
    untold = [a for a in own if a.restart_state == "wanted" and a.restart_halted != halted]
    for alloc in txn.within_effort(untold):
        update_allocation(txn, alloc, restart_halted=halted)
    if untold:
        own = _with_restarts(txn, profile)
    # The source of a move is about to stop, and its replacement must prove itself first.
    moves = [move for move in state.moves.of(profile.job).values() if not move.handover]
    moving = {key for move in moves for key in (move.source, move.replacement)}
    wanting = [a for a in own if a.restart_state == "wanted" and a.key not in moving]
    if halted or not wanting:
        return
    if not profile.spec.runs_to_completion:
        # The allocation that restarted longest ago goes first, so that constant change starves
        # none.
        wanting.sort(key=lambda alloc: (alloc.restart.grant if alloc.restart else 0, alloc.key))
        wanting = _within_budget(txn, profile, wanting)
    for alloc in txn.within_effort(wanting):
        update_allocation(txn, alloc, restart=RestartStatus("restarting", txn.now, alloc.services))


def why_restart_waits(txn: Transaction, alloc: Allocation) -> str:
    """Returns why the allocation's restart waits, or that its last one failed; otherwise ""."""
    if alloc.restart_state == "failed":
        return "is not healthy after a restart for a changed template or secret"
    if alloc.restart_state != "wanted":
        return ""
    for other in _with_restarts(txn, txn.state.profile(alloc)):
        if other.restart_state == "failed":
            return f"is not restarted until {txn.state.name_of(other)} is healthy again"
    return "waits to restart until enough of its group is healthy"


def _with_restarts(txn: Transaction, profile: Profile) -> list[Allocation]:
    state = txn.state
    allocs = (state.allocs[key] for key in sorted(state.dependents.restarts.get(profile.job, ())))
    return [a for a in allocs if a.group == profile.group.name and not (a.unreachable or a.next)]


def _within_budget(
    txn: Transaction, profile: Profile, wanting: list[Allocation]
) -> list[Allocation]:
    allocs = txn.state.allocs_of_group(profile.job, profile.group.name).values()
    size = len(allocs) if profile.spec.is_system_or_sysbatch else profile.group.count
    # A restart is like an update. Whatever the policy allows, it leaves one allocation serving.
    limit = max(min((profile.update or profile.migrate).max_parallel, size - 1), 1)
    allowed = disruptions_allowed(txn, profile, limit, with_handovers=False)
    if available := [alloc for alloc in wanting if is_available(alloc)][:allowed]:
        return available
    # An allocation that is not healthy may need the change. The budget already counts it as out of
    # service.
    for alloc in wanting:
        if not is_available(alloc) and (alloc.healthy is not None or alloc.canary):
            under_way = sum(other.restart_state == "restarting" for other in allocs if other.wanted)
            return [alloc] if under_way < limit else []
    return []
