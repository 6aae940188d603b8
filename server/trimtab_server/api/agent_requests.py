"""What an agent may ask of the server: always about its own node, or an allocation on it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial

import msgspec

from trimtab_server.api import watch
from trimtab_server.api.access import AGENT_READ, NAME_JOBS
from trimtab_server.api.call import Api
from trimtab_server.api.callers import Unrestricted
from trimtab_server.api.catalogue_feed import CatalogueFeed
from trimtab_server.api.identity_requests import sign_identity
from trimtab_server.control import nodes, variables
from trimtab_server.control.encryption import decrypt
from trimtab_server.control.sessions import AgentSession
from trimtab_server.scheduler.placement.storage import claim_used_by, release_command
from trimtab_server.scheduler.reconcile.down_nodes import is_disk_given_up
from trimtab_server.state.errors import Conflict, Forbidden, NotFound, Refused
from trimtab_server.state.records.acl import AclPolicy
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.cluster import Variable
from trimtab_server.state.records.keyring import RootKey
from trimtab_server.state.records.node import BY_NOTICE, Node
from trimtab_server.state.steady_catalogue import template_input
from trimtab_shared.link.messages import encode
from trimtab_shared.link.requests import (
    AwaitKeyRemoval,
    DrainSelf,
    ExportDisk,
    ImportDisk,
    Input,
    Leave,
    MayScrape,
    NodeEntry,
    Reopen,
    Request,
    ScrapeVerdict,
    SignIdentity,
    VariableValue,
    WatchCatalogue,
    WatchInput,
)
from trimtab_shared.link.streams import Stream, StreamError
from trimtab_shared.model.capacity import LEAVING_KEY, TERMINATING_KEY

# Changes that follow each other within this time reach a template as one.
SPACING_SECONDS = 0.05
QUIET_SECONDS = 300
ANSWERS_KEPT = 32


class AgentRequests:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._callers = api.callers
        self._plane = api.plane
        self._state = api.plane.state
        self._watches = api.watches
        self._catalogue = CatalogueFeed(api.plane, api.watches)
        # A thousand templates may follow one service: its answer is made once for each change.
        self._services = lru_cache(ANSWERS_KEPT)(self._encode_services)
        self._nodes = lru_cache(1)(self._encode_nodes)

    async def serve(self, session: AgentSession, request: Request, stream: Stream) -> None:
        try:
            match request:
                case WatchInput():
                    await self._watch_input(session, request, stream)
                case SignIdentity():
                    alloc, config = self._own(session, request.alloc), self._api.config
                    await stream.write(await sign_identity(self._plane, config, alloc, request))
                case AwaitKeyRemoval():
                    async for _ in self._changes(watch.one(RootKey, request.key_id)):
                        if self._state.root_keys.find(request.key_id) is None:
                            break
                case WatchCatalogue():
                    await self._catalogue.serve(stream)
                case ImportDisk():
                    await self._import_disk(self._own(session, request.alloc), stream)
                case DrainSelf():
                    await self._drain(session, request)
                case Leave():
                    await self._leave(session)
                case Reopen():
                    await self._plane.submit(nodes.reopen, session.node)
                case MayScrape():
                    caller = self._callers.with_secret(request.secret)
                    guarded = not isinstance(caller, Unrestricted)
                    hidden = tuple(n for n in request.namespaces if not caller.may(NAME_JOBS, n))
                    await stream.write(ScrapeVerdict(caller.may(AGENT_READ), guarded, hidden))
                case _:
                    raise Refused(f"an agent cannot ask the server for {type(request).__name__}")
        except Refused as error:
            raise StreamError(error.status, str(error)) from error

    def _own(self, session: AgentSession, alloc_id: str) -> Allocation:
        alloc = self._state.allocs.find(alloc_id)
        if alloc is None or alloc.node != session.node:
            raise NotFound(f"this node has no allocation {alloc_id}")
        return alloc

    def _node(self, session: AgentSession) -> Node:
        if session.node not in self._state.nodes:
            raise NotFound("node not found")
        return self._state.nodes[session.node]

    async def _watch_input(
        self, session: AgentSession, request: WatchInput, stream: Stream
    ) -> None:
        namespace = self._state.jobs[self._own(session, request.alloc).job].namespace
        subjects = {
            "service": [watch.service(namespace, request.name)],
            "services": [watch.CATALOGUE],
            "nodes": [watch.every(Node)],
            "variable": [watch.one(Variable, (namespace, request.name)), watch.every(AclPolicy)],
            "variables": [watch.every(Variable), watch.every(AclPolicy)],
        }
        sent = None
        async for index in self._changes(*subjects[request.kind]):
            answer = self._input(self._own(session, request.alloc), namespace, request, index)
            if answer != sent:
                await stream.write(msgspec.Raw(answer))
            sent = answer

    async def _changes(self, *subjects: watch.Subject) -> AsyncIterator[int]:
        """Yields the subjects' index: now, after each change, and after `QUIET_SECONDS`."""
        while True:
            yield (index := self._watches.index(subjects))
            await asyncio.sleep(SPACING_SECONDS)
            await self._watches.wait(subjects, index, QUIET_SECONDS)

    def _input(self, alloc: Allocation, namespace: str, request: WatchInput, index: int) -> bytes:
        state = self._state
        if alloc.ended:
            raise Forbidden(f"allocation {alloc.id} has ended, and reads nothing more")
        match request.kind:
            case "service":
                return self._services(namespace, request.name, index)
            case "services":
                return self._services(namespace, None, index)
            case "nodes":
                return self._nodes(index)
            case "variable":
                rights = variables.TaskRights(state, alloc, request.task)
                if not rights.may("read", request.name):
                    raise Forbidden(
                        f'the task may not read "{request.name}", only '
                        f"{', '.join(rights.own_paths)} and what its job's ACL policies allow"
                    )
                variable = state.variables.find((namespace, request.name))
                if variable is None:
                    return encode(Input())
                items = decrypt(state, self._plane.encryption_key, variable)
                return encode(Input(variables=(_value(variable, items),)))
            case "variables":
                rights = variables.TaskRights(state, alloc, request.task)
                return self._listing(namespace, request.name, partial(rights.may, "list"))

    def _encode_services(self, namespace: str, name: str | None, index: int) -> bytes:
        """Encodes one service, or all. `index` only tells cached answers apart."""
        return encode(template_input(self._state, namespace, name))

    def _encode_nodes(self, index: int) -> bytes:
        """Encodes the nodes that are up. `index` only tells cached answers apart."""
        up = (node for node in self._state.nodes.values() if node.status == "ready")
        entries = (
            NodeEntry(n.id, n.name, n.info.networks["default"].address, n.info.datacenter)
            for n in up
            if "default" in n.info.networks
        )
        return encode(Input(nodes=tuple(entries)))

    def _listing(self, namespace: str, prefix: str, may_list: Callable[[str], bool]) -> bytes:
        found = [
            _value(variable, {})
            for variable in self._state.variables.values()
            if variable.namespace == namespace
            and variable.path.startswith(prefix)
            and may_list(variable.path)
        ]
        return encode(Input(variables=tuple(sorted(found, key=lambda value: value.path))))

    async def _import_disk(self, alloc: Allocation, stream: Stream) -> None:
        source = self._state.allocs.find(alloc.inherits)
        if source is None:
            raise StreamError(410, "the allocation that held the disk is no longer known")
        if is_disk_given_up(self._state, source, self._plane.world.now()):
            raise StreamError(410, "the node that holds it has been given up")
        try:
            with self._plane.sessions.streams(source.node).open(ExportDisk(source.id)) as export:
                async for piece in export.values(bytes):
                    await stream.write(piece)
        except StreamError as error:
            if error.status != 404:
                raise
            if not source.keep_disk:
                raise StreamError(410, str(error)) from error
            # An agent of an older release would start empty on any status below 500.
            advice = "put them back"
            if claim := claim_used_by(self._state, alloc):
                advice += f", or give them up with `{release_command(self._state, claim)}`"
            raise StreamError(507, f"{error}: {advice}") from error

    async def _drain(self, session: AgentSession, request: DrainSelf) -> None:
        meta = {"message": request.reason} if request.reason else {}
        closed_by = session.process if request.until_restart else ""
        if request.on_notice:
            meta[LEAVING_KEY], closed_by = "true", BY_NOTICE
        if request.terminates:
            meta[TERMINATING_KEY] = "true"
        await self._plane.submit(
            nodes.start_drain,
            self._node(session).id,
            request.deadline,
            ignore_system=request.ignore_system,
            meta=meta,
            only_shorten=True,
            closed_by=closed_by,
        )
        async for _ in self._changes(watch.one(Node, self._node(session).id)):
            if (node := self._node(session)).drain is None:
                break
        if node.last_drain is not None and node.last_drain.status == "canceled":
            raise Conflict("an operator cancelled the drain")

    async def _leave(self, session: AgentSession) -> None:
        # Marking the node as left would close its link, which still has to carry the reply.
        self._plane.sessions.detach(session)
        try:
            await self._plane.submit(nodes.leave, session.node)
        except Refused:
            self._plane.sessions.close(session)
            raise


def _value(variable: Variable, items: dict[str, str]) -> VariableValue:
    return VariableValue(
        variable.namespace, variable.path, variable.create_time, variable.modify_time, items
    )
