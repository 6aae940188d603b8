"""The key that encrypts secrets before they are stored."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path

from trimtab_server.store.base import StoreError
from trimtab_shared.directories import write_private

KEY_VARIABLE = "TRIMTAB_ENCRYPTION_KEY"
KEY_FILE = "encryption.key"
KEY_BYTES = 32


def load_encryption_key(data_dir: Path, environ: Mapping[str, str]) -> bytes:
    """The key in the environment, or else in a file that is made on first use.

    Both hold the same text, so a key moves from one to the other. Raises StoreError.
    """
    if text := environ.get(KEY_VARIABLE):
        return _decode(text.encode(errors="replace"), KEY_VARIABLE)
    path = data_dir / KEY_FILE
    try:
        if not path.exists():
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, b64encode(secrets.token_bytes(KEY_BYTES)) + b"\n")
        return _decode(path.read_bytes(), str(path))
    except OSError as error:
        raise StoreError(f"Cannot use the encryption key in {path}: {error.strerror}.") from error


def _decode(text: bytes, source: str) -> bytes:
    try:
        key = b64decode(text.strip(), validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise StoreError(
            f"{source} must hold {KEY_BYTES} bytes in base64, "
            f"such as `openssl rand -base64 {KEY_BYTES}` prints."
        )
    return key
