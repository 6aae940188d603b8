"""What the server, the job rules and the agent's core may know about a driver."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import msgspec

from trimtab_shared.model.drivers.permissions import Permission
from trimtab_shared.model.network import Dns, Network

# Called with a config key and a port label in it. It refuses the job if no port has that label.
PortCheck = Callable[[str, str], None]


class DriverConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The base of each driver's record of a task's `config` block."""


class NameResolution(NamedTuple):
    """The host name, resolv.conf and /etc/hosts entries of a network namespace."""

    hostname: str
    dns: Dns
    extra_hosts: tuple[str, ...] = ()


class ConfigReport(Protocol):
    """Collects the problems and warnings that are found in a task's `config` block."""

    def refuse(self, message: str, key: str, /) -> None: ...

    def warn(self, message: str, key: str, /) -> None: ...

    def within(self, key: str, name: str, value: int, least: int, most: int) -> None:
        """Refuse `value` unless it is from `least` to `most`. The message calls it `name`."""


class DriverDescription:
    """Each driver has a subclass, which overrides what differs from these defaults."""

    config_type: type[DriverConfig] = DriverConfig
    # Its tasks have a file system of their own: they see their directories at /alloc, /local and
    # /secrets, and can mount volumes. Otherwise a command in a task can reach all of the host.
    isolates_files = True
    # A task's `user` is an account of the host, which must be able to enter the task's directory.
    uses_host_accounts = False
    # The user of a task that names none. A driver that has one refuses root, unless the node's
    # config says otherwise.
    default_user = ""
    # A mount that its task makes in a volume can appear on the host.
    shares_mounts = True
    # It applies the `dns`, the `hostname` and the mode "none" of the group's network.
    configures_network = True
    # The driver whose pause container gives its tasks a bridge network; empty if it has its own.
    bridge_driver = ""

    def check_config(
        self, config: DriverConfig, network: Network, check_port: PortCheck, report: ConfigReport
    ) -> None:
        """Report what is invalid in a submitted `config`, and which of its keys have no effect.

        `network` is the network of the task's group.
        """

    def written_storage(self, config: dict[str, Any]) -> Iterator[str]:
        """The paths and volumes that `config` mounts writable, and that outlive the allocation.

        `config` is the block as submitted, so it may still hold `${...}` references.
        """
        return iter(())

    def permissions(self, config: dict[str, Any]) -> Iterator[Permission]:
        """What a node's allow-list must grant for a task with this `config` to start.

        `config` is the block as submitted. What depends on a `${...}` is left to the agent.
        """
        return iter(())

    def name_resolution(self, config: DriverConfig, group: NameResolution) -> NameResolution:
        """The settings of a group's shared network, with those of one of its tasks applied."""
        return group
