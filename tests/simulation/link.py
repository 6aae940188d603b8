"""A connection with only TCP's guarantee: messages arrive in order, or not at all."""

import asyncio
from collections import deque

from tests.simulation.clock import now
from trimtab_shared.link import messages


class Pipe:
    """One direction. `None` is the end of the connection."""

    def __init__(self, host, decoder):
        self._host = host
        self._decode = decoder.decode
        self._queue = deque()
        self._timer = None
        self._closed = False
        self.deliver = None

    def send(self, message):
        if not self._closed:
            host, data = self._host, messages.encode(message)
            repeats = host.echoes and isinstance(message, _REPEATABLE)
            self._queue.extend([(now() + host.latency(), data)] * (1 + repeats))
            self.flow()

    def close(self):
        if not self._closed:
            self._closed = True
            self._queue.append((now() + self._host.latency(), None))
            self.flow()

    def flow(self):
        if self._queue and not self._timer:
            self._timer = asyncio.get_running_loop().call_at(self._queue[0][0], self._arrive)

    def _arrive(self):
        self._timer = None
        if not self._host.cut_off:  # else it waits for the partition to heal
            _, data = self._queue.popleft()
            self.flow()
            self.deliver(data and self._decode(data))


_REPEATABLE = (messages.Heartbeat, messages.StatusReport, messages.Assign, messages.Fingerprint)


class SimulatedLink:
    def __init__(self, host):
        self.host = host
        self.up = Pipe(host, messages.to_server)
        self.down = Pipe(host, messages.to_agent)

    def flow(self):
        self.up.flow()
        self.down.flow()
