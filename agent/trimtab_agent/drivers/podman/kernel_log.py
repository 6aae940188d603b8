"""Asking the kernel's log whether a container ran out of memory."""

import os
from contextlib import suppress

_LONGEST_RECORD = 8192


def was_oom_killed(container: str) -> bool:
    """Whether the log has an OOM kill in the container's cgroup. False if it cannot be read."""
    with suppress(OSError):  # after the last record, a read raises `BlockingIOError`
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        try:
            while record := os.read(log, _LONGEST_RECORD):
                if b";oom-kill:" in record and container.encode() in record:
                    return True
        finally:
            os.close(log)
    return False
