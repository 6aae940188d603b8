"""HCL, the language of job files, variable files, config files and ACL policies.

    body = parse(data, "agent.hcl", lenient=True)    # bytes or text; HCL, or HCL's JSON form
    body.check_names({"region", "server"})           # HclError, with the nearest valid key
    body.attributes["region"].value()                # str, int, float, bool, None, list or dict
    for block in body.blocks_named("plugin", labels=1):
        block.labels, block.body, block.position

Read blocks through `blocks_named`, since a block may be written as an attribute
(`server = { ... }`), and in JSON always is. `body.names()` lists every key with its position,
whichever way it was written. `lenient=True` also takes what HCL 1 allowed, as config files and
policies need: quoted or dotted keys, and keys separated by commas or spaces.

`Attribute.value(scope)` evaluates with the variables and functions of a `Scope`; `job_scope` has
those of a job file. A reference to an unknown name, such as `${meta.rack}`, stays as written.

Every failure is an `HclError(message, position)`. Its str() is `file:line:column: message`, the
source line and a caret. `did_you_mean(key, valid)` words a hint with the nearest valid key.
"""

from trimtab_shared.hcl.body import Attribute, Body, HclBlock
from trimtab_shared.hcl.job_functions import job_scope
from trimtab_shared.hcl.json_form import is_json, parse_json
from trimtab_shared.hcl.parser import parse_body, parse_expression
from trimtab_shared.hcl.scope import Scope
from trimtab_shared.hcl.source import HclError, Position, SourceFile
from trimtab_shared.hcl.spelling import did_you_mean, nearest

__all__ = [
    "Attribute",
    "Body",
    "HclBlock",
    "HclError",
    "Position",
    "Scope",
    "SourceFile",
    "did_you_mean",
    "job_scope",
    "nearest",
    "parse",
    "parse_expression",
]


def parse(data: bytes | str, filename: str, *, lenient: bool = False) -> Body:
    """Read a whole file. It is taken for JSON when it starts with a brace."""
    source = SourceFile.decode(data, filename)
    if is_json(source):
        return Body.of_object(parse_json(source))
    return parse_body(source, lenient=lenient)
