"""What an agent may ask of the server: always about its own node, or an allocation on it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial

import msgspec

from trimtab_server.api import watch
from trimtab_server.control import nodes, variables
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.sealing import unseal
from trimtab_server.control.sessions import Session
from trimtab_server.state import catalogue
from trimtab_server.state.errors import Conflict, Forbidden, NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.cluster import Variable
from trimtab_server.state.records.node import Node
from trimtab_shared.link.messages import encode
from trimtab_shared.link.requests import (
    DrainSelf,
    ExportDisk,
    ImportDisk,
    Input,
    Leave,
    Request,
    VariableValue,
    WatchInput,
)
from trimtab_shared.link.streams import Stream, StreamError

# Changes that follow each other within this time reach a template as one.
SPACING_SECONDS = 0.05
QUIET_SECONDS = 300
ANSWERS_KEPT = 32


class AgentRequests:
    def __init__(self, plane: ControlPlane, watches: watch.Watches) -> None:
        self._plane = plane
        self._state = plane.state
        self._watches = watches
        # A thousand templates may follow one service: its answer is made once for each change.
        self._services = lru_cache(ANSWERS_KEPT)(self._encode_services)

    async def serve(self, session: Session, request: Request, stream: Stream) -> None:
        try:
            match request:
                case WatchInput():
                    await self._watch_input(session, request, stream)
                case ImportDisk():
                    await self._import_disk(self._own(session, request.alloc), stream)
                case DrainSelf():
                    await self._drain(session, request)
                case Leave():
                    await self._leave(session)
                case _:
                    raise Refused(f"an agent cannot ask the server for {type(request).__name__}")
        except Refused as error:
            raise StreamError(error.status, str(error)) from error

    def _own(self, session: Session, alloc_id: str) -> Allocation:
        alloc = self._state.allocs.find(alloc_id)
        if alloc is None or alloc.node != session.node:
            raise NotFound(f"this node has no allocation {alloc_id}")
        return alloc

    def _node(self, session: Session) -> Node:
        if session.node not in self._state.nodes:
            raise NotFound("node not found")
        return self._state.nodes[session.node]

    async def _watch_input(self, session: Session, request: WatchInput, stream: Stream) -> None:
        namespace = self._state.jobs[self._own(session, request.alloc).job].namespace
        subjects = {
            "service": watch.service(namespace, request.name),
            "services": watch.CATALOGUE,
            "variable": watch.one(Variable, (namespace, request.name)),
            "variables": watch.every(Variable),
        }
        sent = None
        async for index in self._changes(subjects[request.kind]):
            answer = self._input(self._own(session, request.alloc), namespace, request, index)
            if answer != sent:
                await stream.write(msgspec.Raw(answer))
            sent = answer

    async def _changes(self, subject: watch.Subject) -> AsyncIterator[int]:
        """The subject's index: now, and after each change or quiet spell."""
        while True:
            yield (index := self._watches.index([subject]))
            await asyncio.sleep(SPACING_SECONDS)
            await self._watches.wait([subject], index, QUIET_SECONDS)

    def _input(self, alloc: Allocation, namespace: str, request: WatchInput, index: int) -> bytes:
        state = self._state
        may_read = partial(variables.may_read, state, alloc, request.task, namespace)
        match request.kind:
            case "service":
                return self._services(namespace, request.name, index)
            case "services":
                return self._services(namespace, None, index)
            case "variable":
                if not may_read(request.name):
                    own = ", ".join(variables.own_paths(state, alloc, request.task))
                    raise Forbidden(f'the task may not read "{request.name}", only {own}')
                variable = state.variables.find((namespace, request.name))
                if variable is None:
                    return encode(Input())
                items = unseal(self._plane.encryption_key, variable)
                return encode(Input(variables=(_value(variable, items),)))
            case "variables":
                return self._listing(namespace, request.name, may_read)

    def _encode_services(self, namespace: str, name: str | None, index: int) -> bytes:
        """One service, or all. `index` is there to tell cached answers apart."""
        every = (each for space, each in self._state.services if space == namespace)
        names = sorted(every) if name is None else [name]
        found = (r for each in names for r in catalogue.instances(self._state, namespace, each))
        return encode(Input(services=tuple(registration.entry() for registration in found)))

    def _listing(self, namespace: str, prefix: str, may_read: Callable[[str], bool]) -> bytes:
        found = [
            _value(variable, {})
            for variable in self._state.variables.values()
            if variable.namespace == namespace
            and variable.path.startswith(prefix)
            and may_read(variable.path)
        ]
        return encode(Input(variables=tuple(sorted(found, key=lambda value: value.path))))

    async def _import_disk(self, alloc: Allocation, stream: Stream) -> None:
        source = self._state.allocs.find(alloc.inherits)
        if source is None:
            raise NotFound("the allocation that held the disk is no longer known")
        with self._plane.sessions.streams(source.node).open(ExportDisk(source.id)) as export:
            async for piece in export.values(bytes):
                await stream.write(piece)

    async def _drain(self, session: Session, request: DrainSelf) -> None:
        await self._plane.submit(
            nodes.start_drain,
            self._node(session).id,
            request.deadline,
            ignore_system=request.ignore_system,
            meta={"message": request.reason} if request.reason else None,
            only_shorten=True,
            closed_by=session.process if request.until_restart else "",
        )
        async for _ in self._changes(watch.one(Node, self._node(session).id)):
            if (node := self._node(session)).drain is None:
                break
        if node.last_drain is not None and node.last_drain.status == "canceled":
            raise Conflict("an operator cancelled the drain")

    async def _leave(self, session: Session) -> None:
        node_id = self._node(session).id
        # Forgetting a node closes its link, which still has to carry the answer.
        self._plane.sessions.detach(session)
        try:
            await self._plane.submit(nodes.forget, node_id)
        except Refused:
            self._plane.sessions.close(session)
            raise


def _value(variable: Variable, items: dict[str, str]) -> VariableValue:
    return VariableValue(
        variable.namespace, variable.path, variable.create_time, variable.modify_time, items
    )
