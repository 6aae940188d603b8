"""A service that an allocation offers, and its checks, with all references resolved."""

from dataclasses import dataclass

from trimtab_shared.model.allocation import ServiceInstance
from trimtab_shared.model.service import Check, Service


@dataclass(frozen=True, slots=True)
class Probe:
    """A check with all its references resolved. When any field changes, the check restarts."""

    id: str
    check: Check
    service: str
    task: str  # the task that runs a script and that `check_restart` restarts; empty for all
    address: str
    port: int
    runs: tuple[int, ...]  # the run numbers of the tasks that it checks
    may_restart: bool = True  # false while a checked task is down, which a restart would not fix


@dataclass(frozen=True, slots=True)
class OfferedService:
    service: Service  # as the job has it, except for its `tagged_addresses`, which are resolved
    instance: ServiceInstance
    probes: tuple[Probe, ...]
