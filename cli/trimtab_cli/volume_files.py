"""A host volume's specification, in HCL or JSON, as the API takes it."""

from trimtab_cli.api import Json
from trimtab_cli.errors import CliError
from trimtab_cli.inputs import file_name, read_bytes
from trimtab_shared import hcl
from trimtab_shared.config.kinds import parse_size

_TEXTS = {
    "type": "Type",
    "id": "ID",
    "namespace": "Namespace",
    "name": "Name",
    "plugin_id": "PluginID",
    "node_id": "NodeID",
    "node_pool": "NodePool",
    "host_path": "HostPath",
}
_SIZES = {
    "capacity": "CapacityBytes",
    "capacity_min": "RequestedCapacityMinBytes",
    "capacity_max": "RequestedCapacityMaxBytes",
}
_CAPABILITY = {"access_mode": "AccessMode", "attachment_mode": "AttachmentMode"}
_CONSTRAINT = {"attribute": "LTarget", "operator": "Operand", "value": "RTarget"}


def read_volume(path: str) -> Json:
    try:
        body = hcl.parse(read_bytes(path), file_name(path), lenient=True)
        volume = _fields(body, _TEXTS)
        if volume.pop("Type", "") != "host":
            raise CliError(f'{file_name(path)}: a volume needs type = "host"; there is no CSI.')
        body.check_names({*_TEXTS, *_SIZES, "capability", "constraint", "parameters"})
        for key in _SIZES.keys() & body.attributes.keys():
            volume[_SIZES[key]] = _size(body.attributes[key])
        return volume | {
            "RequestedCapabilities": _blocks(body, "capability", _CAPABILITY),
            "Constraints": _blocks(body, "constraint", _CONSTRAINT),
            "Parameters": {
                name: _text(attribute)
                for block in body.blocks_named("parameters")
                for name, attribute in block.body.attributes.items()
            },
        }
    except hcl.HclError as error:
        raise CliError(str(error)) from None


def _blocks(body: hcl.Body, name: str, keys: dict[str, str]) -> list[Json]:
    blocks = body.blocks_named(name)
    for block in blocks:
        block.body.check_names(set(keys))
    return [_fields(block.body, keys) for block in blocks]


def _fields(body: hcl.Body, keys: dict[str, str]) -> Json:
    return {keys[key]: _text(each) for key, each in body.attributes.items() if key in keys}


def _text(attribute: hcl.Attribute) -> str:
    value = attribute.value()
    if not isinstance(value, str | int):
        raise hcl.HclError("this must be a string or a whole number", attribute.position)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _size(attribute: hcl.Attribute) -> int:
    try:
        return parse_size(_text(attribute))
    except ValueError as error:
        raise hcl.HclError(str(error), attribute.position) from None
