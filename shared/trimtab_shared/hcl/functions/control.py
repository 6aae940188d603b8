"""Functions that take their arguments unevaluated: `try`, `can` and `convert`."""

from functools import partial

from trimtab_shared.hcl import syntax, types
from trimtab_shared.hcl.evaluator import attempt, evaluate_as
from trimtab_shared.hcl.scope import Callee, Scope
from trimtab_shared.hcl.source import HclError
from trimtab_shared.hcl.values import Value


def _try(call: syntax.FunctionCall, scope: Scope) -> Value:
    result = HclError("try() needs an argument", call.position)
    for argument in call.arguments:
        if not isinstance(result := attempt(argument, scope), HclError):
            return result
    raise result


def _can(call: syntax.FunctionCall, scope: Scope) -> bool:
    if len(call.arguments) != 1:
        raise HclError("can() takes one argument", call.position)
    return not isinstance(attempt(call.arguments[0], scope), HclError)


def _convert(call: syntax.FunctionCall, scope: Scope) -> Value:
    if len(call.arguments) != 2:
        raise HclError("convert() takes a value and a type", call.position)
    value, wanted = call.arguments
    return evaluate_as(partial(types.convert, to=types.read_type(wanted)), value, scope)


FUNCTIONS: dict[str, Callee] = {"try": _try, "can": _can, "convert": _convert}
