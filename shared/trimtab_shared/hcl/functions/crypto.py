"""Hashes, UUIDs, bcrypt and RSA."""

import hashlib
import uuid
from functools import partial

from trimtab_shared.hcl.functions.base import Caller, Function
from trimtab_shared.hcl.functions.encodings import from_base64
from trimtab_shared.hcl.values import to_int, to_string

_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}
_BCRYPT_COST = 10
_LARGEST_RSA_PEM = 7_000  # a key of 8,192 bits


def _digest(algorithm: str, text: str) -> str:
    return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()


def _uuid5(namespace: str, name: str) -> str:
    return str(uuid.uuid5(_NAMESPACES.get(namespace) or uuid.UUID(namespace), name))


def _bcrypt(caller: Caller, password: str, cost: int = _BCRYPT_COST) -> str:
    import bcrypt

    salt = bcrypt.gensalt(cost if cost >= 4 else _BCRYPT_COST, prefix=b"2a")
    caller.spend(16 * 2 ** max(cost, _BCRYPT_COST))
    return bcrypt.hashpw(password.encode(), salt).decode()


def _rsa_decrypt(caller: Caller, ciphertext: str, pem: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    if len(pem) > _LARGEST_RSA_PEM:
        raise ValueError("the key is larger than the limit of 8,192 bits")
    caller.spend(len(pem) ** 3 // 1_000_000)  # checking a key takes cubic time
    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("the key must be an RSA private key in PEM form, with no password")
    return key.decrypt(from_base64(ciphertext), padding.PKCS1v15()).decode()


FUNCTIONS = {
    **{n: Function(partial(_digest, n), to_string) for n in ("md5", "sha1", "sha256", "sha512")},
    "bcrypt": Function(_bcrypt, to_string, optional=to_int, takes_caller=True),
    "rsadecrypt": Function(_rsa_decrypt, to_string, to_string, takes_caller=True),
    "uuidv4": Function(lambda: str(uuid.uuid4())),
    "uuidv5": Function(_uuid5, to_string, to_string),
}
