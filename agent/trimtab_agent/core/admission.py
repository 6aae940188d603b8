"""The order in which allocations may start and stop on one node."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_shared.model.allocation import BoundPort, Reservation
from trimtab_shared.model.node import NodeInfo

_EVERY_ADDRESS = ("0.0.0.0", "::", "")


@dataclass(frozen=True, slots=True)
class Occupant:
    """An allocation that has not ended."""

    reservation: Reservation
    system: bool = False
    admitted: bool = True  # it may have processes
    leaving: bool = False
    settled: bool = True  # a system job that is up, or that nothing should wait for
    inherits: str = ""


def obstacle(candidate: Occupant, others: Sequence[Occupant], node: NodeInfo) -> str:
    """Why the candidate cannot start yet; empty if it can.

    The server counts room as free as soon as it asks for a stop. Here it is free once the tasks
    have exited. Only what is leaving is waited for: the rest is the server's to judge.
    """
    wanted = candidate.reservation
    present = [other for other in others if other.admitted]
    leaving = [other.reservation for other in present if other.leaving]
    for old in leaving:
        if old.id == candidate.inherits or old.name == wanted.name:
            return f"Waiting for the previous allocation, {old.id[:8]}, to exit"
        for port in wanted.ports:
            if any(_collide(port, held) for held in old.ports):
                return f"Waiting for allocation {old.id[:8]} to exit and free port {port.number}"
    if leaving:
        reservations = [wanted, *(other.reservation for other in present)]
        if sum(one.memory_mb for one in reservations) > node.memory_mb - node.reserved_memory_mb:
            return "Waiting for stopped allocations to exit and free their memory"
        if sum(one.cpu for one in reservations) > node.cpu - node.reserved_cpu:
            return "Waiting for stopped allocations to exit and free their CPU"
    return ""


def system_jobs_are_starting(occupants: Sequence[Occupant]) -> bool:
    return any(one.system and not one.leaving and not one.settled for one in occupants)


def may_leave(candidate: Occupant, others: Sequence[Occupant]) -> bool:
    """A system job outstays the work that is leaving with it, unless it is only being replaced."""
    if not candidate.system or not candidate.admitted:
        return True
    name = candidate.reservation.name
    if any(other.reservation.name == name and not other.leaving for other in others):
        return True
    return not any(other.admitted and other.leaving and not other.system for other in others)


def _collide(one: BoundPort, other: BoundPort) -> bool:
    return one.number == other.number and (
        one.address == other.address
        or one.address in _EVERY_ADDRESS
        or other.address in _EVERY_ADDRESS
    )
