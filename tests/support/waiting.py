"""Waiting for conditions."""

import inspect
import time

import psutil

_PAUSE = 0.1


def wait_for(condition, what=None, timeout=45):
    """Call `condition` until it gives a true value, and return that.

    A failed assertion, a missing key, a failed request and a process that has just exited all mean
    "not yet". The last outcome is in the failure's message, and the report shows the logs of the
    test's clusters.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except (AssertionError, LookupError, OSError, psutil.NoSuchProcess) as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(
                f"Waited {timeout} s for {what or _source(condition)}; last saw: {last!r}"
            )
        time.sleep(_PAUSE)


def holds_for(condition, seconds, what=None):
    """Check that something does not happen: `condition` is true at every poll for this long."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"No longer true: {what or _source(condition)}"
        time.sleep(_PAUSE)


def _source(function):
    try:
        return " ".join(inspect.getsource(function).split())
    except (OSError, TypeError):
        return repr(function)
