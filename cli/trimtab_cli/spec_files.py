"""Small specifications, such as a variable's or a namespace's, written in HCL or JSON."""

from collections.abc import Mapping
from typing import Any

from trimtab_cli.api import Json
from trimtab_cli.errors import CliError
from trimtab_cli.inputs import file_name, read_bytes

_SET_BY_THE_SERVER = ("CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime", "Hash")


def read_document(path: str, fields: Mapping[str, type]) -> Json:
    """Return the file's values under the API's names, which `fields` gives with their types.

    A key may be spelt as in the API (`ModifyIndex`) or as in HCL (`modify_index`). What the server
    printed can be read back: its own fields, and those that it left empty, are ignored.
    """
    from trimtab_shared import hcl

    names = {name.lower(): name for name in (*_SET_BY_THE_SERVER, *fields)}
    document: Json = {}
    try:
        body = hcl.parse(read_bytes(path), file_name(path), lenient=True)
        for key, position in body.names():
            value: Any
            if key in body.attributes:
                value = body.attributes[key].value()
            else:
                inner = (block.body.attributes for block in body.blocks_named(key))
                value = {name: each.value() for block in inner for name, each in block.items()}
            name = names.get(key.replace("_", "").lower(), "")
            if not name and value:
                hint = hcl.did_you_mean(key, [field.lower() for field in fields])
                raise hcl.HclError(f'unknown key "{key}"{hint}', position)
            if name in fields and value is not None:
                if not isinstance(value, fields[name]):
                    kind = {str: "a string", int: "a number", dict: "a map"}[fields[name]]
                    raise hcl.HclError(f'"{key}" must be {kind}', position)
                document[name] = _strings(value) if isinstance(value, dict) else value
    except hcl.HclError as error:
        raise CliError(str(error)) from None
    return document


def _strings(values: Json) -> dict[str, str]:
    for key, value in values.items():
        if value is None or isinstance(value, list | dict):
            raise CliError(f"The value of {key!r} must be a string, a number or a boolean.")
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in values.items()
    }
