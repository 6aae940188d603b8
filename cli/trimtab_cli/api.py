"""The server's HTTP API, over the standard library alone so that commands start fast."""

import json
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from trimtab_cli.errors import CliError, RequestRefused, ServerUnreachable

Json = dict[str, Any]

DEFAULT_ADDRESS = "http://127.0.0.1:4646"
CONNECT_SECONDS = 10
RESPONSE_SECONDS = 120


class ConnectionOptions(NamedTuple):
    """How to reach the server: the values of the general flags."""

    address: str = DEFAULT_ADDRESS
    token: str = ""
    namespace: str = ""
    region: str = ""
    ca_cert: str = ""
    ca_path: str = ""
    client_cert: str = ""
    client_key: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False


class Reply(NamedTuple):
    body: Any
    change_index: int
    next_token: str


def segment(name: str) -> str:
    """Quote `name` so that it is a single segment of a URL path."""
    return quote(name, safe="", errors="surrogateescape")


class ApiClient:
    """A client for the server's HTTP API.

    Paths start after `/v1`. A query value that is None, False or empty is left out. Requests raise
    RequestRefused for an error response, and ServerUnreachable if a retry may help.
    """

    def __init__(self, connection: ConnectionOptions) -> None:
        self.connection = connection

    def within(self, namespace: str | None) -> "ApiClient":
        return ApiClient(self.connection._replace(namespace=namespace)) if namespace else self

    def get(self, path: str, /, **query: object) -> Any:
        return self.request("GET", path, None, **query).body

    def find(self, path: str, /, **query: object) -> Any:
        """Like `get`, but return None if the server answers 404."""
        try:
            return self.get(path, **query)
        except RequestRefused as error:
            if error.status != 404:
                raise
            return None

    def put(self, path: str, body: object = None, /, **query: object) -> Any:
        return self.request("PUT", path, body, **query).body

    def put_and_wait(self, path: str, body: object, /) -> None:
        """PUT with no timeout, for a request that is answered only when its work is done."""
        with self.open("PUT", path, json.dumps(body).encode(), None):
            pass

    def post(self, path: str, body: object = None, /, **query: object) -> Any:
        return self.request("POST", path, body, **query).body

    def delete(self, path: str, /, **query: object) -> Any:
        return self.request("DELETE", path, None, **query).body

    def request(self, method: str, path: str, body: object, /, **query: object) -> Reply:
        payload = None if body is None else json.dumps(body).encode()
        with (
            self.open(method, path, payload, **query) as response,
            self._explaining_network_errors(),
        ):
            text = response.read()
        try:
            return Reply(
                json.loads(text) if text.strip() else None,
                int(response.headers.get("X-Nomad-Index", 0)),
                response.headers.get("X-Nomad-NextToken", ""),
            )
        except ValueError:
            raise CliError(
                f"The response from {self.address} is not JSON. Is that trimtab's HTTP port?"
            ) from None

    def stream(self, path: str, /, **query: object) -> Iterator[bytes]:
        """Yield the body of a GET in chunks as it arrives, with no timeout."""
        with self.open("GET", path, None, None, **query) as response:
            while True:
                with self._explaining_network_errors():
                    chunk = response.read1(65536)
                    if not chunk and response.length:
                        raise IncompleteRead(b"", response.length)
                if not chunk:
                    return
                yield chunk

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        payload: bytes | None,
        timeout: float | None = RESPONSE_SECONDS,
        /,
        **query: object,
    ) -> Iterator[HTTPResponse]:
        """Send a request and yield its successful response, with the body unread."""
        with closing(HTTPConnection(self._endpoint.host, self._endpoint.port)) as http:
            with self._explaining_network_errors():
                http.sock = self.dial()
                http.sock.settimeout(timeout)
                http.request(method, self.target(path, **query), payload, self.headers)
                response = http.getresponse()
                if response.status >= 300:
                    raise self.refusal(response.status, response.read(65536))
            with response:
                yield response

    def dial(self) -> socket.socket:
        """Open a socket to the server, with TLS if its address starts with https."""
        endpoint = self._endpoint
        context = _tls_context(self.connection) if endpoint.secure else None
        with self._explaining_network_errors():
            plain = socket.create_connection((endpoint.host, endpoint.port), CONNECT_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            name = self.connection.tls_server_name or endpoint.host
            opened = context.wrap_socket(plain, server_hostname=name) if context else plain
        opened.settimeout(RESPONSE_SECONDS)  # a busy engine may take long to start a command
        return opened

    def target(self, path: str, /, **query: object) -> str:
        """Return the request's path and query string, with the namespace and region added."""
        query = {"namespace": self.connection.namespace, "region": self.connection.region, **query}
        pairs = {
            key: "true" if value is True else value
            for key, value in query.items()
            if value is not None and value is not False and value != ""
        }
        suffix = "?" + urlencode(pairs, errors="surrogateescape") if pairs else ""
        return f"{self._endpoint.prefix}/v1{path}{suffix}"

    @property
    def headers(self) -> dict[str, str]:
        token = self.connection.token.strip()
        if not (token.isascii() and token.isprintable()):
            raise CliError("The token contains invalid characters. Check TRIMTAB_TOKEN.")
        return {"X-Nomad-Token": token} if token else {}

    @property
    def address(self) -> str:
        endpoint = self._endpoint
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        return f"{'https' if endpoint.secure else 'http'}://{host}:{endpoint.port}"

    def refusal(self, status: int, body: bytes) -> CliError:
        """Return the exception to raise for an error response."""
        text = body.decode(errors="replace").strip()
        message = text[:4000] or f"The server answered with status {status}."
        if status in (502, 503, 504):
            return ServerUnreachable(message)
        if status == 403 and "Permission denied" in text and not self.connection.token:
            message += "\nNo token was sent: pass -token or set TRIMTAB_TOKEN."
        return RequestRefused(message, status, text)

    @property
    def _endpoint(self) -> "_Endpoint":
        return _parse_address(self.connection.address)

    @contextmanager
    def _explaining_network_errors(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise CliError(
                f"The certificate of {self.address} is not trusted: {error.verify_message}\n"
                "See -ca-cert and -tls-server-name."
            ) from None
        except IncompleteRead:
            raise ServerUnreachable(f"The response from {self.address} was cut short.") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
            raise ServerUnreachable(
                f"Cannot reach the server at {self.address}: {cause}.\n" + self._advice(error)
            ) from None

    def _advice(self, error: Exception) -> str:
        # A server that rejects the TLS handshake closes the connection with no explanation.
        if isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLError):
            if self._endpoint.secure and not self.connection.client_cert:
                return "It may require a -client-cert and its -client-key, or an http:// address."
            if self._endpoint.secure:
                return "It may require another -client-cert, or an http:// address."
            return "Is it running? If it uses TLS, its address starts with https://."
        return "Is it running? To use another server, set -address or TRIMTAB_ADDR."


class _Endpoint(NamedTuple):
    secure: bool
    host: str
    port: int
    prefix: str


def _parse_address(address: str) -> _Endpoint:
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.scheme not in ("http", "https") or not url.hostname or " " in address:
            raise ValueError
        secure = url.scheme == "https"
        port = url.port or (4646 if "://" not in address else 443 if secure else 80)
    except ValueError:
        raise CliError(f"{address!r} is not an address such as {DEFAULT_ADDRESS}.") from None
    return _Endpoint(secure, url.hostname, port, url.path.rstrip("/"))


def _tls_context(connection: ConnectionOptions) -> ssl.SSLContext:
    from pathlib import Path

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    reading = connection.ca_cert or connection.ca_path
    try:
        if connection.tls_skip_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif connection.ca_cert:
            context.load_verify_locations(connection.ca_cert)
        elif connection.ca_path:
            # OpenSSL's own directory look-up wants hashed file names.
            for file in filter(Path.is_file, Path(connection.ca_path).iterdir()):
                reading = str(file)
                context.load_verify_locations(file)
        else:
            context.load_default_certs()
        if connection.client_cert:
            key = connection.client_key
            reading = connection.client_cert
            reading += f" with its key {key}" if key else " without a -client-key"
            context.load_cert_chain(connection.client_cert, key or None)
    except OSError as error:
        cause = error.strerror
        if isinstance(error, ssl.SSLError):
            mismatch = error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH")
            cause = "the key does not match the certificate" if mismatch else "expected PEM"
        raise CliError(f"Cannot load the certificate {reading}: {cause}.") from None
    return context
