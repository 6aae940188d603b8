"""Rules for a task's `config`, and for the features of its group that its driver must support."""

from functools import partial

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.network import check_port_label
from trimtab_shared.model.drivers import (
    DRIVERS,
    DriverConfigError,
    bridge_owners,
    decode_driver_config,
    describe_driver,
)
from trimtab_shared.model.job import Group
from trimtab_shared.model.network import Network
from trimtab_shared.model.task import Task


def check_driver(task: Task, network: Network, ports: frozenset[str], report: JobReport) -> None:
    try:
        config = decode_driver_config(task.driver, task.config)
    except DriverConfigError as error:
        report.refuse(str(error), "Config", *filter(None, error.key.split(".")))
        return
    in_config = report.at("Config")
    check_port = partial(check_port_label, known=ports, report=in_config)
    describe_driver(task.driver).check_config(config, network, check_port, in_config)
    _check_driver_support(task, network, report)


def check_bridge_owner(task: Task, group: Group, network: Network, report: JobReport) -> None:
    owners = bridge_owners(each.driver for each in group.tasks if each.driver in DRIVERS)
    if network.mode == "bridge" and task.driver in owners[1:]:
        message = f"a {task.driver} task cannot share a bridge network with a {owners[0]} task"
        report.refuse(message, "Driver")


def _check_driver_support(task: Task, network: Network, report: JobReport) -> None:
    driver = describe_driver(task.driver)
    if task.volume_mounts and not driver.isolates_files:
        message = f"a {task.driver} task cannot mount a volume: it sees the host's own paths"
        report.refuse(message, "VolumeMounts", 0)
    for mount, part in report.each("VolumeMounts", task.volume_mounts):
        if mount.propagation_mode == "bidirectional" and not driver.shares_mounts:
            message = f'the {task.driver} driver does not support the mode "bidirectional"'
            part.refuse(message, "PropagationMode")
    if driver.configures_network:
        return
    if network.mode == "none":
        report.refuse(f'a {task.driver} task cannot have the network mode "none"', "Driver")
    for name, used in (("dns", network.dns), ("hostname", network.hostname)):
        if used:
            report.warn(f"the network's {name} has no effect on a {task.driver} task", "Driver")
