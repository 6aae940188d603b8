"""Namespaces."""

from trimtab_server.api import watch
from trimtab_server.api.access import ANY_TOKEN, MANAGEMENT, Need
from trimtab_server.api.call import Call
from trimtab_server.api.lists import listing
from trimtab_server.api.routes import Routes
from trimtab_server.control import namespaces
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Namespace
from trimtab_shared.model.base import Opaque, Spec

routes = Routes()

_ANY_CAPABILITY = Need("namespace", deferred=True)


class NamespaceBody(Spec, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    meta: dict[str, str] = {}
    # These restrict what a namespace may run. Ignoring one would lift the restriction.
    quota: str = ""
    capabilities: Opaque = {}
    node_pool_configuration: Opaque = {}
    vault_configuration: Opaque = {}
    consul_configuration: Opaque = {}


@routes.get("/v1/namespaces", ANY_TOKEN)
async def list_namespaces(call: Call) -> object:
    await call.watch(watch.every(Namespace))
    prefix = call.text("prefix")
    return await listing(
        call,
        call.state.namespaces.values,
        _namespace_json,
        lambda each: each.name,
        where=lambda each: each.name.startswith(prefix) and call.may(_ANY_CAPABILITY, each.name),
    )


@routes.get("/v1/namespace/{name}", _ANY_CAPABILITY)
async def read_namespace(call: Call) -> object:
    call.authorize(call.path["name"])
    await call.watch(watch.one(Namespace, call.path["name"]))
    return _namespace_json(namespaces.find_namespace(call.state, call.path["name"]))


@routes.put("/v1/namespace", MANAGEMENT)
@routes.put("/v1/namespace/{name}", MANAGEMENT)
async def apply_namespace(call: Call) -> object:
    body = await call.body(NamespaceBody)
    name = call.path.get("name", body.name)
    if body.name not in ("", name):
        raise Refused(f'the URL names the namespace "{name}", and the body "{body.name}"')
    restrictions = {
        "Quota": [body.quota],
        "Capabilities": body.capabilities.values(),
        "NodePoolConfiguration": body.node_pool_configuration.values(),
        "VaultConfiguration": body.vault_configuration.values(),
        "ConsulConfiguration": body.consul_configuration.values(),
    }
    if given := [field for field, values in restrictions.items() if any(values)]:
        raise Refused(f"trimtab does not enforce a namespace's {', '.join(given)}")
    await call.plane.submit(namespaces.apply, name, body.description, body.meta)
    return {}


@routes.delete("/v1/namespace/{name}", MANAGEMENT)
async def delete_namespace(call: Call) -> object:
    await call.plane.submit(namespaces.delete, call.path["name"])
    return {}


def _namespace_json(namespace: Namespace) -> dict[str, object]:
    return {
        "Name": namespace.name,
        "Description": namespace.description,
        "Meta": namespace.meta or None,
        "Quota": "",
        "Capabilities": None,
        "NodePoolConfiguration": None,
        "VaultConfiguration": None,
        "ConsulConfiguration": None,
        "CreateIndex": namespace.create_index,
        "ModifyIndex": namespace.modify_index,
    }
