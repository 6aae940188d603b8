"""Functions of numbers."""

import math
import re
import string

from trimtab_shared.hcl.functions.base import Function
from trimtab_shared.hcl.values import DECIMALS, Number, to_int, to_number, to_string

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


def _parse_int(text: Number | str, base: int) -> Number:
    if not 2 <= base <= len(_DIGITS):
        raise ValueError(f"the base must be from 2 to {len(_DIGITS)}")
    if not isinstance(text, str):
        raise ValueError("the first argument must be a string")
    match = re.fullmatch(
        f"([+-]?)([{_DIGITS[:base]}]{{1,512}})", text.lower() if base <= 36 else text
    )
    if match is None:
        raise ValueError(f'"{to_string(text)[:60]}" is not a whole number in base {base}')
    number = 0
    for digit in match[2]:
        number = number * base + _DIGITS.index(digit)
    return to_number(-number if match[1] == "-" else number)


FUNCTIONS = {
    "abs": Function(lambda number: to_number(DECIMALS.abs(number)), to_number),
    "ceil": Function(math.ceil, to_number),
    "floor": Function(math.floor, to_number),
    "log": Function(lambda x, base: to_number(math.log(x) / math.log(base)), to_number, to_number),
    "max": Function(lambda *numbers: max(numbers), to_number, rest=to_number),
    "min": Function(lambda *numbers: min(numbers), to_number, rest=to_number),
    "parseint": Function(_parse_int, lambda text: text, to_int),
    "pow": Function(lambda x, power: to_number(math.pow(x, power)), to_number, to_number),
    "signum": Function(lambda number: (number > 0) - (number < 0), to_int),
}
