"""Encryption of stored variables: AES-256-GCM, bound to their namespace and their path."""

import secrets

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Variable
from trimtab_server.store import StoreError
from trimtab_server.store.keys import KEY_FILE, KEY_VARIABLE

# A stored format: this byte, the nonce, then the encrypted MessagePack of the items with its tag.
_FORMAT = b"\x01"
_NONCE_BYTES = 12


class Unreadable(Refused):
    status = 500


def encrypt(key: bytes, namespace: str, path: str, items: dict[str, str]) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    plain = msgspec.msgpack.encode(items)
    return (
        _FORMAT
        + nonce
        + AESGCM(key).encrypt(nonce, plain, _associated_data(_FORMAT, namespace, path))
    )


def decrypt(key: bytes, variable: Variable) -> dict[str, str]:
    encrypted, body = variable.encrypted, len(_FORMAT) + _NONCE_BYTES
    associated_data = _associated_data(encrypted[: len(_FORMAT)], variable.namespace, variable.path)
    try:
        plain = AESGCM(key).decrypt(
            encrypted[len(_FORMAT) : body], encrypted[body:], associated_data
        )
    except (InvalidTag, ValueError):
        raise Unreadable(
            f'variable "{variable.path}" in namespace "{variable.namespace}" cannot be decrypted: '
            "it was written with another encryption key, or it is damaged"
        ) from None
    return msgspec.msgpack.decode(plain, type=dict[str, str])


def try_decrypt(key: bytes, variable: Variable) -> dict[str, str] | None:
    try:
        return decrypt(key, variable)
    except Unreadable:
        return None


def check_key(state: State, key: bytes) -> None:
    """Raises `StoreError` if there are variables and the key decrypts none of them."""
    if state.variables and all(try_decrypt(key, v) is None for v in state.variables.values()):
        raise StoreError(
            "The stored variables were written with another encryption key. "
            f"Give that one in {KEY_VARIABLE}, or put back the server's {KEY_FILE} file."
        )


def _associated_data(format_byte: bytes, namespace: str, path: str) -> bytes:
    return format_byte + msgspec.msgpack.encode((namespace, path))
