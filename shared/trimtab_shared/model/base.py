"""What every part of a job has in common."""

from typing import Any

import msgspec

# Every duration and every instant is an integer of nanoseconds, as in Nomad's JSON.
MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

# A block that parses but that trimtab does not run. It is kept so that it can be refused by name.
Opaque = dict[str, Any]

_CAPITALS = frozenset({"id", "mb", "cpu", "dns", "ip", "cidr", "tls", "grpc", "cni", "csi", "ui"})


def wire_name(field: str) -> str:
    """`memory_max_mb` is `MemoryMaxMB` in JSON."""
    return "".join(w.upper() if w in _CAPITALS else w.capitalize() for w in field.split("_"))


class Spec(msgspec.Struct, frozen=True, kw_only=True, gc=False, rename=wire_name):
    """A record whose JSON form is public. Subclasses repeat `frozen` and `kw_only`.

    The garbage collector does not track it (`gc=False`), so it must never be part of a reference
    cycle.
    """
