"""The network that a group, or in the old spelling a task, asks for."""

from msgspec import field

from trimtab_shared.model.base import Opaque, Spec


class Port(Spec, frozen=True, kw_only=True):
    label: str = ""
    value: int = 0  # the static port; 0 for a dynamic one
    to: int = 0  # the port inside the container; 0 or -1 for the same as outside
    host_network: str = "default"
    ignore_collision: bool = False


class Dns(Spec, frozen=True, kw_only=True):
    servers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class Network(Spec, frozen=True, kw_only=True):
    mode: str = ""  # "", "host", "bridge" or "none"
    hostname: str = ""
    dns: Dns | None = None
    static_ports: tuple[Port, ...] = field(default=(), name="ReservedPorts")
    dynamic_ports: tuple[Port, ...] = ()
    mbits: int = field(default=0, name="MBits")
    cni: Opaque | None = None
