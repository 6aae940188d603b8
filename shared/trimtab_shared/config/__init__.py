"""The settings of a server or an agent. `trimtab_shared.config.loader` reads them from files."""

from trimtab_shared.config.client import (
    ArtifactConfig,
    ClientConfig,
    DrainOnShutdown,
    HostNetworkConfig,
    HostVolumeConfig,
    Reserved,
    TerminationWatch,
)
from trimtab_shared.config.plugins import DockerPluginConfig, RawExecPluginConfig
from trimtab_shared.config.root import AclConfig, Config, LimitsConfig, Ports, Telemetry, TlsConfig
from trimtab_shared.config.server import ServerConfig

__all__ = [
    "AclConfig",
    "ArtifactConfig",
    "ClientConfig",
    "Config",
    "DockerPluginConfig",
    "DrainOnShutdown",
    "HostNetworkConfig",
    "HostVolumeConfig",
    "LimitsConfig",
    "Ports",
    "RawExecPluginConfig",
    "Reserved",
    "ServerConfig",
    "Telemetry",
    "TerminationWatch",
    "TlsConfig",
]
