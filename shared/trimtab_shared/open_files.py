"""The limit on open files, whose usual soft value is only 1,024."""

import resource
from contextlib import suppress


def allow_open_files(wanted: int) -> None:
    """Raise the soft limit towards `wanted`, as far as the hard one lets it go."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
