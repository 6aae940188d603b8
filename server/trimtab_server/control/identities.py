"""Workload identities: the claims of a task's token, and signing and verifying it.

PyJWT and the RSA code are imported on first use, since many clusters never sign a token.
"""

import re
import uuid
from functools import lru_cache
from typing import Any, NamedTuple

from trimtab_server.control.encryption import unwrap
from trimtab_server.control.variables import registered_job_id
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Forbidden
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.keyring import RootKey
from trimtab_shared.config import Config
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.credentials import (
    API_AUDIENCE,
    DEFAULT_IDENTITY,
    VAULT_IDENTITY,
    WorkloadIdentity,
)
from trimtab_shared.model.task import Task

ALGORITHM = "RS256"
_KEYS_KEPT = 8

Claims = dict[str, Any]


class VerifiedTask(NamedTuple):
    alloc: Allocation
    task: str
    expires: int  # 0 for never


def identity_of(task: Task, name: str, config: Config) -> WorkloadIdentity:
    """Returns the task's identity of that name. Raises `Forbidden` if it has asked for none."""
    for identity in (task.identity, *task.identities):
        if identity is not None and identity.name == name:
            return identity
    if name == VAULT_IDENTITY and task.vault is not None:
        default = config.vault.default_identity
        return WorkloadIdentity(
            name=name, audience=default.aud, ttl=default.ttl, env=default.env, file=default.file
        )
    raise Forbidden(f'task "{task.name}" has no identity "{name}"')


def claims_of(
    state: State,
    alloc: Allocation,
    task: Task,
    identity: WorkloadIdentity,
    config: Config,
    now: int,
) -> Claims:
    spec = state.versions[alloc.version].spec
    job_id = registered_job_id(state, spec)
    audience = identity.audience
    if identity.name == DEFAULT_IDENTITY and not audience:
        audience = (API_AUDIENCE,)
    subject = (config.region, spec.namespace, job_id, alloc.group, task.name, identity.name)
    claims: Claims = {
        "aud": audience[0] if len(audience) == 1 else list(audience),
        "exp": identity.ttl and (now + identity.ttl) // SECOND,
        "iat": now // SECOND,
        "iss": config.server.oidc_issuer,
        "jti": str(uuid.uuid4()),
        "nbf": now // SECOND,
        "sub": ":".join(subject),
        "nomad_namespace": spec.namespace,
        "nomad_job_id": job_id,
        "nomad_allocation_id": alloc.id,
        "nomad_task": task.name,
    }
    if identity.name == VAULT_IDENTITY and task.vault is not None:
        node = state.nodes[alloc.node].info
        values = {
            "alloc.id": alloc.id,
            "group.name": alloc.group,
            "job.id": job_id,
            "job.namespace": spec.namespace,
            "job.node_pool": spec.node_pool,
            "job.region": config.region,
            "node.class": node.node_class,
            "node.datacenter": node.datacenter,
            "node.id": node.id,
            "node.pool": node.node_pool,
            "task.name": task.name,
            "vault.cluster": task.vault.cluster,
            "vault.namespace": task.vault.namespace,
            "vault.role": task.vault.role,
        }
        claims["vault_role"], claims["vault_namespace"] = task.vault.role, task.vault.namespace
        claims["extra_claims"] = {
            name: re.sub(r"\$\{([\w.]+)\}", lambda found: values.get(found[1], found[0]), text)
            for name, text in config.vault.default_identity.extra_claims.items()
        }
    return {name: value for name, value in claims.items() if value}


def sign(claims: Claims, key: RootKey, encryption_key: bytes) -> str:
    import jwt

    private = _private_key(encryption_key, key.id, key.wrapped_signing_key)
    return jwt.encode(claims, private, ALGORITHM, headers={"kid": key.id})


def looks_like_jwt(secret: str) -> bool:
    return secret.count(".") == 2  # an ACL token's secret is a UUID


def verify(state: State, token: str, now: int) -> VerifiedTask:
    """Returns the task that a token for this API was signed for. Raises `Forbidden`.

    A token for any other audience is refused, or whoever was shown it could act as the task here.
    """
    import jwt

    try:
        key = state.root_keys.find(jwt.get_unverified_header(token).get("kid"))
        if key is None:
            raise Forbidden("the workload identity's signing key is not in the keyring")
        claims = jwt.decode(
            token,
            _public_key(key.public_key),
            [ALGORITHM],
            audience=API_AUDIENCE,
            # After a takeover, the signer's clock may have been ahead of this one.
            options={"verify_exp": False, "verify_iat": False, "verify_nbf": False},
        )
    except jwt.InvalidAudienceError:
        raise Forbidden(f'the workload identity\'s aud is not "{API_AUDIENCE}"') from None
    except (jwt.PyJWTError, UnicodeError):
        raise Forbidden("the workload identity is not valid") from None
    expires = claims.get("exp", 0) * SECOND
    if 0 < expires <= now:
        raise Forbidden("the workload identity has expired")
    alloc = state.allocs.find(claims["nomad_allocation_id"])
    if alloc is None or alloc.gone:
        raise Forbidden("the workload identity's allocation has ended")
    return VerifiedTask(alloc, claims["nomad_task"], expires)


def jwk_of(key: RootKey) -> dict[str, str]:
    from jwt.algorithms import RSAAlgorithm

    numbers = RSAAlgorithm.to_jwk(_public_key(key.public_key), as_dict=True)
    named = {"use": "sig", "kty": "RSA", "kid": key.id, "alg": ALGORITHM}
    return named | {"n": numbers["n"], "e": numbers["e"]}


@lru_cache(_KEYS_KEPT)
def _private_key(encryption_key: bytes, key_id: str, wrapped: bytes) -> Any:
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    # Validation takes tens of milliseconds, and decryption has shown that the key is our own.
    der = unwrap(encryption_key, key_id, wrapped)
    return load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)


@lru_cache(_KEYS_KEPT)
def _public_key(der: bytes) -> Any:
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    return load_der_public_key(der)
