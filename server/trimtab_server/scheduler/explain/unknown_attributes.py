"""Spreads and affinities that do nothing, since no node has the attribute that they name."""

from collections.abc import Iterator
from itertools import islice

from trimtab_server.state.attributes import is_literal
from trimtab_server.state.fleet import Fleet
from trimtab_shared.model.job import Job

# The limit exists because each attribute that is new to the scheduler takes a pass over all nodes.
MOST_ATTRIBUTES = 8


def unknown_attribute_warnings(fleet: Fleet, job: Job) -> Iterator[str]:
    if not fleet.present.any():
        return
    for block, target in islice(dict.fromkeys(_preferences(job)), MOST_ATTRIBUTES):
        if not is_literal(target) and not fleet.column(target).codes[fleet.present].any():
            hint = " Agents collect it with a `cloud` block." * ("platform." in target)
            yield f"no node has {target}, so the {block} on it has no effect.{hint}"


def _preferences(job: Job) -> Iterator[tuple[str, str]]:
    spreads = [*job.spreads, *(spread for group in job.groups for spread in group.spreads)]
    yield from (("spread", spread.attribute) for spread in spreads)
    affinities = list(job.affinities)
    for group in job.groups:
        affinities += [*group.affinities, *(a for task in group.tasks for a in task.affinities)]
    yield from (("affinity", affinity.left) for affinity in affinities)
