"""Commands on ACL tokens and policies. A token's secret never gets here: only its hash does."""

import re
from hashlib import sha256
from typing import NamedTuple

from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.acl import AclBootstrap, AclPolicy, AclToken, Rule, Workload
from trimtab_shared.model.base import HOUR

MAX_TEXT = 256
EXPIRED_KEPT = HOUR  # for so long, its holder is told that it expired, not that it is unknown
_POLICY_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")


class Grant(NamedTuple):
    """What can be changed about a token."""

    name: str
    management: bool
    policies: tuple[str, ...] = ()


def hash_secret(secret: str) -> bytes:
    """A secret is a random UUID, which no one can guess, so it needs no salt and no slow hash."""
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


def bootstrap(draft: Draft, secret_hash: bytes, reset_index: int | None) -> AclToken:
    """Works once, and once more for each time that it is given the index of the last one."""
    for done in list(draft.state.bootstraps.values()):
        if reset_index != done.create_index:
            raise Refused(f"ACL bootstrap already done (reset index: {done.create_index})")
        draft.delete(done)
    draft.add(AclBootstrap(key=draft.new_key()))
    return create_token(draft, secret_hash, Grant("Bootstrap Token", True), is_global=True)


def create_token(
    draft: Draft, secret_hash: bytes, grant: Grant, *, lifetime: int = 0, is_global: bool = False
) -> AclToken:
    _check_grant(grant)
    if draft.state.tokens.find(secret_hash):
        raise Refused("a token with that secret exists already")
    return draft.add(
        AclToken(
            key=draft.new_key(),
            accessor=draft.new_id(),
            secret_hash=secret_hash,
            is_global=is_global,
            create_time=draft.now,
            expires=lifetime and draft.now + lifetime,
            **grant._asdict(),
        )
    )


def update_token(draft: Draft, accessor: str, grant: Grant) -> AclToken:
    _check_grant(grant)
    return draft.update(find_token(draft.state, accessor), **grant._asdict())


def delete_token(draft: Draft, accessor: str) -> None:
    draft.delete(find_token(draft.state, accessor))


def collect_tokens(draft: Draft, force: bool) -> None:
    for token in list(draft.state.tokens.values()):
        if token.has_expired(draft.now if force else draft.now - EXPIRED_KEPT):
            draft.delete(token)


def apply_policy(
    draft: Draft,
    name: str,
    description: str,
    source: str,
    rules: tuple[Rule, ...],
    workload: Workload | None,
) -> None:
    _check_policy_name(name)
    if len(description) > MAX_TEXT:
        raise Refused(f"a policy's description has at most {MAX_TEXT} characters")
    if current := draft.state.policies.find(name):
        draft.update(
            current, description=description, source=source, rules=rules, workload=workload
        )
    else:
        draft.add(
            AclPolicy(
                key=draft.new_key(),
                name=name,
                description=description,
                source=source,
                rules=rules,
                workload=workload,
            )
        )


def delete_policy(draft: Draft, name: str) -> None:
    """Tokens keep the name, and get whatever policy has it next."""
    if policy := draft.state.policies.find(name):
        draft.delete(policy)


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
