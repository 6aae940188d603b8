"""Saving and restoring the whole state."""

import io
from base64 import b64encode
from hashlib import sha256

from aiohttp import web

from trimtab_server.api.access import MANAGEMENT, SNAPSHOT_SAVE
from trimtab_server.api.call import Call, TooLarge
from trimtab_server.api.routes import Routes
from trimtab_server.api.writes import describe_write
from trimtab_server.control import snapshots
from trimtab_server.control.acl import hash_secret
from trimtab_server.control.attribution import add_note, log_note
from trimtab_server.state.errors import Refused
from trimtab_server.store import StoreError
from trimtab_server.store.snapshot import MAX_BYTES
from trimtab_shared.tokens import secret_of

routes = Routes()


@routes.get("/v1/operator/snapshot", SNAPSHOT_SAVE)
async def save(call: Call) -> object:
    headers = call.headers() | {"Content-Type": "application/gzip"}
    packed = await snapshots.save(call.plane)
    digest = b64encode(await call.plane.world.compute(lambda: sha256(packed).digest())).decode()
    return web.Response(body=packed, headers=headers | {"Digest": f"sha-256={digest}"})


@routes.put("/v1/operator/snapshot", MANAGEMENT)
async def restore(call: Call) -> object:
    plane = call.plane
    if call.api.restore is None:
        raise Refused("this server has no store to restore into")
    packed, inputs = await _upload(call.request), plane.inputs()
    call.authorize_again()
    try:
        state = await plane.world.compute(
            lambda: snapshots.prepare(packed, plane.encryption_key, inputs, plane.previous_key)
        )
        snapshots.check_acls(state, call.api.config.acl.enabled, "the snapshot")
    except StoreError as error:
        raise Refused(str(error)) from None
    # The present history is replaced too, so the restore is recorded in the one that follows.
    call.changes_nothing, note = True, describe_write(call)
    add_note(state, inputs, note)
    await call.api.restore(state, hash_secret(secret_of(call.request)))
    log_note(note)
    return None


async def _upload(request: web.Request) -> bytes:
    packed = io.BytesIO()  # its `getvalue` copies nothing, so it does not block the event loop
    try:
        while max(packed.tell(), request.content_length or 0) <= MAX_BYTES:
            if not (piece := await request.content.readany()):
                return packed.getvalue()
            packed.write(piece)
    except web.RequestPayloadError:
        raise Refused("the request body is not encoded as its headers say") from None
    raise TooLarge(f"the snapshot is over the limit of {MAX_BYTES >> 20} MiB")
