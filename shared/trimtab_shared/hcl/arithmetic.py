"""Arithmetic as HCL does it: in binary floating point of 512 bits, so that 1 / 3 * 3 is 1.

A number with a fraction is kept as the shortest decimal that stands for its binary value.
"""

import operator
from bisect import bisect_left
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from trimtab_shared.hcl.values import DECIMALS, Number, to_number

_BITS = 512
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    # The sign is that of the left side.
    "%": lambda left, right: (abs(left) % abs(right)) * (-1 if left < 0 else 1) if right else left,
}
STEPS_PER_FRACTION = 200


def calculate(symbol: str, left: Number, right: Number) -> Number:
    if symbol == "/" and right == 0:
        raise ValueError("division by zero")
    if symbol != "/" and isinstance(left, int) and isinstance(right, int):
        return to_number(_OPERATIONS[symbol](left, right))
    result = _rounded(_OPERATIONS[symbol](_rounded(left), _rounded(right)))
    if result.denominator == 1:
        return to_number(result.numerator)

    def with_digits(digits: int) -> Decimal:
        return Context(prec=digits).divide(result.numerator, result.denominator)

    lengths = range(1, DECIMALS.prec)
    fewest = 1 + bisect_left(lengths, True, key=lambda n: _rounded(with_digits(n)) == result)
    return to_number(with_digits(fewest))


def _rounded(number: Number | Fraction) -> Fraction:
    exact = Fraction(number)
    scale = Fraction(2) ** (_BITS - exact.numerator.bit_length() + exact.denominator.bit_length())
    if abs(exact * scale) >= 2**_BITS:
        scale /= 2
    return round(exact * scale) / scale
