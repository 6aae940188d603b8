"""A request to create or register a host volume: its checks, and the choice of its node."""

import re

from trimtab_server.state.attributes import value_of
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.node import Node
from trimtab_shared.model.base import Spec
from trimtab_shared.model.placement import Constraint
from trimtab_shared.model.volumes import (
    MKDIR,
    MKDIR_ATTRIBUTE,
    DynamicVolume,
    VolumeCapability,
    parse_mkdir_parameters,
)
from trimtab_shared.operators import OPERANDS, holds

_NAME = re.compile(r"[^\x00-\x20\x7f/$]{1,128}")
_WRITERS = ("single-node-writer", "single-node-multi-writer")
_READERS = "single-node-reader-only"
_MOST_ENTRIES = 32  # of constraints, capabilities or parameters: the node's record holds them


class VolumeSpec(Spec, frozen=True, kw_only=True):
    id: str = ""  # of the volume to update
    namespace: str = ""
    name: str = ""
    plugin_id: str = ""
    node_id: str = ""
    node_pool: str = ""
    host_path: str = ""
    capacity_bytes: int = 0
    requested_capacity_min_bytes: int = 0
    requested_capacity_max_bytes: int = 0
    requested_capabilities: tuple[VolumeCapability, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    parameters: dict[str, str] = {}


def to_volume(
    spec: VolumeSpec, id: str, namespace: str, now: int, *, create: bool
) -> DynamicVolume:
    """Returns the volume that `spec` asks to create, or else to register. Raises `Refused`."""
    if not _NAME.fullmatch(spec.name):
        raise Refused("a volume's name has 1 to 128 characters, and no space, / or $")
    if spec.requested_capacity_max_bytes:
        raise Refused("trimtab cannot hold a directory to capacity_max: leave it out")
    if (
        max(map(len, (spec.constraints, spec.requested_capabilities, spec.parameters)))
        > _MOST_ENTRIES
    ):
        raise Refused(
            f"a volume has at most {_MOST_ENTRIES} constraints, capabilities or parameters"
        )
    for constraint in spec.constraints:
        if constraint.operand not in OPERANDS:
            raise Refused(f'a volume\'s constraint cannot have the operator "{constraint.operand}"')
    if create:
        _check_plugin(spec)
    elif not (spec.node_id or spec.id) or not spec.host_path.startswith("/"):
        raise Refused("to register a volume, give its node_id and an absolute host_path")
    capabilities = spec.requested_capabilities or (VolumeCapability(),)
    return DynamicVolume(
        id=id,
        namespace=namespace,
        name=spec.name,
        plugin=MKDIR if create else "",
        path="" if create else spec.host_path,
        read_only=_is_read_only(capabilities),
        capacity_bytes=0 if create else spec.capacity_bytes,
        min_bytes=spec.requested_capacity_min_bytes,
        parameters=spec.parameters,
        capabilities=capabilities,
        constraints=spec.constraints,
        create_time=now,
        modify_time=now,
    )


def _check_plugin(spec: VolumeSpec) -> None:
    if spec.plugin_id != MKDIR:
        raise Refused(f'plugin_id must be "{MKDIR}", the only plugin, not "{spec.plugin_id}"')
    try:
        parse_mkdir_parameters(spec.parameters)
    except ValueError as error:
        raise Refused(str(error)) from None


def _is_read_only(capabilities: tuple[VolumeCapability, ...]) -> bool:
    modes = {c.access_mode for c in capabilities if c.attachment_mode in ("", "file-system")}
    if modes.isdisjoint((*_WRITERS, _READERS)):
        raise Refused(
            'a volume needs a capability with attachment_mode = "file-system" and an access_mode '
            f"that trimtab can enforce: {', '.join(_WRITERS)} or {_READERS}"
        )
    return modes.isdisjoint(_WRITERS)


def why_not_on(node: Node, spec: VolumeSpec) -> str:
    """Returns why a new volume cannot be on `node`, or "" if it can."""
    info = node.info
    if MKDIR_ATTRIBUTE not in info.attributes:
        return "its agent needs an upgrade"
    if node.status != "ready" or not (spec.node_id or node.eligible):
        return "it is down or ineligible"
    if spec.node_pool not in ("", "all", info.node_pool):
        return f'it is not in the pool "{spec.node_pool}"'
    if spec.name in (*info.host_volumes, *(each.name for each in info.dynamic_volumes)):
        return "it has a volume of that name"
    for each in spec.constraints:
        if not holds(each.operand, value_of(node, each.left), value_of(node, each.right)):
            return f"it fails the constraint {each.left} {each.operand} {each.right}".rstrip()
    return ""
