"""The keyring, and the public keys with which others verify workload identities."""

from trimtab_server.api import watch
from trimtab_server.api.access import MANAGEMENT, OPEN
from trimtab_server.api.call import Call
from trimtab_server.api.routes import Routes
from trimtab_server.control import identities, root_keys
from trimtab_server.control.encryption import active_key
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.keyring import RootKey

routes = Routes()

JWKS_PATH = "/.well-known/jwks.json"


@routes.get(JWKS_PATH, OPEN)
async def public_keys(call: Call) -> object:
    return {"keys": [identities.jwk_of(key) for key in _newest_first(call.state)]}


@routes.get("/.well-known/openid-configuration", OPEN)
async def openid_configuration(call: Call) -> object:
    if not (issuer := call.api.config.server.oidc_issuer):
        raise NotFound("OpenID discovery is off: set server.oidc_issuer")
    return {
        "issuer": issuer,
        "jwks_uri": issuer.rstrip("/") + JWKS_PATH,
        "id_token_signing_alg_values_supported": [identities.ALGORITHM],
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
    }


@routes.get("/v1/operator/keyring/keys", MANAGEMENT)
async def list_keys(call: Call) -> object:
    await call.watch(watch.every(RootKey))
    return [_key_json(call.state, key) for key in _newest_first(call.state)]


@routes.put("/v1/operator/keyring/rotate", MANAGEMENT)
async def rotate(call: Call) -> object:
    publish_time, full = call.integer("publish_time") or 0, call.flag("full")
    if publish_time and full:
        raise Refused("a full rotation takes effect at once, so it cannot be prepublished")
    key = await call.plane.keyring.rotate(publish_time=publish_time, full=full)
    return {"Key": _key_json(call.state, key)}


@routes.delete("/v1/operator/keyring/key/{id}", MANAGEMENT)
async def remove_key(call: Call) -> object:
    await call.plane.submit(root_keys.remove, call.path["id"], force=call.flag("force"))
    return {"Index": call.state.index}


def _newest_first(state: State) -> list[RootKey]:
    return sorted(state.root_keys.values(), key=lambda key: -key.key)


def _key_json(state: State, key: RootKey) -> dict[str, object]:
    active = active_key(state)
    is_rekeyed = key.state == "inactive" and active is not None and active.rekeying
    return {
        "KeyID": key.id,
        "Algorithm": "aes256-gcm",
        "State": "rekeying" if is_rekeyed else key.state,
        "CreateTime": key.create_time,
        "PublishTime": key.publish_time,
        "CreateIndex": key.create_index,
        "ModifyIndex": key.modify_index,
    }
