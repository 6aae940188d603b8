"""Finds the version that a deployment replaces, which fills slots until the new one may serve."""

from collections.abc import Collection

from trimtab_server.scheduler.reconcile.slots import Slots
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation


def previous_version(
    state: State, new: Profile, slots: Slots, needed: Collection[int], remembered: int
) -> Profile | None:
    """The older version in the group's slots, or else the one that last ran in an empty slot.

    A stable version comes first, and then the newest. If no allocation shows one, as after a node
    was purged, it is the version with the key `remembered`.
    """
    older = {
        owner.version
        for slot, owner in slots.owners.items()
        if slot in needed and not owner.canary and needs_replacing(state, owner, new)
    }
    version = state.versions.get(remembered)
    if not older and version and not version.profiles[new.group.name].runs_same_tasks(new):
        older = {remembered}
    if not older:
        older = {
            last.version
            for slot, last in slots.last.items()
            if slot in needed and slot not in slots.owners and _left_a_gap(state, new, last)
        }
    if not older:
        return None
    key = max(older, key=lambda key: (state.versions[key].stable, key))
    return state.versions[key].profiles[new.group.name]


def needs_replacing(state: State, owner: Allocation, new: Profile) -> bool:
    """Whether `owner` is outdated, unless only because it had ended before an update in place."""
    return owner.version != new.version and not (
        owner.ended and state.profile(owner).runs_same_tasks(new)
    )


def _left_a_gap(state: State, new: Profile, last: Allocation) -> bool:
    """Whether `last` ran other tasks than `new` does, and its slot has been needed ever since."""
    if last.canary or last.version == new.version or state.profile(last).runs_same_tasks(new):
        return False
    for version in state.versions.of(new.job).values():
        if version.key > last.version:
            group = version.spec.group(last.group)
            superseded = version.stable and version.key != new.version
            if version.stopped or superseded or group is None or group.count <= last.index:
                return False
    return True
