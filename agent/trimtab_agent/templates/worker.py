"""The render process: it reads requests on standard input and writes results to standard output."""

import resource
import signal
import sys
from contextlib import suppress

import msgspec

from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import (
    LENGTH_BYTES,
    MAX_CPU_SECONDS,
    MAX_MEMORY_BYTES,
    RenderRequest,
    framed,
)


def main() -> None:
    with suppress(ValueError):  # the agent's own limit is lower, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # it ends the process, even inside a C function
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        request = msgspec.msgpack.decode(sys.stdin.buffer.read(length), type=RenderRequest)
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        sys.stdout.buffer.write(framed(render(request)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
