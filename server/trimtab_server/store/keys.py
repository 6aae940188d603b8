"""The key that encrypts secrets before they are stored."""

import logging
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trimtab_server.store.base import StoreError
from trimtab_shared.directories import file_failure, write_private
from trimtab_shared.limited_files import read_limited

log = logging.getLogger(__name__)

KEY_VARIABLE = "TRIMTAB_ENCRYPTION_KEY"
PREVIOUS_KEY_VARIABLE = "TRIMTAB_PREVIOUS_ENCRYPTION_KEY"
KEY_FILE = "encryption.key"
KEY_BYTES = 32


class EncryptionKey:
    """The key in the environment, or else in a file, or else a new one. Raises StoreError.

    Variable and file hold the same text, so a key moves from one to the other. `previous` is the
    key that this one replaces, if the operator has given one.
    """

    def __init__(self, data_dir: Path, environ: Mapping[str, str]) -> None:
        self._path = data_dir / KEY_FILE
        self._unwritten = False
        old = environ.get(PREVIOUS_KEY_VARIABLE, "").encode(errors="replace")
        self.previous = _decode(old, PREVIOUS_KEY_VARIABLE) if old else None
        with self._as_store_error():
            if text := environ.get(KEY_VARIABLE):
                self.secret = _decode(text.encode(errors="replace"), KEY_VARIABLE)
            elif self._path.exists():
                self.secret = _decode(read_limited(self._path), str(self._path))
            else:
                self.secret, self._unwritten = secrets.token_bytes(KEY_BYTES), True

    def save(self) -> None:
        """Writes a new key to its file. Call it once the store has loaded, before encrypting.

        If it were written sooner, a server that has lost its key would leave a wrong one in its
        place.
        """
        if self._unwritten:
            with self._as_store_error():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_private(self._path, b64encode(self.secret) + b"\n")
            self._unwritten = False
            log.info("made the encryption key %s: no snapshot holds it, so keep a copy", self._path)

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot use the encryption key in {self._path}: {file_failure(error)}."
            raise StoreError(message) from error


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
