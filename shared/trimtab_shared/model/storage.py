"""Which of a group's mounts hold data that outlives its allocations."""

from collections.abc import Iterable
from posixpath import normpath

from trimtab_shared.model.drivers import describe_driver
from trimtab_shared.model.job import Group, VolumeRequest

# Devices, the kernel's files, and the runtime files of the host's daemons.
_NO_DATA = ("/dev", "/proc", "/sys", "/run", "/var/run")
_REMOVABLE_DISKS = ("/run/media", "/var/run/media")
_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2"}
    | {f"fuse.{name}" for name in ("ceph-fuse", "glusterfs", "juicefs", "s3fs", "gcsfuse", "sshfs")}
)


def written_volumes(group: Group) -> tuple[VolumeRequest, ...]:
    """The host volumes that a task may write to, and those that ask to be `sticky`."""
    written = {m.volume for task in group.tasks for m in task.volume_mounts if not m.read_only}
    interpolated = any("${" in name for name in written)
    return tuple(
        volume
        for name, volume in group.volumes.items()
        if volume.sticky or (not volume.read_only and (name in written or interpolated))
    )


def written_mounts(group: Group) -> tuple[str, ...]:
    """The host paths and Docker volumes to which a task may write data."""
    sources = (s for t in group.tasks for s in describe_driver(t.driver).written_storage(t.config))
    return tuple(dict.fromkeys(filter(may_hold_data, sources)))


def may_hold_data(path: str) -> bool:
    """Whether a host path may hold data: False if it looks like a socket or a device."""
    if path.endswith((".sock", ".socket")):
        return False
    return not is_under(path, _NO_DATA) or is_under(path, _REMOVABLE_DISKS)


def network_mounts(mounts: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Return the mount points of network file systems that have no local mount beneath them.

    `mounts` holds each of a host's mount points with its file system's type.
    """
    types = dict(mounts)  # a later mount hides an earlier one
    local = [path for path, kind in types.items() if kind not in _NETWORK_FILE_SYSTEMS]
    remote = (path for path, kind in types.items() if kind in _NETWORK_FILE_SYSTEMS)
    return tuple(sorted(path for path in remote if not any(is_under(p, [path]) for p in local)))


def is_under(path: str, directories: Iterable[str]) -> bool:
    return any(f"{normpath(path)}/".startswith(f"{each.rstrip('/')}/") for each in directories)
