"""Commands on ACL tokens and policies. A token's secret never gets here: only its hash does."""

import re
from hashlib import sha256
from typing import NamedTuple

from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.acl import (
    ANONYMOUS,
    AclBootstrap,
    AclPolicy,
    AclToken,
    Rule,
    Workload,
)
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import HOUR

MAX_TEXT = 256
# For this long, a caller is told that its token has expired, not that it is unknown.
EXPIRED_KEPT = HOUR
_POLICY_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")


class Grant(NamedTuple):
    """What can be changed about a token."""

    name: str
    management: bool
    policies: tuple[str, ...] = ()


def hash_secret(secret: str) -> bytes:
    """Returns the hash to store.

    A secret is a random UUID, which no one can guess, so it needs no salt and no slow hash.
    """
    return sha256(secret.encode(errors="replace")).digest()


def find_token(state: State, accessor: str) -> AclToken:
    for token in state.tokens.values():
        if token.accessor == accessor:
            return token
    raise NotFound("ACL token not found")


def find_policy(state: State, name: str) -> AclPolicy:
    if (policy := state.policies.find(name)) is None:
        raise NotFound("ACL policy not found")
    return policy


def bootstrap(txn: Transaction, secret_hash: bytes, reset_index: int | None) -> AclToken:
    """Creates the first management token. A repeat needs the last bootstrap's index."""
    for done in list(txn.state.bootstraps.values()):
        if reset_index != done.create_index:
            raise Refused(f"ACL bootstrap already done (reset index: {done.create_index})")
        txn.delete(done)
    txn.add(AclBootstrap(key=txn.new_key()))
    return create_token(txn, secret_hash, Grant("Bootstrap Token", True), is_global=True)


def create_token(
    txn: Transaction,
    secret_hash: bytes,
    grant: Grant,
    *,
    lifetime: int = 0,
    is_global: bool = False,
) -> AclToken:
    _check_grant(grant)
    if txn.state.tokens.find(secret_hash):
        raise Refused("a token with that secret exists already")
    return txn.add(
        AclToken(
            key=txn.new_key(),
            accessor=txn.new_id(),
            secret_hash=secret_hash,
            is_global=is_global,
            create_time=txn.now,
            expires=lifetime and txn.now + lifetime,
            **grant._asdict(),
        )
    )


def update_token(txn: Transaction, accessor: str, grant: Grant) -> AclToken:
    _check_grant(grant)
    return txn.update(find_token(txn.state, accessor), **grant._asdict())


def enable_tokens(txn: Transaction, accessors: tuple[str, ...], anonymous: bool) -> None:
    """Enables tokens that a restore has disabled, and the anonymous policy if `anonymous`."""
    tokens = {token.accessor: token for token in txn.state.tokens.values()}
    for accessor in dict.fromkeys(accessors):
        if accessor not in tokens:
            raise NotFound(f"ACL token not found: {accessor}")
        txn.update(tokens[accessor], disabled=False)
    if anonymous:
        txn.update(find_policy(txn.state, ANONYMOUS), disabled=False)


def delete_token(txn: Transaction, accessor: str) -> None:
    txn.delete(find_token(txn.state, accessor))


def collect_tokens(txn: Transaction, force: bool) -> None:
    for token in list(txn.state.tokens.values()):
        if token.has_expired(txn.now if force else txn.now - EXPIRED_KEPT):
            txn.delete(token)


def apply_policy(
    txn: Transaction,
    name: str,
    description: str,
    source: str,
    rules: tuple[Rule, ...],
    workload: Workload | None,
) -> None:
    _check_policy_name(name)
    if len(description) > MAX_TEXT:
        raise Refused(f"a policy's description has at most {MAX_TEXT} characters")
    if current := txn.state.policies.find(name):
        txn.update(
            current,
            description=description,
            source=source,
            rules=rules,
            workload=workload,
            disabled=False,
        )
    else:
        txn.add(
            AclPolicy(
                key=txn.new_key(),
                name=name,
                description=description,
                source=source,
                rules=rules,
                workload=workload,
            )
        )


def delete_policy(txn: Transaction, name: str) -> None:
    """Deletes a policy, if it exists.

    Tokens keep its name, so they get any later policy of that name.
    """
    if policy := txn.state.policies.find(name):
        txn.delete(policy)


def _check_grant(grant: Grant) -> None:
    if len(grant.name) > MAX_TEXT:
        raise Refused(f"a token's name has at most {MAX_TEXT} characters")
    if grant.management and grant.policies:
        raise Refused("a management token may do everything, so it takes no policies")
    if not (grant.management or grant.policies):
        raise Refused("a client token needs at least one policy")
    for name in grant.policies:
        _check_policy_name(name)


def _check_policy_name(name: str) -> None:
    if not _POLICY_NAME.fullmatch(name):
        raise Refused(
            f"{name[:140]!r} is not a policy's name, which has 1 to 128 letters, digits and dashes"
        )
    if name == "self":
        raise Refused('no policy can be named "self": that route lists the caller\'s own')
