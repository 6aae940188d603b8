"""Rules for a task's `config`, and for what its driver makes of its group's network."""

import re

from trimtab_shared.durations import parse_duration
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.network import check_port_label
from trimtab_shared.model.drivers import DriverConfigError, decode_driver_config, describe_driver
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.network import Network
from trimtab_shared.model.task import Task

_ULIMIT = re.compile(r"-?[0-9]+(:-?[0-9]+)?")
# Keys for a network that the container has to itself.
_ADDRESSING = (
    "network_aliases",
    "ipv4_address",
    "ipv6_address",
    "mac_address",
    "advertise_ipv6_address",
)
_NAMING = ("hostname", "dns_servers", "dns_search_domains", "dns_options", "extra_hosts")


def check_driver(task: Task, network: Network, ports: frozenset[str], report: JobReport) -> None:
    try:
        config = decode_driver_config(task.driver, task.config)
    except DriverConfigError as error:
        report.refuse(str(error), "Config", *filter(None, error.key.split(".")))
        return
    if isinstance(config, DockerTaskConfig):
        _check_forms(config, report.at("Config"))
        _check_network(config, network, ports, report.at("Config"))
        _warn_no_effect(config, report.at("Config"))
    _check_driver_support(task, network, report)


def _check_driver_support(task: Task, network: Network, report: JobReport) -> None:
    driver = describe_driver(task.driver)
    if task.volume_mounts and not driver.isolates_files:
        message = f"a {task.driver} task cannot mount a volume: it sees the host's own paths"
        report.refuse(message, "VolumeMounts", 0)
    if driver.configures_network:
        return
    if network.mode == "none":
        report.refuse(f'a {task.driver} task cannot have the network mode "none"', "Driver")
    for name, used in (("dns", network.dns), ("hostname", network.hostname)):
        if used:
            report.warn(f"the network's {name} has no effect on a {task.driver} task", "Driver")


def _check_forms(config: DockerTaskConfig, report: JobReport) -> None:
    """Check the format of values. One with a `${...}` reference is left for the node to check."""
    if config.image_pull_timeout and "${" not in config.image_pull_timeout:
        try:
            parse_duration(config.image_pull_timeout)
        except ValueError as error:
            report.refuse(f"image_pull_timeout: {error}", "image_pull_timeout")
    for name, text in config.ulimit.items():
        if "${" not in text and not _ULIMIT.fullmatch(text):
            report.refuse(f'the ulimit {name} is a number or SOFT:HARD, not "{text}"', "ulimit")
    for text in config.volumes:
        if "${" not in text and not re.fullmatch("[^:]+(:[^:]+){1,2}", text):
            report.refuse(f'a volume is SOURCE:TARGET[:OPTIONS], not "{text}"', "volumes")
    for label, number in config.port_map.items():
        report.within("port_map", f'port_map "{label}"', number, 1, 65_535)
    if config.cpu_cfs_period:  # 0 means the default
        report.within("cpu_cfs_period", "cpu_cfs_period", config.cpu_cfs_period, 1000, 1_000_000)


def _check_network(
    config: DockerTaskConfig, network: Network, ports: frozenset[str], report: JobReport
) -> None:
    for key, labels in (("ports", config.ports), ("port_map", config.port_map)):
        for label in labels:
            check_port_label(key, label, ports, report)
    mode = config.network_mode
    if network.mode == "bridge" and not mode:
        if config.port_map:
            report.refuse('in bridge mode, map a port with its "to", not port_map', "port_map")
        _warn_each(config, _ADDRESSING, "in bridge mode", report)
    elif network.mode == "bridge":
        report.warn("network_mode takes the task out of its group's network", "network_mode")
    elif mode.startswith("container:"):
        keys = ("ports", "port_map", *_ADDRESSING, *_NAMING)
        _warn_each(config, keys, "in another container's network", report)


def _warn_no_effect(config: DockerTaskConfig, report: JobReport) -> None:
    if config.load:
        keys = ("auth", "auth_soft_fail", "force_pull", "image_pull_timeout")
        _warn_each(config, keys, "on an image that is loaded", report)
    if (
        not config.cpu_hard_limit
        and config.cpu_cfs_period != DockerTaskConfig(image="").cpu_cfs_period
    ):
        _warn_each(config, ("cpu_cfs_period",), "without cpu_hard_limit", report)


def _warn_each(
    config: DockerTaskConfig, keys: tuple[str, ...], where: str, report: JobReport
) -> None:
    for key in keys:
        if getattr(config, key):
            report.warn(f"{key} has no effect {where}", key)
