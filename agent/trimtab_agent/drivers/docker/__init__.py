"""Tasks as Docker containers."""

from trimtab_agent.drivers.docker.driver import DockerDriver

__all__ = ["DockerDriver"]
