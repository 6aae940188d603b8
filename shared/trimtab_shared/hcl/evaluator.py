"""Evaluates expressions to values."""

import operator
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from trimtab_shared.hcl import syntax, values
from trimtab_shared.hcl.arithmetic import STEPS_PER_FRACTION, calculate
from trimtab_shared.hcl.scope import Scope
from trimtab_shared.hcl.source import MAX_DEPTH, HclError, LimitError, Position
from trimtab_shared.hcl.spelling import did_you_mean
from trimtab_shared.hcl.values import DECIMALS, Value, to_bool, to_number, to_string

_T = TypeVar("_T")

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def evaluate(expression: syntax.Expression, scope: Scope) -> Value:
    """Evaluate, and charge the value's whole size to the budget, so that it is safe to walk."""
    value = _value(expression, scope)
    scope.budget.spend_on(value, expression.position)
    return value


def evaluate_as(convert: Callable[[Value], _T], expression: syntax.Expression, scope: Scope) -> _T:
    """Evaluate and convert. A failed conversion raises `HclError` at the expression's position."""
    value = evaluate(expression, scope)
    try:
        return convert(value)
    except ValueError as error:
        raise HclError(str(error), expression.position) from None


def attempt(expression: syntax.Expression, scope: Scope) -> Value | HclError:
    """Evaluate, and return an error instead of raising it."""
    try:
        return evaluate(expression, scope)
    except LimitError:
        raise
    except HclError as error:
        scope.budget.spend(100, expression.position)  # building an error message is slow
        return error


def _value(expression: syntax.Expression, scope: Scope) -> Value:
    scope.budget.spend(1, expression.position)
    try:
        return _RULES[type(expression)](expression, scope)
    except ValueError as error:
        raise HclError(str(error), expression.position) from None
    except ArithmeticError:
        raise HclError("the result is not a number in range", expression.position) from None
    except RecursionError:
        raise LimitError("nested deeper than the limit allows", expression.position) from None


def _reference(node: syntax.Reference, scope: Scope) -> Value:
    if node.name in scope.variables:
        return _traverse(scope.variables[node.name], node.keys, scope)
    if not scope.keeps_unknown_names:
        message = f'"{node.name}" is not known here; put text in quotes, with "${{" as "$${{"'
        raise HclError(message, node.position)
    return _as_written(node)


def _as_written(node: syntax.Reference) -> str:
    """Return a reference as `${name}`, for the scheduler or the agent to resolve later."""
    text, start, end = node.position.source.text, node.position.offset, node.end
    before, after = text[max(start - 80, 0) : start], text[end : end + 80]
    opening, closing = before.rstrip(" "), after.lstrip(" ")
    if opening.endswith("${") and closing.startswith("}"):
        start -= len(before) - len(opening)
        end += len(after) - len(closing)
    return "${" + text[start:end] + "}"


def _traverse(
    value: Value, steps: Sequence[syntax.Expression], scope: Scope, depth: int = 0
) -> Value:
    index = 0
    while index < len(steps):
        step = steps[index]
        index += 1
        if not isinstance(step, syntax.Splat):
            value = _element(value, evaluate(step, scope), step.position)
            continue
        if depth > MAX_DEPTH:
            raise LimitError(f"more splats than the limit of {MAX_DEPTH}", step.position)
        end = len(steps) if step.reach is None else index + step.reach
        items = value if isinstance(value, list) else [] if value is None else [value]
        scope.budget.spend(len(items) + end - index, step.position)
        each, index = steps[index:end], end
        value = [_traverse(item, each, scope, depth + 1) for item in items]
    return value


def _element(collection: Value, key: Value, position: Position) -> Value:
    try:
        return values.element_of(collection, key)
    except ValueError as error:
        raise HclError(str(error), position) from None


def _object(node: syntax.Object, scope: Scope) -> Value:
    return {evaluate_as(to_string, key, scope): _value(item, scope) for key, item in node.items}


