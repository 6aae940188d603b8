"""TLS between trimtab's processes, from the `tls` block. Certificates are named as Nomad's are."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trimtab_shared.config.root import Config, Listener, TlsConfig
from trimtab_shared.directories import file_failure
from trimtab_shared.limited_files import read_limited

Role = Literal["server", "client", "cli"]


class TlsError(OSError):
    """A TLS file cannot be used. The message names the config key, the file and the cause."""


class Dialling(NamedTuple):
    """How to reach a server's port. `ssl` and `server_hostname` are aiohttp's arguments."""

    scheme: str
    ssl: ssl.SSLContext | bool
    server_hostname: str | None
    expects_acls: bool  # a proxy with ACLs on leaves its callers' tokens to the server to check


def role_name(role: Role, region: str) -> str:
    """The name in a certificate that identifies its owner's role."""
    return f"{role}.{region}.nomad"


def dialling(config: Config, listener: Listener) -> Dialling:
    """Return the settings for connecting, with freshly read certificates. Raises TlsError."""
    tls, expects_acls = config.tls, bool(config.acl.enabled)
    if not getattr(tls, listener):
        return Dialling("http", True, None, expects_acls)
    context = _context(ssl.PROTOCOL_TLS_CLIENT, tls)
    context.check_hostname = tls.verify_server_hostname
    # A proxy must not present its certificate on behalf of callers who did not need one.
    if tls.verifies_callers(listener):
        _load_certificate(context, tls)
    return Dialling("https", context, role_name("server", config.region), expects_acls)


def accepting(tls: TlsConfig, listener: Listener) -> ssl.SSLContext:
    """Return the context for accepting connections on a listener. Raises TlsError."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, tls)
    _load_certificate(context, tls)
    if tls.verifies_callers(listener):
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class Renewing(ssl.SSLContext):
    """Uses the `current` context for each new connection, since a listener's cannot be replaced."""

    current: Callable[[], ssl.SSLContext]

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self.current().wrap_bio(*args, **kwargs)


def expiry_of(cert_file: str) -> datetime | None:
    """When a certificate expires. None if the file is unreadable, which `accepting` reports."""
    from cryptography import x509

    with suppress(OSError, ValueError):
        return x509.load_pem_x509_certificate(read_limited(Path(cert_file))).not_valid_after_utc
    return None


def names_in(certificate: dict[str, Any] | None) -> set[str]:
    """The DNS names of a peer's verified certificate, as a transport's `peercert` gives it."""
    return {name for kind, name in (certificate or {}).get("subjectAltName", ()) if kind == "DNS"}


def _context(protocol: int, tls: TlsConfig) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    newest = tls.tls_min_version == "tls13"
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if newest else ssl.TLSVersion.TLSv1_2
    if tls.tls_cipher_suites:
        context.set_ciphers(":".join(tls.tls_cipher_suites))
    if tls.ca_file:
        with _reading(ca_file=tls.ca_file):
            context.load_verify_locations(tls.ca_file)
    elif protocol == ssl.PROTOCOL_TLS_CLIENT:
        context.load_default_certs()
    return context


def _load_certificate(context: ssl.SSLContext, tls: TlsConfig) -> None:
    with _reading(cert_file=tls.cert_file, key_file=tls.key_file):
        # With no password given, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")


@contextmanager
def _reading(**files: str) -> Iterator[None]:
    """Turn a failure to load these files into a `TlsError` that names them, as OpenSSL does not."""
    for key, path in files.items():
        try:
            read_limited(Path(path))
        except OSError as error:
            raise TlsError(f"Cannot read tls.{key} {path}: {file_failure(error)}.") from None
    try:
        yield
    except OSError as error:
        named = " with ".join(f"tls.{key} {path}" for key, path in files.items())
        mismatch = getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH")
        cause = "the key is another certificate's" if mismatch else "expected unencrypted PEM"
        raise TlsError(f"Cannot use {named}: {cause}.") from None
