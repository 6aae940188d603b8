"""Go's formatting and escaping of values, done by gotpl.

gotpl offers these functions only inside a template, so each call renders a fixed one-line template
with the values as its data. A user's text never becomes part of that template.
"""

from functools import lru_cache

import gotpl

from trimtab_shared.gotemplate.values import Stringer


def format_value(value: object) -> str:
    """The text that `{{ value }}` prints."""
    if value is None:
        return "<no value>"
    if isinstance(value, str) or type(value) is int:  # most values, and much faster
        return str(value)
    return format_with("print", value)


def printf(layout: str, *values: object) -> str:
    return format_with("printf", layout, *map(_operand, values))


def format_with(function: str, /, *values: object) -> str:
    """Call `print`, `printf`, `println`, `html`, `js` or `urlquery`."""
    template = _calling(function, tuple(value is None for value in values))
    try:
        return template.render({f"v{index}": value for index, value in enumerate(values)})
    except gotpl.TemplateExecutionError as error:
        # The original error, such as a MemoryError, has no position in the one-line template.
        cause: BaseException = error
        while isinstance(cause, gotpl.TemplateExecutionError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


@lru_cache(maxsize=256)
def _calling(function: str, is_nil: tuple[bool, ...]) -> gotpl.Template:
    arguments = ("nil" if nil else f".v{index}" for index, nil in enumerate(is_nil))
    return gotpl.Template("{{" + " ".join((function, *arguments)) + "}}")


class _Elements(list[object]):
    """A list whose elements are each formatted with the verb, as in `printf "%q" .Tags`."""

    def __go_format__(self, spec: gotpl.GoFormatSpec) -> str:
        precision = "" if spec.precision is None else f".{spec.precision}"
        layout = f"%{spec.flags}{spec.width or ''}{precision}{spec.verb}"
        return "[" + " ".join(printf(layout, element) for element in self) + "]"


def _operand(value: object) -> object:
    if isinstance(value, list):
        return _Elements(value)
    return str(value) if isinstance(value, Stringer) else value
