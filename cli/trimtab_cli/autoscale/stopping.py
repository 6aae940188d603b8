"""Keeps a stop of the service from cutting a step in two."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_deferred() -> Iterator[None]:
    """A SIGTERM takes effect at the end of this context.

    The signal is not blocked, since commands that are started meanwhile would inherit that.
    """
    received: list[int] = []
    usual = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
        if received:
            signal.raise_signal(signal.SIGTERM)