def _unary(node: syntax.Unary, scope: Scope) -> Value:
    if node.operator == "!":
        return not evaluate_as(to_bool, node.operand, scope)
    return to_number(DECIMALS.minus(evaluate_as(to_number, node.operand, scope)))


def _operation(node: syntax.Operation, scope: Scope) -> Value:
    left = evaluate(node.first, scope)
    for symbol, operand in node.rest:
        if symbol in ("==", "!="):
            equal = values.identity(left) == values.identity(evaluate(operand, scope))
            left = equal == (symbol == "==")
        elif symbol in ("&&", "||"):
            both = to_bool(left), evaluate_as(to_bool, operand, scope)
            left = all(both) if symbol == "&&" else any(both)
        else:
            left, right = to_number(left), evaluate_as(to_number, operand, scope)
            if symbol in _ORDER:
                left = _ORDER[symbol](left, right)
                continue
            if symbol == "/" or not (isinstance(left, int) and isinstance(right, int)):
                scope.budget.spend(STEPS_PER_FRACTION, operand.position)
            left = calculate(symbol, left, right)
    return left


def _conditional(node: syntax.Conditional, scope: Scope) -> Value:
    taken, other = node.if_true, node.if_false
    if not evaluate_as(to_bool, node.condition, scope):
        taken, other = other, taken
    result = evaluate(taken, scope)
    if isinstance(result, str) and isinstance(other, syntax.StringTemplate):
        return result
    # The other arm may fail; if it does not, it affects the result's type.
    alternative = attempt(other, scope)
    return result if isinstance(alternative, HclError) else values.unify([result, alternative])[0]


def _iterations(loop: syntax.Loop, scope: Scope) -> Iterator[Scope]:
    for key, value in evaluate_as(values.entries, loop.collection, scope):
        names = {loop.key_name: key} if loop.key_name else {}
        yield scope.binding({**names, loop.value_name: value})


def _for(node: syntax.For, scope: Scope) -> Value:
    iterations = (
        inner
        for inner in _iterations(node.loop, scope)
        if node.condition is None or evaluate_as(to_bool, node.condition, inner)
    )
    if node.key is None:
        return [_value(node.value, inner) for inner in iterations]
    result: dict[str, Value] = {}
    for inner in iterations:
        key, value = evaluate_as(to_string, node.key, inner), _value(node.value, inner)
        if node.groups:
            result.setdefault(key, []).append(value)
        elif key in result:
            message = f'two items have the key "{key}"; put ... after the value to group them'
            raise HclError(message, node.key.position)
        else:
            result[key] = value
    return result


def _template(node: syntax.StringTemplate, scope: Scope) -> str:
    text = "".join([evaluate_as(to_string, part, scope) for part in node.parts])
    return unicodedata.normalize("NFC", text)


def _template_for(node: syntax.TemplateFor, scope: Scope) -> str:
    return "".join([_value(node.body, inner) for inner in _iterations(node.loop, scope)])


def _call(node: syntax.FunctionCall, scope: Scope) -> Value:
    if scope.load_functions is None:
        raise HclError(f"functions such as {node.name}() cannot be used here", node.position)
    functions = scope.load_functions()
    if node.name not in functions:
        hint = did_you_mean(node.name, functions)
        raise HclError(f'there is no function "{node.name}"{hint}', node.position)
    return functions[node.name](node, scope)


_RULES: dict[type, Callable[[Any, Scope], Value]] = {
    syntax.Literal: lambda node, scope: node.value,
    syntax.Reference: _reference,
    syntax.Traversal: lambda node, scope: _traverse(_value(node.subject, scope), node.steps, scope),
    syntax.Tuple: lambda node, scope: [_value(item, scope) for item in node.items],
    syntax.Object: _object,
    syntax.FunctionCall: _call,
    syntax.Unary: _unary,
    syntax.Operation: _operation,
    syntax.Conditional: _conditional,
    syntax.For: _for,
    syntax.StringTemplate: _template,
    syntax.TemplateFor: _template_for,
}
