"""Tasks as Podman containers."""

from trimtab_agent.drivers.podman.driver import PodmanDriver

__all__ = ["PodmanDriver"]
