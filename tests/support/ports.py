"""Loopback ports that no other test takes, in this process or another."""

import fcntl
import random
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Below both the agent's default dynamic range and the kernel's ephemeral one.
_FIRST, _END, _SIZE = 10_000, 20_000, 100


class PortBlock:
    """A range of free ports, locked against other tests by a socket on the port before it."""

    def __init__(self):
        starts = range(_FIRST, _END, _SIZE)
        for start in random.SystemRandom().sample(starts, len(starts)):
            self.ports = range(start + 1, start + _SIZE)
            if claim := _listen(start):
                if all(map(_is_free, self.ports)):
                    self._claim = claim
                    return
                claim.close()
        raise RuntimeError(f"No {_SIZE} ports in a row are free from {_FIRST} to {_END}")

    def close(self):
        self._claim.close()


@contextmanager
def bridge_dns_port():
    """Reserve port 53 of Docker's bridge, on which only one agent of a host can listen."""
    with Path(tempfile.gettempdir(), "trimtab-test-bridge-dns.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _listen(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


def _is_free(port):
    if probe := _listen(port):
        probe.close()
    return probe is not None
