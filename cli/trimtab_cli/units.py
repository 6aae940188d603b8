"""Counts, times and sizes as people read them."""

from datetime import datetime

SECOND = 10**9


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time in its two largest units: `45s`, `3m20s`, `2d4h`."""
    whole = int(abs(seconds))
    for size, unit, smaller, smaller_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // smaller
            return f"{whole // size}{unit}" + (f"{rest}{smaller_unit}" if rest else "")
    return f"{whole}s"


def epoch_seconds(moment: int | str | None) -> float | None:
    """Convert a time from the API to seconds since the epoch, or to None for "never".

    The API gives a time as nanoseconds or in RFC 3339, and "never" as zero of either.
    """
    if isinstance(moment, str) and moment:
        seconds = 0.0 if moment.startswith("0001-") else datetime.fromisoformat(moment).timestamp()
    else:
        seconds = int(moment or 0) / SECOND
    return seconds if seconds > 0 else None


def relative(seconds: float, now: float) -> str:
    return f"in {span(seconds - now)}" if seconds - now >= 1 else f"{span(now - seconds)} ago"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def size(number: float) -> str:
    """Format a number of bytes, such as `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.1f}".removesuffix(".0") + f" {unit}"
        number /= 1024
    return f"{number:.1f} TiB"


def bar(used: float, total: float, width: int = 20) -> str:
    """A share as a bar and a percentage. Any share above zero fills at least one cell."""
    share = used / total if total > 0 else 0.0
    filled = min(width, max(round(share * width), share > 0))
    return f"{'█' * filled}{'░' * (width - filled)} {share:4.0%}"


def host_port(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
