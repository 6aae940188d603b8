"""Telling agents of changes to their work, in few messages while the scheduler is busy.

A large job is placed over many commits, each of which gives a node one allocation or two. Sending
them one by one would cost more than placing them, so new allocations wait for their node's turn.
"""

import asyncio
from collections.abc import Callable, Iterable
from itertools import islice

from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Change

TURN_SECONDS = 0.01
# How many nodes are sent their new allocations in one turn: while the scheduler is busy, and while
# it is not.
NODES_WHILE_BUSY = 10
NODES_AT_ONCE = 200


class Outbox:
    def __init__(self, state: State, writer: Writer, send: Callable[[list[Change]], None]) -> None:
        self._state = state
        self._writer = writer
        self._send = send
        self._unsent: dict[int, list[int]] = {}  # new allocations by node, the next turn first
        self._timer: asyncio.TimerHandle | None = None

    def add(self, changes: Iterable[Change]) -> None:
        """Queues new allocations, and sends any other change at once.

        A node whose existing allocation changes is also sent its queued ones.
        """
        urgent, nodes = [], []
        for old, new in changes:
            if old is None and isinstance(new, Allocation):
                self._unsent.setdefault(new.node, []).append(new.key)
            else:
                urgent.append((old, new))
                if isinstance(old, Allocation):
                    nodes.append(old.node)
        if not self._writer.is_behind:
            nodes += islice(self._unsent, NODES_AT_ONCE)
        self._flush(nodes, urgent)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _next_turn(self) -> None:
        self._timer = None
        count = NODES_WHILE_BUSY if self._writer.is_behind else NODES_AT_ONCE
        self._flush(list(islice(self._unsent, count)), [])

    def _flush(self, nodes: list[int], urgent: list[Change]) -> None:
        allocs = self._state.allocs
        keys = [key for node in nodes for key in self._unsent.pop(node, ())]
        unsent = {key: allocs[key] for key in keys if key in allocs}
        if self._unsent and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TURN_SECONDS, self._next_turn)
        changes = [(old, new) for old, new in urgent if new is None or new.key not in unsent]
        self._send(changes + [(None, alloc) for alloc in unsent.values()])
