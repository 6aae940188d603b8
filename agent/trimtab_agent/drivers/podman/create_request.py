"""A podman task as the body of the request to create a container."""

from msgspec.structs import replace

from trimtab_agent.cgroups.hierarchy import UNIFIED, cgroup_mounts
from trimtab_agent.core.driver import Launch
from trimtab_agent.drivers.docker.allow_list import check_allowed
from trimtab_agent.drivers.docker.create_request import container_body
from trimtab_agent.drivers.docker.engine import Json
from trimtab_agent.drivers.docker.mount_sources import host_path
from trimtab_agent.drivers.docker.mounts import bind_text
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers.podman import PodmanContainerConfig
from trimtab_shared.model.node import NodeInfo


def podman_body(
    launch: Launch, config: PodmanContainerConfig, settings: DockerPluginConfig, node: NodeInfo
) -> Json:
    """Build the request body, or raise `TaskError`. It blocks, since it reads the disk."""
    check_allowed(launch, config, settings)
    body = container_body(launch, replace(config, security_opt=()), settings, node)
    host = body["HostConfig"]
    # Podman joins a mount's fields with commas, so a target with one could name another source.
    host["Binds"] += [_as_bind(mount) for mount in host.pop("Mounts")]
    host["Tmpfs"] = config.tmpfs
    host["SecurityOpt"] = [_security_option(text, launch, settings) for text in config.security_opt]
    host["MemoryReservation"] = config.memory_reservation or host["MemoryReservation"]
    host["MemorySwap"] = config.memory_swap or host["MemorySwap"]
    # Cgroup v2 has no swappiness. Docker drops the setting there, and Podman's runtime fails.
    host["MemorySwappiness"] = None if UNIFIED in cgroup_mounts() else config.memory_swappiness
    if not config.logging:
        host["LogConfig"] = {"Type": "none" if launch.task.logs.disabled else "k8s-file"}
    return body


def _as_bind(mount: Json) -> str:
    propagation = mount["BindOptions"].get("Propagation", "rprivate")
    access = "ro" if mount["ReadOnly"] else "rw"
    return bind_text(mount["Source"], mount["Target"], [access, propagation])


def _security_option(option: str, launch: Launch, settings: DockerPluginConfig) -> str:
    """Podman wants a seccomp profile's absolute path, where Docker wants its text."""
    written = option[len("seccomp=") :]
    if not option.startswith(("seccomp=", "seccomp:")) or written == "unconfined":
        return option
    return f"seccomp={host_path(written, launch, settings.volumes)}"
