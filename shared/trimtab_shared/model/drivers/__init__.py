"""The task drivers that trimtab has. Code outside a driver asks its description, not its name."""

from collections.abc import Iterable
from typing import Any

from trimtab_shared.model.drivers.decoding import DriverConfigError, decode
from trimtab_shared.model.drivers.description import DriverConfig, DriverDescription, NameResolution
from trimtab_shared.model.drivers.docker import DockerDescription
from trimtab_shared.model.drivers.exec import ExecDescription, JavaDescription
from trimtab_shared.model.drivers.podman import PodmanDescription
from trimtab_shared.model.drivers.raw_exec import RawExecDescription

__all__ = [
    "DRIVERS",
    "DriverConfig",
    "DriverConfigError",
    "DriverDescription",
    "NameResolution",
    "bridge_owners",
    "decode_driver_config",
    "describe_driver",
]

DRIVERS: dict[str, DriverDescription] = {
    "docker": DockerDescription(),
    "exec": ExecDescription(),
    "java": JavaDescription(),
    "podman": PodmanDescription(),
    "raw_exec": RawExecDescription(),
}


def describe_driver(driver: str) -> DriverDescription:
    """Return a driver's description.

    An unknown driver gets the defaults. Its tasks fail when their config is decoded.
    """
    return DRIVERS.get(driver) or DriverDescription()


def bridge_owners(drivers: Iterable[str]) -> list[str]:
    """The drivers whose pause container a group needs, if its tasks have these `drivers`.

    A valid group in bridge mode needs just one.
    """
    needs = {name: describe_driver(name).bridge_driver for name in drivers}
    return sorted([name for name, other in needs.items() if not other] or set(needs.values()))


def decode_driver_config(
    driver: str, config: dict[str, Any], *, interpolated: bool = False
) -> DriverConfig:
    """Decode a `Task.config` into its driver's record, or raise `DriverConfigError`.

    Until it is `interpolated`, a `${...}` may stand for a number, a boolean or a keyword; such a
    key reads as its default.
    """
    if driver not in DRIVERS:
        known = ", ".join(DRIVERS)
        raise DriverConfigError("", f'trimtab has no "{driver}" driver, only {known}')
    return decode(DRIVERS[driver].config_type, config, interpolated)
