"""What an expression can see, and how much work it may do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from trimtab_shared.hcl.source import MAX_DEPTH, LimitError, Position
from trimtab_shared.hcl.syntax import FunctionCall
from trimtab_shared.hcl.values import Value

if TYPE_CHECKING:
    from pathlib import Path

MAX_STEPS = 500_000
CHARACTERS_PER_STEP = 64


class Budget:
    """How many more steps the evaluation of one file may take.

    A step is one expression, one element of a collection, or `CHARACTERS_PER_STEP` characters.
    """

    def __init__(self) -> None:
        self.left = MAX_STEPS

    def spend(self, steps: int, position: Position) -> None:
        self.left -= steps
        if self.left < 0:
            message = f"evaluating this file takes more than the limit of {MAX_STEPS:,} steps"
            raise LimitError(message, position)

    def spend_on(self, value: Value, position: Position, depth: int = 0) -> None:
        """Charge for the whole size of `value`.

        A value whose parts are shared can be far larger than the work that it took to build.
        """
        if isinstance(value, str):
            self.spend(len(value) // CHARACTERS_PER_STEP, position)
        elif isinstance(value, list | dict):
            if depth > MAX_DEPTH:
                raise LimitError(
                    f"a value is nested deeper than the limit of {MAX_DEPTH}", position
                )
            self.spend(len(value), position)
            for item in value if isinstance(value, list) else (*value, *value.values()):
                self.spend_on(item, position, depth + 1)


class Scope(Struct, frozen=True):
    variables: Mapping[str, Value] = {}
    load_functions: Callable[[], Mapping[str, Callee]] | None = None  # None forbids every call
    keeps_unknown_names: bool = True  # as `${name}`, for the scheduler or the agent to fill in
    base_dir: Path | None = None  # None keeps every function away from the disk
    budget: Budget = field(default_factory=Budget)

    def binding(self, variables: Mapping[str, Value]) -> Scope:
        return replace(self, variables={**self.variables, **variables})


# A function gets its call unevaluated, since some, such as `try`, choose what to evaluate.
Callee = Callable[[FunctionCall, Scope], Value]
