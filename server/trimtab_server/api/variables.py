"""Variables."""

from aiohttp import web

from trimtab_server.api import watch
from trimtab_server.api.access import EVERY_NAMESPACE, on_variables
from trimtab_server.api.call import Call
from trimtab_server.api.lists import listing
from trimtab_server.api.routes import Routes
from trimtab_server.control import variables
from trimtab_server.control.encryption import decrypt, try_decrypt
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Variable
from trimtab_shared.model.base import Opaque, Spec

routes = Routes()

_READ = on_variables("read")
_LOCK_OPERATIONS = ("lock-acquire", "lock-release", "lock-renew")


class VariableBody(Spec, frozen=True, kw_only=True):
    namespace: str = ""
    items: dict[str, str] = {}
    lock: Opaque | None = None


@routes.get("/v1/vars", on_variables("list"))
async def list_variables(call: Call) -> object:
    await call.watch(watch.every(Variable))
    prefix = call.text("prefix")
    return await listing(
        call,
        call.state.variables.values,
        _stub_json,
        lambda each: f"{each.namespace} {each.path}",
        where=lambda each: each.path.startswith(prefix) and call.sees(each.namespace, each.path),
    )


@routes.get("/v1/var/{path:.+}", _READ)
async def read_variable(call: Call) -> object:
    namespace, path = _authorized_name(call, call.namespace)
    await call.watch(watch.one(Variable, (namespace, path)))
    variable = call.state.variables.find((namespace, path))
    if variable is None:  # with its index, so that a client can wait for it to be written
        headers = call.headers() | {"Content-Type": "text/plain; charset=utf-8"}
        return web.Response(status=404, body=b"variable not found", headers=headers)
    return _stub_json(variable) | {
        "Items": decrypt(call.state, call.plane.encryption_key, variable)
    }


@routes.put("/v1/var/{path:.+}", on_variables("write"))
async def put_variable(call: Call) -> object:
    body = await call.body(VariableBody)
    if body.lock or any(name in call.request.query for name in _LOCK_OPERATIONS):
        raise Refused("trimtab has no variable locks; use check-and-set (cas)")
    namespace, path = _authorized_name(call, call.text("namespace") or body.namespace or "default")
    key, expected = call.plane.encryption_key, call.integer("cas")
    try:
        variable = await call.plane.submit(
            variables.put, key, namespace, path, body.items, expected_index=expected
        )
    except variables.CheckAndSetConflict as conflict:
        return _conflict(call, namespace, path, conflict.current)
    return _stub_json(variable) | {"Items": body.items}


@routes.delete("/v1/var/{path:.+}", on_variables("destroy"))
async def delete_variable(call: Call) -> object:
    namespace, path = _authorized_name(call, call.namespace)
    expected = call.integer("cas")
    try:
        await call.plane.submit(variables.delete, namespace, path, expected_index=expected)
    except variables.CheckAndSetConflict as conflict:
        return _conflict(call, namespace, path, conflict.current)
    return web.Response(status=204, headers=call.headers())


def _authorized_name(call: Call, namespace: str) -> tuple[str, str]:
    if namespace == EVERY_NAMESPACE:
        raise Refused('a variable is in one namespace, so "*" cannot name it')
    call.authorize(namespace, call.path["path"])
    return namespace, call.path["path"]


def _conflict(call: Call, namespace: str, path: str, current: Variable | None) -> web.Response:
    """Returns a 409 reply with the current variable, and its items if the caller may read them."""
    absent = Variable(
        key=0, namespace=namespace, path=path, encrypted=b"", create_time=0, modify_time=0
    )
    shown = call.may(_READ, namespace, path)
    key = call.plane.encryption_key
    items = try_decrypt(call.state, key, current) if current and shown else None
    return call.reply(_stub_json(current or absent) | {"Items": items}, status=409)


def _stub_json(variable: Variable) -> dict[str, object]:
    return {
        "Namespace": variable.namespace,
        "Path": variable.path,
        "CreateIndex": variable.create_index,
        "ModifyIndex": variable.modify_index,
        "CreateTime": variable.create_time,
        "ModifyTime": variable.modify_time,
    }
