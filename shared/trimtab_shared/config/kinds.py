"""The kinds of value that config keys take. The loader checks a value by its field's type."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta


class Block(msgspec.Struct, frozen=True, kw_only=True):
    """A block of a config file, with a field for each key. A block's label is one more key."""

    # Nomad's keys for this block that trimtab accepts, with a warning, and does not act on.
    NO_EFFECT: ClassVar[str] = ""


class Text(msgspec.Struct, frozen=True):
    """Marks a value that is written as text. `parse` raises ValueError on a mistake."""

    parse: Callable[[str], Any]


def _duration(text: str) -> int:
    from trimtab_shared.durations import parse_duration

    return parse_duration(text)


def parse_ports(text: str) -> tuple[int, ...]:
    """`"22,8000-8002"` is 22, 8000, 8001 and 8002."""
    ports: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        first, dash, last = map(str.strip, part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and 0 < int(first) <= int(last) <= 65535):
            raise ValueError(f"{part!r} is not a port, or a range such as 8000-8100")
        ports.update(range(int(first), int(last) + 1))
    return tuple(sorted(ports))


def parse_size(text: str) -> int:
    """`"2 MB"` is 2,000,000 bytes, and `"2MiB"` is 2,097,152."""
    number = text.lower().rstrip("kmgtib")
    unit = text.lower()[len(number) :].removesuffix("b")
    try:
        power = ("", "k", "m", "g", "t").index(unit.removesuffix("i"))
        return int(float(number) * (1024 if unit.endswith("i") else 1000) ** power)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a size such as 100MB or 2GiB") from None


Duration = Annotated[int, Meta(ge=0), Text(_duration)]  # nanoseconds
Interval = Annotated[int, Meta(gt=0), Text(_duration)]  # a duration that cannot be zero
Size = Annotated[int, Meta(ge=0), Text(parse_size)]  # bytes
PortList = Annotated[tuple[int, ...], Text(parse_ports)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Name = Annotated[str, Meta(min_length=1)]
