"""A small, blocking HTTP client."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from urllib.parse import urlencode, urlsplit


class HttpError(OSError):
    def __init__(self, request, response):
        super().__init__(f"{request} gave {response.status}: {response.text[:500]}")
        self.status = response.status


@dataclass(frozen=True)
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body) if self.body else None


@dataclass
class Http:
    """`get`, `post`, `put` and `delete` give the decoded JSON or raise; keywords are the query."""

    url: str
    token: str = ""
    tls: object = None  # an ssl.SSLContext, for an https URL
    timeout: float = 30

    def request(self, method, path, /, body=None, headers=(), **query):
        """The response, whatever its status. A body that is not bytes is sent as JSON."""
        address = urlsplit(self.url)
        if address.scheme == "https":
            connection = HTTPSConnection(address.netloc, timeout=self.timeout, context=self.tls)
        else:
            connection = HTTPConnection(address.netloc, timeout=self.timeout)
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        headers = ({"X-Nomad-Token": self.token} if self.token else {}) | dict(headers)
        try:
            connection.request(method, path + (f"?{urlencode(query)}" * bool(query)), body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        except HTTPException as error:
            raise ConnectionError(f"{method} {path}: {error!r}") from error
        finally:
            connection.close()

    def checked(self, method, path, /, body=None, **query):
        response = self.request(method, path, body, **query)
        if response.status >= 400:
            raise HttpError(f"{method} {path}", response)
        return response

    def get(self, path, /, **query):
        return self.checked("GET", path, **query).json()

    def post(self, path, body=None, **query):
        return self.checked("POST", path, body, **query).json()

    def put(self, path, body=None, **query):
        return self.checked("PUT", path, body, **query).json()

    def delete(self, path, **query):
        return self.checked("DELETE", path, **query).json()


def fetch(address, path="/", timeout=20):
    """The text that a task serves at `host:port`."""
    return Http(f"http://{address}", timeout=timeout).checked("GET", path).text
