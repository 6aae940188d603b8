"""The services that an allocation offers right now, and the checks behind them."""

import asyncio
from collections.abc import Iterator, Mapping
from hashlib import blake2b

from msgspec.structs import replace

from trimtab_agent.core.changes import cancel
from trimtab_agent.core.checks import CheckRunner
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.environment import Environment, inner_port
from trimtab_agent.core.offers import OfferedService, Probe
from trimtab_agent.core.phases import TaskOrder
from trimtab_agent.core.records import Endpoint
from trimtab_agent.core.task import TaskContext
from trimtab_shared.link.requests import CheckResult
from trimtab_shared.model.allocation import FailingCheck, ServiceInstance
from trimtab_shared.model.service import Check, Service


class Services:
    def __init__(self, alloc: AllocContext, tasks: Mapping[str, TaskContext]) -> None:
        self._alloc = alloc
        self._tasks = tasks
        self._registrations: list[OfferedService] = []
        self._made_from: object = None
        self._checks: dict[str, CheckRunner] = {}
        self._checking: dict[str, asyncio.Task[None]] = {}

    def instances(self) -> tuple[ServiceInstance, ...]:
        """The service instances whose checks all pass, and so should get traffic."""
        return tuple(
            each.instance
            for each in self._registrations
            if all(self._checks[probe.id].passing for probe in each.probes)
        )

    def offered(self) -> list[OfferedService]:
        """Every service that is offered, whatever its checks say."""
        return self._registrations

    def check(self, id: str) -> CheckRunner | None:
        return self._checks.get(id)

    def results(self) -> list[CheckResult]:
        return [check.result() for check in self._checks.values()]

    def failing(self, task: str) -> tuple[FailingCheck, ...]:
        """The task's failing checks. Those that name no task go with the first main task."""
        failing = [check for check in self._checks.values() if check.failure]
        if not failing:
            return ()
        first = next((name for name, each in self._tasks.items() if each.hook == "main"), task)
        return tuple(
            check.failure
            for check in failing
            if check.failure
            and task == (check.probe.task if check.probe.task in self._tasks else first)
        )

    @property
    def has_checks(self) -> bool:
        return bool(self._checks)

    @property
    def all_pass(self) -> bool:
        return all(check.confirmed for check in self._checks.values())

    def blocking_health(self) -> list[str]:
        """Describes each check that keeps the allocation from being healthy."""
        registry = self._alloc.runtime.registry
        outside = registry.blocking_health(self._alloc.spec, self.offered()) if registry else []
        failing = [
            check.describe()
            for check in self._checks.values()
            if not check.confirmed
            and check.probe.check.on_update != "ignore"
            and not (check.probe.check.on_update == "ignore_warnings" and check.warning)
        ]
        return failing or outside

    def refresh(self) -> None:
        """Start and stop checks to match the tasks. It does nothing if they have not changed."""
        record = self._alloc.record
        tasks = [
            (t.serving, t.dead, t.has_started, t.awaited_service, t.record.run, t.rendered)
            for t in self._tasks.values()
        ]
        made_from = (record.spec, record.stopping, record.sandbox_address, record.restart, tasks)
        if made_from == self._made_from:
            return
        self._made_from = made_from
        self._registrations = [] if record.stopping else list(self._current_registrations())
        probes = {probe.id: probe for each in self._registrations for probe in each.probes}
        for id, check in list(self._checks.items()):
            if probes.get(id) != check.probe:
                del self._checks[id]
                self._checking.pop(id).cancel()
        for id, probe in probes.items():
            if id not in self._checks:
                self._checks[id] = CheckRunner(
                    probe, self._alloc, self._tasks, self._on_check_change
                )
                self._checking[id] = asyncio.create_task(self._checks[id].run())
        self._alloc.record = replace(self._alloc.record, passing=self._confirmed())
        self._tell_registry()

    async def close(self) -> None:
        await cancel(*self._checking.values())

    def _on_check_change(self) -> None:
        self._alloc.update(passing=self._confirmed())
        self._tell_registry()

    def _tell_registry(self) -> None:
        if registry := self._alloc.runtime.registry:
            registry.changed()

    def _confirmed(self) -> tuple[str, ...]:
        return tuple(id for id, check in self._checks.items() if check.confirmed)

    def _current_registrations(self) -> Iterator[OfferedService]:
        main = [task for task in self._tasks.values() if task.hook == "main"]
        if services := [s for s in self._alloc.spec.group.services if self._is_offered(s, main)]:
            environment = self._alloc.environment()
            for service in services:
                yield self._registration(service, None, main, environment)
        for task in self._tasks.values():
            if task.task.services and task.serving:
                environment = task.environment()
                for service in task.task.services:
                    yield self._registration(service, task, [task], environment)

    def _is_offered(self, service: Service, main: list[TaskContext]) -> bool:
        """Whether a group-level service should be registered now.

        It is not tied to one task: any of the group's tasks may answer its checks.
        """
        tasks = self._tasks.values()
        planned = self._alloc.record.restart.state == "restarting"
        if any(
            task.order is TaskOrder.RESTART
            or (planned and task.has_started and not (task.serving or task.dead))
            for task in tasks
        ):
            return False
        if any(task.serving for task in main):
            return True
        # Without checks it is listed before the main tasks start, so that peers find each other.
        return (
            not service.checks
            and not any(task.has_started for task in main)
            and any(task.has_started or task.awaited_service for task in tasks)
        )

    def _registration(
        self,
        service: Service,
        owner: TaskContext | None,
        examined: list[TaskContext],
        environment: Environment,
    ) -> OfferedService:
        resolve, canary = environment.interpolate_all, self._alloc.spec.assignment.canary
        label, custom = resolve(service.port_label), resolve(service.address)
        address, port = self._locate(service.address_mode, label, owner)
        instance = ServiceInstance(
            name=resolve(service.name),
            address=custom or address,
            port=port,
            tags=resolve((canary and service.canary_tags) or service.tags),
            task=owner.name if owner else "",
            port_label=label,
            meta=resolve((canary and service.canary_meta) or service.meta),
            promoted=(resolve(service.tags), resolve(service.meta)) if canary else None,
        )
        probes = []
        for index, written in enumerate(service.checks):
            check = _resolved(written, label, environment)
            address, port = self._locate(check.address_mode or "host", check.port_label, owner)
            identity = repr((self._alloc.spec.id, instance.task, instance.name, index, check))
            probes.append(
                Probe(
                    id=blake2b(identity.encode(), digest_size=16).hexdigest(),
                    check=check,
                    service=instance.name,
                    task=check.task_name or service.task_name or instance.task,
                    address=(not check.address_mode and custom) or address,
                    port=port,
                    runs=tuple(task.record.run for task in examined),
                    may_restart=all(task.serving or task.succeeded for task in examined),
                )
            )
        tagged = resolve(service.tagged_addresses)
        return OfferedService(replace(service, tagged_addresses=tagged), instance, tuple(probes))

    def _locate(self, mode: str, label: str, owner: TaskContext | None) -> tuple[str, int]:
        """The address and port for an `address_mode`. The port is 0 if there is none."""
        alloc = self._alloc
        endpoint = owner.record.endpoint if owner else Endpoint()
        ports = [port for port in alloc.spec.assignment.ports if port.label == label]
        bound = next((port for port in ports if owner and port.task == owner.name), None)
        bound = bound or next(iter(ports), None)
        literal = int(label) if label.isdecimal() and len(label) <= 5 else 0
        inside = ""
        if mode == "driver" or (mode in ("auto", "") and endpoint.advertise):
            inside = endpoint.address or alloc.record.sandbox_address
        elif mode.startswith("alloc"):
            inside = alloc.record.sandbox_address
        if inside:
            return inside, endpoint.port_map.get(label) or (inner_port(bound) if bound else literal)
        if bound:
            return bound.address, bound.number
        return alloc.runtime.node.networks["default"].address, literal


def _resolved(check: Check, service_port: str, environment: Environment) -> Check:
    """Resolve the `${...}` references in a check.

    A script's command is left as it is, to be resolved in the task that runs it.
    """
    fields = ("name", "path", "protocol", "method", "header", "body", "tls_server_name")
    return replace(
        check,
        port_label=environment.interpolate(check.port_label) or service_port,
        **{field: environment.interpolate_all(getattr(check, field)) for field in fields},
    )
