"""Users' regular expressions: Go's syntax, matched in linear time by RE2."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    """Return a pattern with the methods of `re.Pattern`, or raise ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2**20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(f'"{pattern}" is not a regular expression: {text}') from None
