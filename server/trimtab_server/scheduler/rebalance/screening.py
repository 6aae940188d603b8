"""Finding the few groups whose distribution could be better, without weighing all the others."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.scheduler.placement.preferences import has_preferences
from trimtab_server.scheduler.placement.zones import zone_codes
from trimtab_server.scheduler.rebalance.layout import GroupLayout, Layout
from trimtab_server.state.profile import Profile


def possibly_improvable(layout: Layout, groups: Iterable[GroupLayout]) -> Iterator[GroupLayout]:
    """Yields the groups whose distribution might improve, those with misplaced allocations first.

    It leaves out groups that are known to be at their best, or plainly are.
    """
    datacenter_of = zone_codes(layout.fleet).tolist()
    datacenters: dict[Hashable, list[int]] = {}

    def is_even(profile: Profile, rows: list[int]) -> bool:
        if len(set(rows)) < len(rows):
            return False
        if (key := (profile.requirements, profile.size)) not in datacenters:
            hosts = Fit(layout.fleet, profile, tuple).large_enough()
            datacenters[key] = np.unique(zone_codes(layout.fleet)[hosts]).tolist()
        counts = Counter([datacenter_of[row] for row in rows])
        return all(max(counts.values()) - counts[code] <= 1 for code in datacenters[key])

    others = []
    for group in groups:
        layout.checkpoint()
        if group.well_distributed_at == layout.revision:
            continue
        if misplaced_allocations(layout, group):
            yield group
        elif has_preferences(group.profile) or (
            len(group.homes) > 1 and not is_even(group.profile, group.rows())
        ):
            others.append(group)
        else:
            note_well_distributed(layout, group)
    yield from others


def note_well_distributed(layout: Layout, group: GroupLayout) -> None:
    """Marks a group with nothing misplaced, so that it is skipped until it or a node changes."""
    depends_on_others = group.profile.distinct_constraints and layout.has_siblings(group)
    if not (group.moved or depends_on_others):
        group.well_distributed_at = layout.revision


def misplaced_allocations(layout: Layout, group: GroupLayout) -> int:
    """Counts the group's unmoved allocations on nodes that break its constraints."""
    profile = group.profile
    rows = [row for _, row in group.unmoved()] if group.moved else group.homes
    if profile.distinct_constraints:
        fit = Fit(layout.fleet, profile, lambda: layout.peers(profile.job))
        return int(fit.misplaced()[rows].sum())
    return len(rows) - int(np.count_nonzero(eligibility(layout.fleet, profile).suits.take(rows)))
