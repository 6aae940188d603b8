"""Commands on root keys."""

import secrets
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from trimtab_server.control.encryption import (
    active_key,
    encrypt,
    header_of,
    is_key_of,
    try_decrypt,
    unwrap,
    wrap,
)
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.keyring import RootKey
from trimtab_server.state.transaction import Transaction
from trimtab_server.store.keys import KEY_BYTES

_RSA_BITS = 2048


class KeyMaterial(NamedTuple):
    id: str
    wrapped_key: bytes
    wrapped_signing_key: bytes
    public_key: bytes


def generate(encryption_key: bytes) -> KeyMaterial:
    """Makes the keys of a new root key. It takes too long to be called on the event loop."""
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    key_id, pair, der = (
        str(uuid.uuid4()),
        rsa.generate_private_key(65537, _RSA_BITS),
        formats.Encoding.DER,
    )
    private = pair.private_bytes(der, formats.PrivateFormat.PKCS8, formats.NoEncryption())
    return KeyMaterial(
        key_id,
        wrap(encryption_key, key_id, secrets.token_bytes(KEY_BYTES)),
        wrap(encryption_key, key_id, private),
        pair.public_key().public_bytes(der, formats.PublicFormat.SubjectPublicKeyInfo),
    )


def prepublished_key(state: State) -> RootKey | None:
    return next((each for each in state.root_keys.values() if each.state == "prepublished"), None)


def add_first(txn: Transaction, material: KeyMaterial) -> RootKey:
    """Returns the active key, which is made from `material` if there is none."""
    return active_key(txn.state) or rotate(txn, material)


def rotate(
    txn: Transaction, material: KeyMaterial, *, publish_time: int = 0, full: bool = False
) -> RootKey:
    """Adds a key that is active from `publish_time`, or else at once.

    It replaces a key that is prepublished, which has not been used yet. With `full`, every variable
    is encrypted again once the key is active.
    """
    if unused := prepublished_key(txn.state):
        txn.delete(unused)
    key = txn.add(
        RootKey(
            key=txn.new_key(),
            **material._asdict(),
            state="prepublished",
            create_time=txn.now,
            publish_time=publish_time,
            rekeying=full,
        )
    )
    waits = publish_time > txn.now and active_key(txn.state)
    return key if waits else _activate(txn, key)


def prepublish_next(txn: Transaction, material: KeyMaterial, after: str, publish_time: int) -> None:
    """Adds the successor of the key `after`, unless an operator has rotated meanwhile."""
    active = active_key(txn.state)
    if active and active.id == after and not prepublished_key(txn.state):
        rotate(txn, material, publish_time=publish_time)


def activate_if_due(txn: Transaction) -> None:
    if (key := prepublished_key(txn.state)) and key.publish_time <= txn.now:
        _activate(txn, key)


def _activate(txn: Transaction, key: RootKey) -> RootKey:
    rekeying = key.rekeying
    if old := active_key(txn.state):
        rekeying |= old.rekeying
        txn.update(old, state="inactive", retire_time=txn.now, rekeying=False)
    return txn.update(key, state="active", publish_time=txn.now, rekeying=rekeying)


def encrypt_again(txn: Transaction, encryption_key: bytes, variables: Iterable[int]) -> None:
    """Encrypts these variables with the active key. One that is damaged is left as it is."""
    state = txn.state
    header = header_of(active_key(state))
    for variable in filter(None, map(state.variables.get, variables)):
        if variable.encrypted.startswith(header):
            continue
        if (items := try_decrypt(state, encryption_key, variable)) is not None:
            encrypted = encrypt(state, encryption_key, variable.namespace, variable.path, items)
            txn.update(variable, encrypted=encrypted)


def change_encryption_key(txn: Transaction, previous: bytes | None, key: bytes) -> bool:
    """Encrypts with `key` all that `previous` encrypts. Returns whether there was anything."""
    state = txn.state
    if previous is None or is_key_of(state, key):
        return False
    for root in list(state.root_keys.values()):
        secret, signing = (
            wrap(key, root.id, unwrap(previous, root.id, wrapped))
            for wrapped in (root.wrapped_key, root.wrapped_signing_key)
        )
        txn.update(root, wrapped_key=secret, wrapped_signing_key=signing)
    for variable in [
        v for v in state.variables.values() if v.encrypted.startswith(header_of(None))
    ]:
        if (items := try_decrypt(state, previous, variable)) is not None:
            encrypted = encrypt(state, key, variable.namespace, variable.path, items)
            txn.update(variable, encrypted=encrypted)
    return True


def end_rekeying(txn: Transaction, key_id: str) -> None:
    if key := txn.state.root_keys.find(key_id):
        txn.update(key, rekeying=False)


def remove(txn: Transaction, key_id: str, *, force: bool) -> None:
    """Deletes a key. With `force`, even one that may have signed running tasks' tokens."""
    key = txn.state.root_keys.find(key_id)
    if key is None:
        raise NotFound(f'there is no root key "{key_id}"')
    if key.state == "active":
        raise Refused(f"root key {key.id} is active: rotate it first")
    if _encrypts_variables(txn.state, key):
        raise Refused(f"root key {key.id} still encrypts variables: rotate with -full first")
    if not force and _may_have_live_tokens(txn.state, key):
        raise Refused(
            f"root key {key.id} may have signed the tokens of running tasks. "
            "With -force it is removed, and those tasks get new tokens"
        )
    txn.delete(key)


def remove_if_unused(txn: Transaction, key_id: str) -> None:
    state, key = txn.state, txn.state.root_keys.find(key_id)
    if key and not (_encrypts_variables(state, key) or _may_have_live_tokens(state, key)):
        txn.delete(key)


def _encrypts_variables(state: State, key: RootKey) -> bool:
    header = header_of(key)
    return any(variable.encrypted.startswith(header) for variable in state.variables.values())


def _may_have_live_tokens(state: State, key: RootKey) -> bool:
    """Which key signed a token is not stored, so every allocation that is old enough counts."""
    jobs = {
        version.job
        for version in state.versions.values()
        if any(task.needs_credentials for group in version.spec.groups for task in group.tasks)
    }
    return any(
        alloc.create_time <= key.retire_time and not alloc.ended
        for job in jobs
        for alloc in state.allocs_of_job(job)
    )
