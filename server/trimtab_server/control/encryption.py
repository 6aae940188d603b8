"""Encryption of stored secrets, with AES-256-GCM.

The server's encryption key encrypts the root keys, and the active root key encrypts variables.
While a cluster has no root key, the encryption key encrypts its variables directly.
"""

import secrets
from uuid import UUID

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Variable
from trimtab_server.state.records.keyring import RootKey
from trimtab_server.store import StoreError
from trimtab_server.store.keys import KEY_FILE, KEY_VARIABLE

# A stored format: a header, the nonce, then the encrypted MessagePack of the items with its tag.
# The header is one of these bytes. The second is followed by the root key's ID.
_BY_ENCRYPTION_KEY = b"\x01"
_BY_ROOT_KEY = b"\x02"
_ID_BYTES = 16
_NONCE_BYTES = 12


class Unreadable(Refused):
    status = 500


def active_key(state: State) -> RootKey | None:
    return next((each for each in state.root_keys.values() if each.state == "active"), None)


def header_of(root: RootKey | None) -> bytes:
    """How each variable that is encrypted with this root key begins."""
    return _BY_ROOT_KEY + UUID(root.id).bytes if root else _BY_ENCRYPTION_KEY


def encrypt(state: State, key: bytes, namespace: str, path: str, items: dict[str, str]) -> bytes:
    root = active_key(state)
    header = header_of(root)
    secret = unwrap(key, root.id, root.wrapped_key) if root else key
    plain = msgspec.msgpack.encode(items)
    return header + _encrypt(secret, plain, _associated_data(header, namespace, path))


def decrypt(state: State, key: bytes, variable: Variable) -> dict[str, str]:
    encrypted = variable.encrypted
    try:
        root = None
        if encrypted.startswith(_BY_ROOT_KEY):
            root = state.root_keys.find(str(UUID(bytes=encrypted[1 : 1 + _ID_BYTES])))
        header = encrypted[: len(header_of(root))]
        plain = _decrypt(
            unwrap(key, root.id, root.wrapped_key) if root else key,
            encrypted[len(header) :],
            _associated_data(header, variable.namespace, variable.path),
        )
    except (InvalidTag, ValueError):
        raise Unreadable(
            f'variable "{variable.path}" in namespace "{variable.namespace}" cannot be decrypted: '
            "it was written with another encryption key, or it is damaged"
        ) from None
    return msgspec.msgpack.decode(plain, type=dict[str, str])


def try_decrypt(state: State, key: bytes, variable: Variable) -> dict[str, str] | None:
    try:
        return decrypt(state, key, variable)
    except Unreadable:
        return None


def wrap(key: bytes, key_id: str, secret: bytes) -> bytes:
    """Encrypts a part of the root key `key_id`."""
    return _encrypt(key, secret, key_id.encode())


def unwrap(key: bytes, key_id: str, wrapped: bytes) -> bytes:
    try:
        return _decrypt(key, wrapped, key_id.encode())
    except (InvalidTag, ValueError):
        raise Unreadable(f"root key {key_id} is damaged, or has another encryption key") from None


def check_key(state: State, key: bytes, previous: bytes | None = None) -> None:
    """Raises `StoreError` if the state holds secrets, and neither key has encrypted them."""
    if not (is_key_of(state, key) or (previous and is_key_of(state, previous))):
        raise StoreError(
            f"The stored {'variables' if state.variables else 'root keys'} were written with "
            f"another encryption key. Give that one in {KEY_VARIABLE}, or put back the server's "
            f"{KEY_FILE} file."
        )


def is_key_of(state: State, key: bytes) -> bool:
    if root := active_key(state):
        try:
            return bool(unwrap(key, root.id, root.wrapped_key))
        except Unreadable:
            return False
    variables = state.variables.values()
    return not variables or any(try_decrypt(state, key, each) is not None for each in variables)


def _encrypt(key: bytes, plain: bytes, associated_data: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, associated_data)


def _decrypt(key: bytes, encrypted: bytes, associated_data: bytes) -> bytes:
    return AESGCM(key).decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], associated_data)


def _associated_data(header: bytes, namespace: str, path: str) -> bytes:
    return header + msgspec.msgpack.encode((namespace, path))
