"""Keeps the Consul agent's services equal to those that this node's allocations offer.

It is level-triggered: each pass lists what Consul has, and changes what differs. So one mechanism
registers, deregisters, mends drift, and recovers from a restart of either side.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from trimtab_agent.consul.client import ConsulClient, ConsulError
from trimtab_agent.consul.definitions import (
    CHECK_PREFIX,
    OWNER_KEY,
    SERVICE_PREFIX,
    ConsulAgentCheck,
    ConsulAgentService,
    Definition,
    check_id,
    service_definition,
    service_id,
)
from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.changes import Changes
from trimtab_agent.core.offers import OfferedService
from trimtab_agent.core.records import AllocSpec
from trimtab_agent.core.supervisor import Supervisor

log = logging.getLogger(__name__)

DRIFT_SECONDS = 5
# The time between passes while a new service's checks have not passed, or Consul is away.
WAITING_SECONDS = 0.5
SPACING_SECONDS = 0.02
_ALLOC_ID_LENGTH = 36


class _Wanted(NamedTuple):
    runner: AllocRunner
    offered: OfferedService
    definition: Definition


class ConsulRegistry:
    """The core's `ServiceRegistry`. `owner` tells this agent's services from another's."""

    def __init__(self, client: ConsulClient, supervisor: Supervisor, owner: str) -> None:
        self._client = client
        self._supervisor = supervisor
        self._owner = owner
        self._wake = asyncio.Event()
        self._passes = Changes()
        self._begun = self._ended = 0
        self._sent: dict[str, Definition] = {}
        # By service that Consul has as wanted, the status of each of its checks.
        self._statuses: dict[str, dict[str, str]] = {}
        self._reported: dict[str, int] = {}  # by script check, the time of the last result sent
        self._problems: dict[str, str] = {}  # by service; under "", one that concerns them all

    def changed(self) -> None:
        self._wake.set()

    def blocking_health(self, spec: AllocSpec, services: Iterable[OfferedService]) -> list[str]:
        blockers = []
        for offered in _for_consul(services):
            statuses = self._statuses.get(service_id(spec, offered))
            if statuses is None:
                blockers.append(f'service "{offered.instance.name}" is not registered in Consul')
                continue
            for probe in offered.probes:
                status, rule = statuses.get(check_id(probe)), probe.check.on_update
                tolerated = rule == "ignore" or (rule, status) == ("ignore_warnings", "warning")
                if status != "passing" and not tolerated:
                    check = f'check "{probe.check.name}"' if probe.check.name else "the check"
                    blockers.append(f'{check} of service "{probe.service}" fails in Consul')
        return blockers

    async def settle(self, spec: AllocSpec) -> None:
        group = spec.group
        written = (*group.services, *(each for task in group.tasks for each in task.services))
        if any(service.provider == "consul" for service in written):
            following, patience = self._begun + 1, 2 * self._client.settings().timeout
            self._wake.set()
            await self._passes.until(lambda: self._ended >= following, patience)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            self._begun += 1
            try:
                waiting = await self._pass()
            except Exception:
                log.exception("internal error while registering services in Consul")
                waiting = False
            self._ended = self._begun
            self._passes.notify()
            await asyncio.sleep(SPACING_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(WAITING_SECONDS if waiting else DRIFT_SECONDS):
                    await self._wake.wait()

    async def _pass(self) -> bool:
        """Returns whether some allocation's health is still waiting for Consul."""
        wanted = {each.definition["ID"]: each for each in self._wanted()}
        before, problems = self._statuses, dict[str, str]()
        try:
            self._statuses = await self._reconcile(wanted, problems)
        except ConsulError as error:
            self._statuses = {}
            problems = dict.fromkeys(("", *wanted), str(error))
        self._sent = {id: sent for id, sent in self._sent.items() if id in wanted}
        self._report(problems, wanted)
        for id, each in wanted.items():
            if before.get(id) != self._statuses.get(id):
                each.runner.context.changes.notify()
        return any(
            self.blocking_health(runner.spec, [offered])
            for runner, offered, _ in wanted.values()
            if runner.awaits_health
        )

    def _wanted(self) -> Iterator[_Wanted]:
        for runner in self._supervisor.runners():
            for offered in _for_consul(runner.services.offered()):
                yield _Wanted(
                    runner, offered, service_definition(runner.spec, offered, self._owner)
                )

    async def _reconcile(
        self, wanted: dict[str, _Wanted], problems: dict[str, str]
    ) -> dict[str, dict[str, str]]:
        """Returns the new `_statuses`. What Consul refuses of one service goes into `problems`."""
        services = await self._client.read("agent/services", dict[str, ConsulAgentService])
        statuses: dict[str, dict[str, str]] = defaultdict(dict)
        for id, check in (
            await self._client.read("agent/checks", dict[str, ConsulAgentCheck])
        ).items():
            if id.startswith(CHECK_PREFIX):
                statuses[check.ServiceID][id] = check.Status
        stale = [id for id, found in services.items() if id not in wanted and self._owns(id, found)]
        for id in (*stale, *wanted):
            try:
                if id in wanted:
                    statuses[id] = await self._ensure(wanted[id], services.get(id), statuses[id])
                    await self._report_scripts(wanted[id], statuses[id])
                else:
                    await self._client.request("PUT", f"agent/service/deregister/{id}")
            except ConsulError as error:
                if not error.status:
                    raise
                problems[id] = str(error)
        checks = {check for id in wanted for check in statuses[id]}
        self._reported = {id: time for id, time in self._reported.items() if id in checks}
        return {id: statuses[id] for id in wanted if id not in problems}

    def _owns(self, id: str, service: ConsulAgentService) -> bool:
        if not id.startswith(SERVICE_PREFIX) or (service.Meta or {}).get(OWNER_KEY) != self._owner:
            return False
        # Tasks may run that the agent has no readable record of, and so no list of services for.
        alloc = id.removeprefix(SERVICE_PREFIX)[:_ALLOC_ID_LENGTH]
        return not self._supervisor.is_running(alloc) or bool(self._supervisor.runner(alloc))

    async def _ensure(
        self, wanted: _Wanted, found: ConsulAgentService | None, statuses: dict[str, str]
    ) -> dict[str, str]:
        """Register a service unless Consul has it as wanted. Returns its checks' statuses."""
        definition = wanted.definition
        id, checks = definition["ID"], definition["Checks"]
        if (
            found
            and found.matches(definition)
            and statuses.keys() == {check["CheckID"] for check in checks}
            and self._sent.setdefault(id, definition) == definition
        ):
            return statuses
        # A service that is known to be well gets traffic at once, as after Consul has lost it.
        results = wanted.runner.services.results()
        passing = {CHECK_PREFIX + each.id for each in results if each.status == "success"}
        checks = [c | {"Status": "passing"} if c["CheckID"] in passing else c for c in checks]
        replacing = {"replace-existing-checks": "true"}
        await self._client.request(
            "PUT", "agent/service/register", replacing, definition | {"Checks": checks}
        )
        self._sent[id] = definition
        return {check["CheckID"]: "" for check in checks}  # the next pass reads them

    async def _report_scripts(self, wanted: _Wanted, statuses: dict[str, str]) -> None:
        for probe in wanted.offered.probes:
            runner = wanted.runner.services.check(probe.id)
            if probe.check.type != "script" or not runner or not (result := runner.result()).time:
                continue
            id = check_id(probe)
            status = "passing" if runner.passing else "warning" if runner.warning else "critical"
            if (status, result.time) != (statuses[id], self._reported.get(id)):
                body = {"Status": status, "Output": result.output}
                await self._client.request("PUT", f"agent/check/update/{id}", body=body)
                statuses[id], self._reported[id] = status, result.time

    def _report(self, problems: dict[str, str], wanted: dict[str, _Wanted]) -> None:
        """Tell once of each problem and of its end: in the log, or in its tasks' events."""
        for id, problem in problems.items():
            if problem == self._problems.get(id):
                continue
            if id not in wanted:
                log.warning("cannot %s: %s", f"deregister {id}" if id else "list services", problem)
                continue
            name = wanted[id].offered.instance.name
            _add_event(wanted[id], f'Cannot register the service "{name}": {problem}')
        for id in (self._problems.keys() - problems.keys()) & wanted.keys():
            _add_event(wanted[id], f'Registered the service "{wanted[id].offered.instance.name}"')
        if "" in self._problems and "" not in problems:
            log.info("Consul answers again")
        self._problems = problems


def _add_event(wanted: _Wanted, message: str) -> None:
    for task in wanted.runner.tasks.values():
        if wanted.offered.instance.task in ("", task.name) and not task.dead:
            task.event("Consul", message)


def _for_consul(services: Iterable[OfferedService]) -> Iterator[OfferedService]:
    return (each for each in services if each.service.provider == "consul")
