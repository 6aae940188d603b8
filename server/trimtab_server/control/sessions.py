"""The server's side of each agent's link, independent of the transport."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Protocol

from msgspec.structs import replace

from trimtab_server.control import lost_changes, nodes
from trimtab_server.control.assignments import assign_all, assign_changes
from trimtab_server.control.liveness import Liveness
from trimtab_server.control.outbox import Outbox
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Refused, Unavailable
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change, ChangeSet, Transaction
from trimtab_shared.link import messages
from trimtab_shared.link.messages import (
    Assign,
    Fingerprint,
    Heartbeat,
    Hello,
    StatusReport,
    ToAgent,
    ToServer,
)
from trimtab_shared.link.requests import Request
from trimtab_shared.link.samples import NodeSample
from trimtab_shared.link.streams import ProtocolError, Stream, Streams
from trimtab_shared.model.allocation import AllocReport
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.settings import ControlSettings

log = logging.getLogger(__name__)

# Reports that arrive within this time share a commit. A lone one is not kept waiting.
REPORT_SPACING_SECONDS = 0.02
# While reports keep coming the spacing grows, since a commit costs as much as about 20 reports.
SPACING_GROWTH = 1.25
LONGEST_SPACING_SECONDS = 0.1
REPORTS_PER_COMMAND = 200
SENDS_PER_TURN = 500  # messages that a broadcast sends in one pass of the event loop

_HEARTBEAT = Heartbeat()

# A node's key, and the ID of one of its allocations; None for the node's own fingerprint.
_Subject = tuple[int, str | None]


class AgentConnection(Protocol):
    """The transport to one agent.

    Neither method blocks. Messages arrive in order, or the connection ends.
    """

    def send(self, message: ToAgent) -> None: ...
    def close(self) -> None: ...


Serve = Callable[["AgentSession", Request, Stream], Awaitable[None]]


class AgentSession:
    def __init__(self, node: int, process: str, connection: AgentConnection, serve: Serve) -> None:
        self.node = node
        self.process = process
        self.connection = connection
        self.streams = Streams(
            connection.send, lambda request, stream: serve(self, request, stream), dialled=False
        )


class Sessions:
    def __init__(
        self,
        state: State,
        writer: Writer,
        liveness: Liveness,
        settings: Callable[[], ControlSettings],
        now: int,
        on_sample: Callable[[int, NodeSample], None],
    ) -> None:
        lost_changes.note_load(state, now)
        self._state = state
        self._writer = writer
        self._liveness = liveness
        self._settings = settings
        self._on_sample = on_sample
        self._sessions: dict[int, AgentSession] = {}
        # The latest report on each subject, until it is stored. Nothing else queues up.
        self._reports: OrderedDict[_Subject, AllocReport | NodeInfo] = OrderedDict()
        self._has_reports = asyncio.Event()
        self._outbox = Outbox(state, writer, self._send_changes)
        writer.subscribe(self._on_commit)

    def __len__(self) -> int:
        return len(self._sessions)

    def streams(self, node: int) -> Streams:
        """Returns the streams for requests to a node's agent. Raises `Unavailable`."""
        if node not in self._sessions:
            name = self._state.nodes[node].name if node in self._state.nodes else "that node"
            raise Unavailable(f"the agent of {name} is not connected")
        return self._sessions[node].streams

    async def open(
        self,
        hello: Hello,
        connection: AgentConnection,
        serve: Serve,
        http_address: str = "",
        servers: tuple[str, ...] = (),
    ) -> AgentSession:
        """Registers the node and sends it its work, or raises `Refused`."""
        self._check_hello(hello)
        if known := self._state.nodes.find(hello.node.id):
            self._liveness.heard(known.key)  # it is alive, even if a full disk fails the join
        key = await self._writer.submit(_join, hello)
        if key not in self._state.nodes:
            raise Unavailable("the node was removed while it registered")
        if previous := self._sessions.get(key):
            self.close(previous)
        session = self._sessions[key] = AgentSession(key, hello.process, connection, serve)
        self._reports.pop((key, None), None)  # its Hello had a newer fingerprint
        self._liveness.heard(key)
        self._liveness.joined(key)
        connection.send(
            messages.Welcome(
                cluster=self._state.header.id,
                heartbeat_interval=self._settings().heartbeat_interval,
                http_address=http_address,
                servers=servers,
            )
        )
        self._assign(session, assign_all(self._state, self._state.nodes[key]))
        return session

    def receive(self, session: AgentSession, message: ToServer) -> None:
        """Handles one message from an agent. Raises `Refused` if it breaks the protocol."""
        if self._sessions.get(session.node) is not session:
            return
        self._liveness.heard(session.node)
        if isinstance(message, Heartbeat):
            session.connection.send(_HEARTBEAT)
            if message.sample:
                self._on_sample(session.node, message.sample)
        elif isinstance(message, StatusReport):
            for report in message.allocations:
                self._reports[session.node, report.id] = report
            self._has_reports.set()
        elif isinstance(message, Fingerprint):
            self._reports[session.node, None] = message.node
            self._has_reports.set()
        elif not isinstance(message, Hello):
            try:
                session.streams.receive(message)
            except ProtocolError as error:
                raise Refused(str(error)) from None

    def broadcast(self, message: ToAgent) -> None:
        _send_to_all([session.connection for session in self._sessions.values()], message)

    def detach(self, session: AgentSession) -> None:
        """Stops sending work to the node and reading its messages. Open requests are answered."""
        if self._sessions.get(session.node) is session:
            del self._sessions[session.node]

    def close(self, session: AgentSession) -> None:
        """Closes the link. That does not mark the node down: only missed heartbeats do."""
        self.detach(session)
        session.streams.abort()
        session.connection.close()

    def close_all(self) -> None:
        self._outbox.close()
        for session in list(self._sessions.values()):
            self.close(session)

    async def run(self) -> None:
        """Stores reports, oldest first. If this loop fails, they stay queued until it restarts."""
        spacing = REPORT_SPACING_SECONDS
        while True:
            while not self._reports:
                spacing = REPORT_SPACING_SECONDS
                self._has_reports.clear()
                await self._has_reports.wait()
            batch = list(islice(self._reports.items(), REPORTS_PER_COMMAND))
            await self._writer.submit_with_retry(_store_reports, batch)
            for subject, report in batch:
                if self._reports.get(subject) is report:
                    del self._reports[subject]
                elif subject in self._reports:  # a newer one came, and waits for its turn
                    self._reports.move_to_end(subject)
            if len(batch) < REPORTS_PER_COMMAND:
                await asyncio.sleep(spacing)
                spacing = min(spacing * SPACING_GROWTH, LONGEST_SPACING_SECONDS)

    def _check_hello(self, hello: Hello) -> None:
        if hello.protocol != messages.PROTOCOL_VERSION:
            raise Refused(
                f"the agent speaks link protocol {hello.protocol} and the server "
                f"{messages.PROTOCOL_VERSION}: upgrade the older one"
            )
        if hello.region != self._settings().region:
            raise Refused(f'this is region "{self._settings().region}", not "{hello.region}"')
        nodes.check_secret(self._state, hello)
        node = self._state.nodes.find(hello.node.id)
        connected = self._sessions.get(node.key) if node else None
        if (
            node
            and connected
            and connected.process != hello.process
            and self._liveness.is_fresh(node.key)
        ):
            raise Conflict(
                f"another agent is connected as node {node.id}; "
                "if this host is a clone, empty its data_dir"
            )

    def _assign(self, session: AgentSession, assign: Assign) -> None:
        stamp = lost_changes.current_stamp(self._state)
        session.connection.send(replace(assign, stamp=stamp))

    def _send_changes(self, changes: list[Change]) -> None:
        for key, assign in assign_changes(self._state, changes, self._sessions):
            self._assign(self._sessions[key], assign)

    def _on_commit(self, change_set: ChangeSet) -> None:
        self._outbox.add(change_set.changes)
        for old, new in change_set.changes:
            # An agent that is still alive reconnects, and then reports everything again.
            if isinstance(old, Node) and old.key in self._sessions:
                went_down = isinstance(new, Node) and new.status == "down"
                if new is None or went_down:
                    self.close(self._sessions[old.key])


def _join(txn: Transaction, hello: Hello) -> int:
    lost_changes.check(txn, hello)
    return nodes.join(txn, hello)


def _send_to_all(connections: list[AgentConnection], message: ToAgent) -> None:
    for connection in connections[:SENDS_PER_TURN]:
        connection.send(message)
    if rest := connections[SENDS_PER_TURN:]:
        asyncio.get_running_loop().call_soon(_send_to_all, rest, message)


def _store_reports(
    txn: Transaction, batch: Iterable[tuple[_Subject, AllocReport | NodeInfo]]
) -> None:
    """Applies reports. One that fails is logged and dropped, and the others still apply."""
    for (key, alloc_id), report in batch:
        before = txn.savepoint()
        try:
            if isinstance(report, NodeInfo):
                nodes.refingerprint(txn, key, report)
            else:
                nodes.report(txn, key, (report,))
        except Exception:
            txn.roll_back(before)
            subject = "itself" if alloc_id is None else f"allocation {alloc_id!r}"
            log.exception("dropped a report of node %s on %s", txn.state.nodes[key].name, subject)
