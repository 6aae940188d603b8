"""Dynamic host volumes. The agent keeps the record of its own, and reports them with its node."""

import msgspec

from trimtab_shared.model.base import Spec
from trimtab_shared.model.placement import Constraint

MKDIR = "mkdir"
MKDIR_ATTRIBUTE = "plugins.host_volume.mkdir.version"  # set by an agent that has dynamic volumes


class VolumeCapability(Spec, frozen=True, kw_only=True):
    access_mode: str = "single-node-writer"
    attachment_mode: str = "file-system"


class DynamicVolume(msgspec.Struct, frozen=True, kw_only=True):
    """It is stored on both sides: add a field only with a default."""

    id: str
    namespace: str
    name: str
    plugin: str = ""  # empty for a registered path, whose files are never deleted
    path: str = ""  # the agent chooses it for a plugin
    read_only: bool = False
    capacity_bytes: int = 0  # as it was registered
    min_bytes: int = 0  # the free space that its file system must have when it is created
    parameters: dict[str, str] = {}
    capabilities: tuple[VolumeCapability, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    create_time: int = 0
    modify_time: int = 0


class MkdirParameters(msgspec.Struct, frozen=True):
    mode: int = 0o700
    uid: int = -1  # -1 leaves the agent as the owner
    gid: int = -1


def parse_mkdir_parameters(parameters: dict[str, str]) -> MkdirParameters:
    """Raises `ValueError`, with a message for the user."""
    numbers = {}
    for name, text in parameters.items():
        if name not in MkdirParameters.__struct_fields__:
            raise ValueError(f'mkdir takes the parameters mode, uid and gid, not "{name}"')
        base, end = (8, 0o10000) if name == "mode" else (10, 2**32 - 1)
        try:
            numbers[name] = int(text, base)
        except ValueError:
            numbers[name] = -1
        if not 0 <= numbers[name] < end:
            kind = 'an octal mode such as "0750"' if name == "mode" else "a numeric ID"
            raise ValueError(f'the parameter {name} must be {kind}, not "{text}"')
    return MkdirParameters(**numbers)
