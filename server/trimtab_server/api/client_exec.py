"""`alloc exec`: Nomad's WebSocket protocol on one side, a stream of the link on the other."""

import asyncio
from contextlib import suppress
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.call import Call, encode
from trimtab_server.api.client import find_task
from trimtab_server.api.lookups import find_alloc, find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.writes import record_write
from trimtab_server.state.errors import Forbidden, NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.link.requests import Exec, ExecInput, ExecOutput
from trimtab_shared.link.streams import Stream, StreamError
from trimtab_shared.model.drivers import describe_driver
from trimtab_shared.model.task import Task

routes = Routes()

_CLOSE_REASON_BYTES = 123  # all that a WebSocket's close frame holds
_Cells = Annotated[int, msgspec.Meta(ge=0, le=65535)]


class _Stdin(msgspec.Struct, frozen=True):
    data: bytes | None = None
    close: bool = False


class _Size(msgspec.Struct, frozen=True):
    height: _Cells = 0
    width: _Cells = 0


class _ClientMessage(msgspec.Struct, frozen=True):
    """A message from the client. One with neither field is a keep-alive."""

    stdin: _Stdin | None = None
    tty_size: _Size | None = None


@routes.get("/v1/client/allocation/{id}/exec", in_its_namespace("alloc-exec"))
async def run_command(call: Call) -> object:
    return await _run(call, find_alloc(call))


@routes.get("/v1/job/{id:.+}/action", in_namespace("alloc-exec"))
async def run_action(call: Call) -> object:
    job, alloc = find_job(call), call.state.allocs.find(call.text("allocID"))
    if not call.text("action"):
        raise Refused("give the name of an action")
    if alloc is None or alloc.job != job.key or call.text("group") not in ("", alloc.group):
        raise NotFound(f'allocID must name an allocation of the job "{job.id}", and of the group')
    return await _run(call, alloc)


async def _run(call: Call, alloc: Allocation) -> object:
    task = find_task(call, alloc, call.text("task"))
    namespace = call.state.jobs[alloc.job].namespace
    # Without file isolation, a command in the task can reach all of its host.
    isolated = describe_driver(task.driver).isolates_files
    if not isolated and not call.may(in_namespace("alloc-node-exec"), namespace):
        raise Forbidden("Permission denied")
    request = Exec(alloc.id, task.name, _command(call, task), call.flag("tty"))
    socket = web.WebSocketResponse(compress=False)
    if not socket.can_prepare(call.request):
        raise Refused("exec needs a WebSocket")
    with call.plane.sessions.streams(alloc.node).open(request) as stream:
        # The command itself may hold a secret.
        record_write(call, f'task "{task.name}"')
        await stream.read(ExecOutput)  # read first, so that a refusal can set the HTTP status
        await socket.prepare(call.request)
        problem = await _relay(socket, stream)
    await socket.close(
        code=WSCloseCode.INTERNAL_ERROR if problem else WSCloseCode.OK,
        message=problem.encode()[:_CLOSE_REASON_BYTES].decode(errors="ignore").encode(),
    )
    return socket


async def _relay(socket: web.WebSocketResponse, stream: Stream) -> str:
    """Relays input and output until either side ends. Returns the error's text, if any."""
    sides = [asyncio.create_task(side(socket, stream)) for side in (_pass_input, _pass_output)]
    try:
        await asyncio.wait(sides, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for side in sides:
            side.cancel()
        outcomes = await asyncio.gather(*sides, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Refused | StreamError | ConnectionError):
            return str(outcome)
        if isinstance(outcome, Exception):
            raise outcome
    return ""


async def _pass_input(socket: web.WebSocketResponse, stream: Stream) -> None:
    async for message in socket:
        if message.type is WSMsgType.ERROR:
            return
        try:
            received = msgspec.json.decode(message.data, type=_ClientMessage)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refused(f"not an exec message: {error}") from None
        stdin, size = received.stdin or _Stdin(), received.tty_size
        cells = (size.height, size.width) if size else None
        given = ExecInput(stdin.data or b"", stdin.close, cells)
        if given != ExecInput():
            with suppress(StreamError):  # the command has ended, and its output is on its way
                await stream.write(given)


async def _pass_output(socket: web.WebSocketResponse, stream: Stream) -> None:
    async def send(message: object) -> None:
        await socket.send_frame(encode(message), WSMsgType.TEXT)

    async for output in stream.values(ExecOutput):
        for name, data in (("stdout", output.stdout), ("stderr", output.stderr)):
            if data:
                await send({name: {"data": data}})
        if output.exit_code is not None:
            await send({"stdout": {"close": True}})
            await send({"stderr": {"close": True}})
            result = {"exit_code": output.exit_code} if output.exit_code else {}
            await send({"exited": True, "result": result})
            return
    raise StreamError(502, "the agent gave no exit code")


def _command(call: Call, task: Task) -> tuple[str, ...]:
    if name := call.text("action"):
        for action in task.actions:
            if action.get("Name") == name:
                return action.get("Command") or "", *(action.get("Args") or ())
        raise NotFound(f'task "{task.name}" has no action "{name}"')
    with suppress(msgspec.DecodeError, UnicodeError):
        if words := msgspec.json.decode(call.text("command"), type=tuple[str, ...]):
            return words
    raise Refused('command must be a JSON list of words, such as ["ls", "-l"]')
