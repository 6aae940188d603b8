"""The HCL that an agent evaluates in the strings of a task's `config`, at each start."""

from collections.abc import Mapping

from trimtab_shared.hcl import syntax, values
from trimtab_shared.hcl.evaluator import evaluate, evaluate_as
from trimtab_shared.hcl.functions import FUNCTIONS
from trimtab_shared.hcl.functions.base import Function, anything
from trimtab_shared.hcl.parser import parse_unquoted
from trimtab_shared.hcl.scope import Scope
from trimtab_shared.hcl.values import Value


def _has_index(collection: Value, key: Value) -> bool:
    try:
        values.element_of(collection, key)
    except ValueError:
        return False
    return True


# The functions that Nomad has on a node. None reads a file or gives a different result each time.
_OF_JOB_FILES = (
    *("abs", "coalesce", "concat", "jsondecode", "jsonencode", "length", "lower", "max", "min"),
    *("reverse", "strlen", "substr", "upper"),
)
_FUNCTIONS = {name: FUNCTIONS[name] for name in _OF_JOB_FILES} | {
    "hasindex": Function(_has_index, anything, anything),
    "int": Function(int, values.to_number),
}


def node_scope(variables: Mapping[str, str]) -> Scope:
    """A scope in which `a.b` and `env["a.b"]` are both the variable "a.b".

    A name that other names continue, as `attr.driver.docker` is, can be read only through `env`.
    """
    tree: dict[str, Value] = {}
    for name in sorted(variables):
        *parents, last = name.split(".")
        level = tree
        for parent in parents:
            if not isinstance(below := level.get(parent), dict):
                below = level[parent] = {}
            level = below
        level[last] = variables[name]
    return Scope(tree | {"env": dict(variables)}, lambda: _FUNCTIONS, keeps_unknown_names=False)


def evaluate_text(text: str, scope: Scope) -> Value:
    """Evaluate the `${...}` and `%{...}` in `text`. Raises `HclError`.

    A text that is one `${...}` may give a list or a map. Anything else gives a string.
    """
    return evaluate_as(_as_setting, parse_unquoted(text, "config"), scope)


def computed_parts(text: str, scope: Scope) -> list[str]:
    """Return each string that an expression in `text` gives. Raises `HclError`."""
    whole = parse_unquoted(text, "config")
    parts = whole.parts if isinstance(whole, syntax.StringTemplate) else (whole,)
    results = [evaluate(part, scope) for part in parts if not isinstance(part, syntax.Literal)]
    strings = []
    while results:
        if isinstance(result := results.pop(), list | dict):
            results += result.values() if isinstance(result, dict) else result
        elif result is not None:
            strings.append(values.to_string(result))
    return strings


def _as_setting(value: Value) -> Value:
    return value if isinstance(value, list | dict) else values.to_string(value)
