"""Rules for services and their checks."""

import re

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules import unsupported
from trimtab_shared.jobspec.rules.names import MAX_NAME_BYTES, without_references
from trimtab_shared.jobspec.rules.network import MAX_PORT, PortLabels, check_port_label
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.job import Group
from trimtab_shared.model.service import Check, Service

_HOST_LABEL = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?")
_HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ADDRESS_MODES = ("host", "driver", "alloc", "alloc_ipv6")
_ON_UPDATE = ("require_healthy", "ignore_warnings", "ignore")


def check_services(group: Group, ports: PortLabels, report: JobReport) -> None:
    owners = [(None, group.services, report)] + [
        (task.name, task.services, part) for task, part in report.each("Tasks", group.tasks)
    ]
    for task_name, services, parent in owners:
        for service, part in parent.each("Services", services):
            _check_service(service, part)
            if service.task_name and service.task_name not in ports:
                part.refuse(f'the group has no task "{service.task_name}"', "TaskName")
            if task_name is None and service.address_mode == "driver":
                part.refuse('address_mode = "driver" needs the service in a task', "AddressMode")
            if not service.connect:
                _check_port(service.port_label, ports[task_name], part)
            for check, place in part.each("Checks", service.checks):
                _check_check(service, check, place)
                _check_port(check.port_label, ports[task_name], place)
                if check.task_name != service.task_name and check.task_name not in ports:
                    place.refuse(f'the group has no task "{check.task_name}"', "TaskName")


def _check_service(service: Service, report: JobReport) -> None:
    name = service.name
    if len(name) > MAX_NAME_BYTES or not _HOST_LABEL.fullmatch(without_references(name)):
        report.refuse(
            f'the name "{name}" must be a DNS label of up to 63 letters, digits and dashes',
            "Name",
        )
    report.one_of("Provider", "provider", service.provider, ("nomad", "consul"))
    report.one_of("AddressMode", "address_mode", service.address_mode, ("auto", *_ADDRESS_MODES))
    if service.address and service.address_mode != "auto":
        report.refuse('address needs address_mode = "auto"', "Address")
    report.one_of("OnUpdate", "on_update", service.on_update, _ON_UPDATE)
    unsupported.check_service(service, report)


def _check_port(label: str, known: frozenset[str], report: JobReport) -> None:
    """Refuse a port that is neither a port number nor a known label."""
    if label and not (re.fullmatch("[0-9]{1,5}", label) and 0 < int(label) <= MAX_PORT):
        check_port_label("PortLabel", label, known, report)


def _check_check(service: Service, check: Check, report: JobReport) -> None:
    unsupported.check_check(check, report)
    report.check_duration("Interval", "interval", check.interval, SECOND)
    report.check_duration("Timeout", "timeout", check.timeout, SECOND)
    report.one_of("AddressMode", "address_mode", check.address_mode, ("", *_ADDRESS_MODES))
    report.one_of("OnUpdate", "on_update", check.on_update, _ON_UPDATE)
    statuses = ("", "passing", "warning", "critical")
    report.one_of("InitialStatus", "initial_status", check.initial_status, statuses)
    for key, name, count in (
        ("SuccessBeforePassing", "success_before_passing", check.success_before_passing),
        ("FailuresBeforeCritical", "failures_before_critical", check.failures_before_critical),
        ("FailuresBeforeWarning", "failures_before_warning", check.failures_before_warning),
    ):
        report.within(key, name, count, 0)
    if check.type in ("http", "tcp", "grpc") and not (check.port_label or service.port_label):
        report.refuse(f"a check of type {check.type} needs a port, here or on its service")
    if check.type == "http":
        _check_request(check, report)
    if check.type == "script" and not check.command:
        report.refuse("a script check needs a command")
    if check.type == "script" and not check.task_name:
        report.refuse("a script check of a group's service needs a task to run in")
    if (restart := check.check_restart) is not None:
        report.at("CheckRestart").within("Limit", "limit", restart.limit, 0)
        report.at("CheckRestart").check_duration("Grace", "grace", restart.grace)
        if restart.limit and check.on_update == "ignore":
            report.refuse('check_restart cannot go with on_update = "ignore"', "CheckRestart")


def _check_request(check: Check, report: JobReport) -> None:
    if not check.path:
        report.refuse("an http check needs a path")
    elif re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", check.path):
        report.refuse('path is what follows the host and port, such as "/health"', "Path")
    protocol = "" if "${" in check.protocol else check.protocol.lower()
    report.one_of("Protocol", "protocol", protocol, ("", "http", "https"))
    if check.method and not _HTTP_TOKEN.fullmatch(without_references(check.method)):
        report.refuse(f'"{check.method}" is not an HTTP method', "Method")
    for name, values in check.header.items():
        if not _HTTP_TOKEN.fullmatch(without_references(name)):
            report.refuse(f'"{name}" cannot be the name of a header', "Header", name)
        if any(re.search("[\r\n\0]", value) for value in values):
            report.refuse(f'the header "{name}" cannot hold a line break', "Header", name)
