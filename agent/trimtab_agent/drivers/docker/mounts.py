"""What a container sees of its host's files."""

from pathlib import PurePosixPath

from trimtab_agent.core.driver import HostMount, Launch, TaskError
from trimtab_agent.drivers.docker.allow_list import not_allowed
from trimtab_agent.drivers.docker.engine import Json
from trimtab_agent.drivers.docker.mount_sources import MountSources
from trimtab_shared.config.plugins import DockerVolumes
from trimtab_shared.model.drivers.docker import VOLUMES_SETTING, DockerTaskConfig, Mount

_PROPAGATION = {"private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}
_BUILT_IN = {"../alloc": "/alloc", "local": "/local", "secrets": "/secrets"}


def mounts_of(launch: Launch, config: DockerTaskConfig, settings: DockerVolumes) -> Json:
    """The `Binds` and `Mounts` of a container. Raises `TaskError`."""
    sources, label = MountSources(launch, settings), settings.selinuxlabel
    own = [
        HostMount(sources.resolve(source, read_only=False), target, False, "private", label)
        for source, target in _BUILT_IN.items()
    ]
    binds = [_volume(text, launch, sources, config, settings) for text in config.volumes]
    mounts = [_mount(mount, launch, sources, settings) for mount in config.mount + config.mounts]
    for mount in (*own, *launch.mounts):
        target = str(PurePosixPath("/", mount.target))
        propagation = _PROPAGATION.get(mount.propagation, "rprivate")
        if mount.selinux_label:  # only `Binds` can carry a label, and it allows no colon in a path
            options = ["ro" if mount.read_only else "rw", mount.selinux_label, propagation]
            binds.append(bind_text(mount.source, target, options))
        else:
            bind = {"Type": "bind", "Source": mount.source, "Target": target}
            # If no propagation is given, Docker picks the one that the source needs. That matters
            # for a source that contains Docker's own root directory.
            asked = {} if propagation == "rprivate" else {"Propagation": propagation}
            mounts.append(bind | {"ReadOnly": mount.read_only, "BindOptions": asked})
    return {"Binds": binds, "Mounts": mounts}


def _volume(
    text: str,
    launch: Launch,
    sources: MountSources,
    config: DockerTaskConfig,
    settings: DockerVolumes,
) -> str:
    parts = text.split(":")
    if len(parts) not in (2, 3) or not all(parts):
        raise TaskError(f'The volume "{text}" is not SOURCE:TARGET or SOURCE:TARGET:OPTIONS')
    source, target, *options = parts
    if not config.volume_driver:
        read_only = "ro" in ",".join(options).split(",")
        source = sources.resolve(source, read_only=read_only, create=True)
    elif not settings.enabled:
        raise not_allowed(launch, f'the volume driver "{config.volume_driver}"', VOLUMES_SETTING)
    if settings.selinuxlabel and not {"z", "Z"} & set(",".join(options).split(",")):
        options.append(settings.selinuxlabel)
    return bind_text(source, target, options)


def bind_text(source: str, target: str, options: list[str]) -> str:
    if ":" in source + target:
        raise TaskError(f'Cannot mount "{source}" at "{target}": a path has a colon')
    return ":".join(filter(None, (source, target, ",".join(options))))


def _mount(mount: Mount, launch: Launch, sources: MountSources, settings: DockerVolumes) -> Json:
    body: Json = {"Type": mount.type, "Target": mount.target, "ReadOnly": mount.readonly}
    if mount.type == "bind":
        body["Source"] = sources.resolve(mount.source, read_only=mount.readonly)
    elif mount.type == "volume" and not settings.enabled:
        raise not_allowed(launch, f'the Docker volume at "{mount.target}"', VOLUMES_SETTING)
    else:
        body["Source"] = mount.source
    if bind := mount.bind_options:
        body["BindOptions"] = {"Propagation": bind.propagation}
    if tmpfs := mount.tmpfs_options:
        body["TmpfsOptions"] = {"SizeBytes": tmpfs.size, "Mode": tmpfs.mode}
    if volume := mount.volume_options:
        body["VolumeOptions"] = {"NoCopy": volume.no_copy, "Labels": volume.labels}
        if driver := volume.driver_config:
            body["VolumeOptions"]["DriverConfig"] = {"Name": driver.name, "Options": driver.options}
    return body
