"""A job file's `variable`, `variables` and `locals` blocks."""

from collections.abc import Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from trimtab_shared import hcl
from trimtab_shared.hcl import (
    Attribute,
    Body,
    HclBlock,
    HclError,
    Position,
    Scope,
    SourceFile,
    syntax,
)
from trimtab_shared.hcl.evaluator import evaluate, evaluate_as
from trimtab_shared.hcl.types import ANY, Type, convert, read_type
from trimtab_shared.hcl.values import Value, kind_of, to_bool, to_string

_ENVIRONMENT_PREFIX = "NOMAD_VAR_"
_TYPE_OF_DEFAULT = {"a string": Type("string"), "a number": Type("number"), "a bool": Type("bool")}


class VariableInputs(Struct, frozen=True):
    """Values for variables. A flag wins over a file, and a file over the environment."""

    flags: Mapping[str, str]
    files: Sequence[tuple[str, bytes]]
    environ: Mapping[str, str]
    strict: bool  # whether a file may set only declared variables


class _Variable(Struct):
    name: str
    position: Position
    type: Type = ANY
    takes_plain_text: bool = True  # else a flag's value is an expression
    is_set: bool = False
    value: Value = None
    validations: list[HclBlock] = []

    def assign(self, expression: syntax.Expression, scope: Scope) -> None:
        try:
            self.value = evaluate_as(partial(convert, to=self.type), expression, scope)
        except HclError as error:
            raise HclError(f'variable "{self.name}": {error.message}', error.position) from None
        self.is_set = True

    def assign_text(self, text: str, origin: str, scope: Scope) -> None:
        if self.takes_plain_text:
            SourceFile.decode(text, origin)  # refuses what is not text
            self.assign(syntax.Literal(Position(SourceFile(origin, text), 0), text), scope)
        else:
            self.assign(hcl.parse_expression(text, origin), scope)


def bind_variables(body: Body, inputs: VariableInputs, scope: Scope) -> Scope:
    """Return `scope` with `var` and `local` added."""
    constants = replace(scope, keeps_unknown_names=False)
    variables = _declare(body, constants)
    _assign_inputs(variables, inputs, replace(constants, load_functions=None))
    if unset := [variable for variable in variables.values() if not variable.is_set]:
        names = ", ".join(f'"{variable.name}"' for variable in unset)
        message = f"no value for the variable {names}; use -var, -var-file or a default"
        raise HclError(message, unset[0].position)
    scope = scope.binding({"var": {name: each.value for name, each in variables.items()}})
    for variable in variables.values():
        for validation in variable.validations:
            _validate(variable, validation, scope)
    return _bind_locals(body, scope)


def _declare(body: Body, scope: Scope) -> dict[str, _Variable]:
    declared = [_read_variable(block, scope) for block in body.blocks_named("variable", 1)]
    for attribute in _attributes_of(body, "variables"):
        declared.append(_Variable(attribute.name, attribute.position))
        _set_default(declared[-1], attribute, scope)
    variables: dict[str, _Variable] = {}
    for variable in declared:
        if variables.setdefault(variable.name, variable) is not variable:
            raise HclError(f'the variable "{variable.name}" is declared twice', variable.position)
    return variables


def _read_variable(block: HclBlock, scope: Scope) -> _Variable:
    block.body.check_names(("type", "default", "description", "validation"))
    for inner in block.body.blocks:
        if inner.type != "validation":
            raise HclError(
                f'"{inner.type}" is not a block; write {inner.type} = ...', inner.position
            )
    attributes = block.body.attributes
    variable = _Variable(block.labels[0], block.position)
    variable.validations = block.body.blocks_named("validation")
    if "type" in attributes:
        variable.type = read_type(attributes["type"].expression)
        variable.takes_plain_text = variable.type.name in ("string", "number")
    if "default" in attributes:
        _set_default(variable, attributes["default"], scope, typed="type" in attributes)
    return variable


def _set_default(
    variable: _Variable, default: Attribute, scope: Scope, *, typed: bool = False
) -> None:
    variable.assign(default.expression, scope)
    if not typed:
        variable.type = _TYPE_OF_DEFAULT.get(kind_of(variable.value), ANY)
        variable.takes_plain_text = variable.type.name in ("string", "number")


def _assign_inputs(variables: dict[str, _Variable], inputs: VariableInputs, scope: Scope) -> None:
    def undeclared(name: str, position: Position) -> HclError:
        hint = hcl.did_you_mean(name, variables)
        return HclError(f'the job declares no variable "{name}"{hint}', position)

    for name, variable in variables.items():
        if (key := _ENVIRONMENT_PREFIX + name) in inputs.environ:
            variable.assign_text(inputs.environ[key], key, scope)
    for filename, data in inputs.files:
        file = hcl.parse(data, filename)
        _refuse_blocks(file, "a variable file")
        for name, attribute in file.attributes.items():
            if name in variables:
                variables[name].assign(attribute.expression, scope)
            elif inputs.strict:
                raise undeclared(name, attribute.position)
    for name, text in inputs.flags.items():
        if name not in variables:
            raise undeclared(name, Position(SourceFile("-var", name), 0))
        variables[name].assign_text(text, f"-var {name}", scope)


def _validate(variable: _Variable, validation: HclBlock, scope: Scope) -> None:
    validation.body.check_names(("condition", "error_message"))
    attributes = validation.body.attributes
    if len(attributes) != 2:
        raise HclError("a validation needs a condition and an error_message", validation.position)
    if not evaluate_as(to_bool, attributes["condition"].expression, scope):
        message = evaluate_as(to_string, attributes["error_message"].expression, scope)
        raise HclError(f'variable "{variable.name}": {message}', attributes["condition"].position)


def _bind_locals(body: Body, scope: Scope) -> Scope:
    """Evaluate each local after those that it refers to, whatever their order in the file."""
    attributes: dict[str, Attribute] = {}
    for attribute in _attributes_of(body, "locals"):
        if attributes.setdefault(attribute.name, attribute) is not attribute:
            raise HclError(f'the local "{attribute.name}" is set twice', attribute.position)
    needs = {
        name: [
            str(ref.keys[0].value) for ref in each.references if ref.name == "local" and ref.keys
        ]
        for name, each in attributes.items()
    }
    try:
        order = [name for name in TopologicalSorter(needs).static_order() if name in attributes]
    except CycleError as error:
        cycle = error.args[1]
        message = f"these locals refer to each other in a circle: {', '.join(cycle[:20])}"
        raise HclError(message, attributes[cycle[0]].position) from None
    known: dict[str, Value] = {}
    for name in order:
        # `local[key]` can name any of them, so it sees all that are known by now.
        sees_all = any(ref.name == "local" and not ref.keys for ref in attributes[name].references)
        scope.budget.spend(len(known) if sees_all else 0, attributes[name].position)
        visible = scope.binding({"local": dict(known) if sees_all else known})
        known[name] = evaluate(attributes[name].expression, visible)
    return scope.binding({"local": known})


def _attributes_of(body: Body, block_type: str) -> list[Attribute]:
    blocks = body.blocks_named(block_type)
    for block in blocks:
        _refuse_blocks(block.body, f"a {block_type} block")
    return [attribute for block in blocks for attribute in block.body.attributes.values()]


def _refuse_blocks(body: Body, where: str) -> None:
    if body.blocks:
        raise HclError(f"{where} holds only lines of NAME = VALUE", body.blocks[0].position)
