"""The catalogue as templates with `change_mode = "restart"` see it.

It leaves out intermediate states, each of which would restart a service's dependents. An instance
stays through a planned restart, and a move or an update swaps the old instance for the new one in
one step.
"""

from collections.abc import Iterator, Sequence

from trimtab_server.state import catalogue
from trimtab_server.state.catalogue import Registration
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.transaction import Change
from trimtab_shared.link.requests import Input
from trimtab_shared.model.allocation import ServiceInstance


def template_input(state: State, namespace: str, name: str | None) -> Input:
    """What a template gets for one service or, without a name, for all of them."""
    moves = [move for move in state.moves.values() if state.jobs[move.job].namespace == namespace]
    sources = [
        state.allocs[key]
        for job, keys in state.dependents.handovers.items()
        if state.jobs[job].namespace == namespace
        for key in keys
    ]
    if name is None:
        known = state.services.keys() | state.dependents.restarting.keys()
        moving = {service.name for move in moves for service in move.services}
        moving |= {service.name for source in sources for service in _unannounced(source)}
        names = sorted({each for space, each in known if space == namespace} | moving)
    else:
        names = [name]
    hidden, stopped = _moving_instances(state, moves)
    listed: list[Registration] = []
    steady: list[Registration] = []
    for each in names:
        current = catalogue.instances(state, namespace, each)
        outdated = [
            registration
            for source in sources
            for registration in _registrations(state, source, _unannounced(source))
            if registration.service.name == each
        ]
        updating = {_slot(registration.alloc) for registration in outdated}
        present = (*_restarting(state, namespace, each), *stopped, *current)
        shown = [r for r in present if r.alloc.canary or _slot(r.alloc) not in updating]
        kept = {r.id: r for r in (*outdated, *shown) if r.service.name == each}
        listed += current
        steady += (kept[id] for id in sorted(kept) if kept[id].alloc.key not in hidden)
    entries = tuple(registration.entry() for registration in listed)
    handovers = [
        handover.index
        for handover in (source.handover for source in sources)
        if handover and handover.index and any(s.name == name for s in handover.services)
    ]
    if steady == listed and not handovers:
        return Input(services=entries)
    return Input(
        services=entries,
        steady_services=tuple(registration.entry() for registration in steady),
        handover=max(handovers, default=0),
    )


def steady_changes(state: State, changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    """Yields each service whose steady view may have changed although the catalogue has not.

    A service is given as its namespace and name.
    """
    for old, new in changes:
        if isinstance(old, Move) and new is None:
            job, services = old.job, old.services
        elif isinstance(old, Allocation):
            after = _retained(new) if isinstance(new, Allocation) else ()
            if (before := _retained(old)) == after:
                continue
            job, services = old.job, before + after
        else:
            continue
        if job in state.jobs:
            yield from ((state.jobs[job].namespace, service.name) for service in services)


def _retained(alloc: Allocation) -> tuple[ServiceInstance, ...]:
    return _before_restart(alloc) + _unannounced(alloc)


def _unannounced(alloc: Allocation) -> tuple[ServiceInstance, ...]:
    """The services of an outdated allocation, which dependents use until its update is healthy."""
    handover = alloc.handover if alloc.keeps_reservation else None
    return handover.services if handover and not handover.index else ()


def _slot(alloc: Allocation) -> tuple[int, str, int]:
    return alloc.job, alloc.group, alloc.index


def _before_restart(alloc: Allocation) -> tuple[ServiceInstance, ...]:
    return alloc.restart.services if alloc.restart and alloc.desired == "run" else ()


def _restarting(state: State, namespace: str, name: str) -> Iterator[Registration]:
    for key in state.dependents.restarting.get((namespace, name), ()):
        alloc = state.allocs[key]
        if not alloc.unreachable:
            yield from _registrations(state, alloc, _before_restart(alloc))


def _moving_instances(state: State, moves: list[Move]) -> tuple[set[int], list[Registration]]:
    """The replacements that are not shown yet, and the stopped sources that still are."""
    hidden: set[int] = set()
    stopped: list[Registration] = []
    for move in moves:
        source, replacement = state.allocs.get(move.source), state.allocs.get(move.replacement)
        if source is None or replacement is None or move.handover:
            continue
        if catalogue.listed(source):
            hidden.add(replacement.key)
        elif move.stop_first and not catalogue.listed(replacement):
            stopped += _registrations(state, source, move.services)
    return hidden, stopped


def _registrations(
    state: State, alloc: Allocation, services: tuple[ServiceInstance, ...]
) -> Iterator[Registration]:
    job, node = state.jobs[alloc.job], state.nodes[alloc.node]
    return (Registration(service, alloc, job, node) for service in services)
