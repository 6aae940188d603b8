"""How a Python function is called from HCL."""

import unicodedata
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.evaluator import evaluate
from trimtab_shared.hcl.scope import CHARACTERS_PER_STEP, Scope
from trimtab_shared.hcl.source import HclError, Position
from trimtab_shared.hcl.values import Value, to_list

Conversion: TypeAlias = Callable[[Value], Any]


class Caller(Struct, frozen=True):
    """The context of a function call: its scope and its position.

    A function takes one if it reads files, or if its work can far exceed the size of its arguments.
    """

    scope: Scope
    position: Position

    def spend(self, steps: int = 0, *, characters: int = 0) -> None:
        """Charge work to the file's budget. Call it before doing the work."""
        self.scope.budget.spend(steps + characters // CHARACTERS_PER_STEP, self.position)


class Function:
    """Wraps a Python function for HCL: it converts each argument, and then calls `run`.

    A ValueError from either step is raised as an `HclError` at the position of the call.
    """

    def __init__(
        self,
        run: Callable[..., Value],
        *required: Conversion,
        optional: Conversion | None = None,
        rest: Conversion | None = None,
        takes_caller: bool = False,
    ) -> None:
        self._run = run
        self._required = required
        self._extra = optional or rest
        self._most = None if rest else len(required) + bool(optional)
        self._takes_caller = takes_caller

    def __call__(self, call: syntax.FunctionCall, scope: Scope) -> Value:
        arguments = [evaluate(argument, scope) for argument in call.arguments]
        caller = Caller(scope, call.position)
        try:
            if call.expands_last:
                arguments += to_list(arguments.pop())
            converted = self._convert(arguments)
            result = self._run(caller, *converted) if self._takes_caller else self._run(*converted)
        except (ValueError, OSError) as error:
            raise HclError(f"{call.name}(): {error}", call.position) from None
        scope.budget.spend_on(result, call.position)
        return unicodedata.normalize("NFC", result) if isinstance(result, str) else result

    def _convert(self, arguments: list[Value]) -> list[Any]:
        least, given = len(self._required), len(arguments)
        if given < least or (self._most is not None and given > self._most):
            more = " or more" if self._most is None else f" or {self._most}" * (self._most > least)
            raise ValueError(f"the number of arguments must be {least}{more}, not {given}")
        conversions = (*self._required, *[self._extra or anything] * (given - least))
        return [convert(each) for convert, each in zip(conversions, arguments, strict=True)]


def anything(value: Value) -> Value:
    return value
