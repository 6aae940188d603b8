"""ACL tokens. A secret is shown once, when it is made: the server keeps only its hash."""

import logging
import re
import uuid
from datetime import datetime
from typing import Annotated

import msgspec

from trimtab_server.api import watch
from trimtab_server.api.access import ANY_TOKEN, MANAGEMENT, OPEN
from trimtab_server.api.call import Call, denied
from trimtab_server.api.callers import TokenHolder, Unrestricted
from trimtab_server.api.lists import by_age, listing
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.acl import token_json, token_stub
from trimtab_server.control import acl
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.acl import AclToken
from trimtab_shared.durations import format_duration, parse_duration
from trimtab_shared.model.base import SECOND, Spec
from trimtab_shared.tokens import secret_of

log = logging.getLogger(__name__)
routes = Routes()

RESET_FILE = "acl-bootstrap-reset"
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class BootstrapBody(Spec, frozen=True, kw_only=True):
    bootstrap_secret: str = ""


class TokenBody(Spec, frozen=True, kw_only=True):
    accessor_id: str = ""
    name: str = ""
    type: str = ""
    policies: tuple[str, ...] = ()
    roles: tuple[object, ...] = ()
    is_global: bool = msgspec.field(default=False, name="Global")
    expiration_ttl: str | int = 0
    expiration_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class EnableBody(Spec, frozen=True, kw_only=True):
    accessors: tuple[str, ...] = ()
    anonymous: bool = False


def token_holder(call: Call) -> TokenHolder:
    _require_acls(call)
    if not isinstance(call.caller, TokenHolder):
        raise denied()
    return call.caller


@routes.put("/v1/acl/bootstrap", OPEN)
async def bootstrap(call: Call) -> object:
    _require_acls(call)
    secret = (await call.body(BootstrapBody)).bootstrap_secret or str(uuid.uuid4())
    if not _UUID.fullmatch(secret):
        raise Refused("BootstrapSecret must be a UUID")
    token = await call.plane.submit(acl.bootstrap, acl.hash_secret(secret), _reset_index(call))
    log.info("ACLs were bootstrapped from %s, with token %s", call.request.remote, token.accessor)
    return token_json(token, secret)


@routes.get("/v1/acl/tokens", MANAGEMENT)
async def list_tokens(call: Call) -> object:
    _require_acls(call)
    await call.watch(watch.every(AclToken))
    prefix, only_global = call.text("prefix").lower(), call.flag("global")

    def is_listed(token: AclToken) -> bool:
        return token.accessor.startswith(prefix) and (token.is_global or not only_global)

    return await listing(call, call.state.tokens.values, token_stub, by_age, where=is_listed)


@routes.put("/v1/acl/tokens/enable", MANAGEMENT)
async def enable_tokens(call: Call) -> object:
    _require_acls(call)
    body = await call.body(EnableBody)
    await call.plane.submit(acl.enable_tokens, body.accessors, body.anonymous)
    return {}


@routes.get("/v1/acl/token/self", ANY_TOKEN)
async def read_own_token(call: Call) -> object:
    if (token := token_holder(call).token) is None:
        raise denied("no token was sent")
    return token_json(token, secret_of(call.request))


@routes.get("/v1/acl/token/{id}", ANY_TOKEN)
async def read_token(call: Call) -> object:
    holder = token_holder(call)
    if not (holder.is_management or (holder.token and holder.token.accessor == call.path["id"])):
        raise denied()
    await call.watch(watch.every(AclToken))
    return token_json(acl.find_token(call.state, call.path["id"]))


@routes.put("/v1/acl/token", MANAGEMENT)
@routes.put("/v1/acl/token/{id}", MANAGEMENT)
async def apply_token(call: Call) -> object:
    _require_acls(call)
    body = await call.body(TokenBody)
    accessor = call.path.get("id", body.accessor_id)
    if body.accessor_id not in ("", accessor):
        raise Refused("the URL names one token, and the body's AccessorID another")
    if accessor:
        _check_same_expiry(acl.find_token(call.state, accessor), body)
        return token_json(await call.plane.submit(acl.update_token, accessor, _grant(body)))
    secret = str(uuid.uuid4())
    token = await call.plane.submit(
        acl.create_token,
        acl.hash_secret(secret),
        _grant(body),
        lifetime=_lifetime(call, body),
        is_global=body.is_global,
    )
    return token_json(token, secret)


@routes.delete("/v1/acl/token/{id}", MANAGEMENT)
async def delete_token(call: Call) -> object:
    _require_acls(call)
    await call.plane.submit(acl.delete_token, call.path["id"])
    return {}


def _require_acls(call: Call) -> None:
    if isinstance(call.caller, Unrestricted):
        raise Refused("ACL support disabled")  # clients match these words


def _reset_index(call: Call) -> int | None:
    """Reads the reset file. Whoever can write to that directory already controls the cluster."""
    try:
        return int((call.api.config.server_dir / RESET_FILE).read_text())
    except (OSError, ValueError):
        return None


def _grant(body: TokenBody) -> acl.Grant:
    if body.roles:
        raise Refused("trimtab has no ACL roles: give the token their policies")
    if body.type not in ("client", "management"):
        raise Refused(f'Type must be "client" or "management", not "{body.type}"')
    return acl.Grant(body.name, body.type == "management", tuple(dict.fromkeys(body.policies)))


def _ttl(body: TokenBody) -> int:
    given = body.expiration_ttl or 0
    try:
        return parse_duration(given) if isinstance(given, str) else given
    except ValueError as error:
        raise Refused(f"ExpirationTTL: {error}") from None


def _expiry(body: TokenBody) -> int | None:
    return int(body.expiration_time.timestamp() * SECOND) if body.expiration_time else None


def _lifetime(call: Call, body: TokenBody) -> int:
    lifetime, expiry = _ttl(body), _expiry(body)
    if expiry is None and not lifetime:
        return 0
    if expiry is not None:
        if lifetime:
            raise Refused("give ExpirationTTL or ExpirationTime, not both")
        lifetime = expiry - call.plane.world.now()
    limits = call.api.config.acl
    least, most = limits.token_min_expiration_ttl, limits.token_max_expiration_ttl
    if not max(least, 1) <= lifetime <= most:
        raise Refused(
            f"a token expires after {format_duration(least)} to {format_duration(most)}, or never; "
            "acl.token_min_expiration_ttl and acl.token_max_expiration_ttl set these limits"
        )
    return lifetime


def _check_same_expiry(token: AclToken, body: TokenBody) -> None:
    """Refuses a changed expiry. A client may send back the time that it read, rounded."""
    expiry = _expiry(body)
    moved = expiry is not None and abs(expiry - token.expires) > SECOND
    if moved or _ttl(body) not in (0, token.expires - token.create_time):
        raise Refused("a token's expiry cannot be changed: create another token")
