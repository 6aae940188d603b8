"""The order in which allocations may start and stop on one node."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_shared.model.allocation import BoundPort, Reservation
from trimtab_shared.model.node import NodeInfo

_EVERY_ADDRESS = ("0.0.0.0", "::", "")


@dataclass(frozen=True, slots=True)
class LiveAlloc:
    """An allocation that has not ended."""

    reservation: Reservation
    system: bool = False
    admitted: bool = True  # it may have processes
    stopping: bool = False
    starting: bool = False  # it is not up yet, and none of its tasks has stalled
    inherits: str = ""  # the allocation whose disk it takes over


def reason_to_wait(candidate: LiveAlloc, others: Sequence[LiveAlloc], node: NodeInfo) -> str:
    """Return why the candidate cannot start yet, or "" if it can.

    The server counts capacity as free as soon as it asks for a stop. On the node it is free only
    once the tasks have exited. So the candidate waits for stopping allocations, and for no others:
    whether it fits beside those is the server's decision.
    """
    wanted = candidate.reservation
    present = [other for other in others if other.admitted]
    stopping = [other.reservation for other in present if other.stopping]
    for old in stopping:
        if old.id == candidate.inherits or old.name == wanted.name:
            return f"Waiting for the previous allocation, {old.id[:8]}, to exit"
        for port in wanted.ports:
            if any(_collide(port, held) for held in old.ports):
                return f"Waiting for allocation {old.id[:8]} to exit and free port {port.number}"
    if stopping:
        reservations = [wanted, *(other.reservation for other in present)]
        if sum(one.memory_mb for one in reservations) > node.memory_mb - node.reserved_memory_mb:
            return "Waiting for stopped allocations to exit and free their memory"
        cpu = sum(one.cpu + one.cores * node.core_mhz for one in reservations)
        if cpu > node.cpu - node.reserved_cpu:
            return "Waiting for stopped allocations to exit and free their CPU"
    return ""


def system_jobs_are_starting(allocs: Sequence[LiveAlloc]) -> bool:
    return any(one.system and not one.stopping and one.starting for one in allocs)


def may_stop(candidate: LiveAlloc, others: Sequence[LiveAlloc]) -> bool:
    """Whether the candidate may stop now.

    A system job's allocation stops after the other stopping allocations, unless it is being
    replaced.
    """
    if not candidate.system or not candidate.admitted:
        return True
    name = candidate.reservation.name
    if any(other.reservation.name == name and not other.stopping for other in others):
        return True
    return not any(other.admitted and other.stopping and not other.system for other in others)


def _collide(one: BoundPort, other: BoundPort) -> bool:
    return one.number == other.number and (
        one.address == other.address
        or one.address in _EVERY_ADDRESS
        or other.address in _EVERY_ADDRESS
    )
