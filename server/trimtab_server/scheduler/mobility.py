"""Whether a group may move now, how many of its copies at once, and where they may not go."""

from trimtab_server.scheduler.ranking import counts_as_copy
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Backoff
from trimtab_shared.model.base import HOUR, SECOND

FIRST_BACKOFF = 30 * SECOND
LONGEST_BACKOFF = HOUR

UNSETTLED = "it is not settled and healthy"


def why_it_stays(draft: Draft, job: int, group: str, wake: int = 0) -> str:
    """What keeps rebalance and making room from moving a group; empty if nothing does.

    `wake` is looked at again when a backoff that holds the group ends.
    """
    state = draft.state
    arriving = {move.copy for move in state.moves.of(job).values()}
    owners = [
        alloc
        for alloc in state.copies(job, group).values()
        if alloc.desired == "run"
        and (alloc.status in ("running", "failed") or counts_as_copy(alloc))
        and alloc.key not in arriving
    ]
    if not owners:
        return UNSETTLED
    profile = state.profile(owners[0])
    if profile.mobility == "never":
        return profile.why_immobile
    if profile.migrate.max_parallel < 1:
        return "its migrate.max_parallel is 0"
    for alloc in owners:
        judged = alloc.healthy is not None or profile.spec.runs_to_completion
        if not (alloc.ready and judged) or alloc.canary or alloc.version != profile.version:
            return UNSETTLED
    if profile.mobility == "stop_first" and len(owners) + len(arriving) < 2:
        return "it must stop before it starts elsewhere, and has no other copy"
    return "a move failed, so it rests" if is_resting(draft, profile, wake) else ""


def budget(state: State, profile: Profile) -> int:
    """How many more moves the group may start. A deployment's unproven copies count as moves."""
    name = profile.group.name
    in_flight = sum(move.group == name for move in state.moves.of(profile.job).values())
    deployment = state.deployments.latest(profile.job)
    if deployment is not None and deployment.active:
        in_flight += sum(
            alloc.deployment == deployment.key
            and alloc.healthy is None
            and alloc.wanted
            and not alloc.silent
            and alloc.node not in state.draining
            for alloc in state.copies(profile.job, name).values()
        )
    return profile.migrate.max_parallel - in_flight


def may_start(draft: Draft, profile: Profile) -> bool:
    """Whether rebalance or making room may start a move of a group that does not stay."""
    state = draft.state
    capped = sum(move.reason != "drain" for move in state.moves.values())
    if capped >= draft.settings.rebalance.max_parallel or budget(state, profile) < 1:
        return False
    copies = state.copies(profile.job, profile.group.name).values()
    healthy = (alloc.wanted and alloc.ready and alloc.healthy is not None for alloc in copies)
    return profile.mobility == "start_first" or sum(healthy) >= 2


def backoff_ends(backoff: Backoff) -> int:
    return backoff.failed_at + _doubled(backoff.failures)


def barred_rows(draft: Draft, profile: Profile, wake: int) -> set[int]:
    """The nodes to which the group's last move failed, not long enough ago."""
    backoffs = _backoffs(draft.state, profile)
    return {
        draft.state.fleet.rows[b.node] for b in backoffs if not draft.due(wake, backoff_ends(b))
    }


def is_resting(draft: Draft, profile: Profile, wake: int) -> bool:
    """A group that fails on one node after another must not try them all in quick succession."""
    backoffs = _backoffs(draft.state, profile)
    last = max((backoff.failed_at for backoff in backoffs), default=None)
    return last is not None and not draft.due(wake, last + _doubled(len(backoffs)))


def _backoffs(state: State, profile: Profile) -> list[Backoff]:
    return [b for b in state.backoffs.of(profile.job).values() if b.group == profile.group.name]


def _doubled(failures: int) -> int:
    return min(FIRST_BACKOFF << min(failures - 1, 16), LONGEST_BACKOFF)
