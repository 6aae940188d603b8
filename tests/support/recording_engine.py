"""A mock Docker engine that has every image, and records and refuses each container."""

import json
import re
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

_IMAGE = {
    "Id": "sha256:" + "1" * 64,
    "RepoDigests": [],
    "RepoTags": [],
    "Config": {},
    "Os": "linux",
}
_ANSWERS = {
    "/_ping": "OK",
    "/version": {"Version": "28.0.0", "ApiVersion": "1.44", "Os": "linux"},
    "/info": {"ServerVersion": "28.0.0", "OSType": "linux", "Runtimes": {"runc": {}}},
    "/networks": [],
    "/containers/json": [],
    "/images/json": [_IMAGE],
    "/images/.*/json": _IMAGE,
    "/images/(create|load)": {"status": "done"},
}


@contextmanager
def recording_engine(path):
    """Serve on a Unix socket, and give the list to which each create request's body is added."""
    bodies = []
    handler = type("Handler", (_Handler,), {"bodies": bodies})
    with _Server(str(path), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield bodies
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.sub(r"^/v[\d.]+", "", urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, answer = 404, {"message": "No such container"}
        if route == "/containers/create":
            self.bodies.append(json.loads(body))
            status, answer = 400, {"message": "recorded"}
        for pattern, found in _ANSWERS.items():
            if re.fullmatch(pattern, route):
                status, answer = 200, found
        encoded = json.dumps(answer).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded)))
            self.send_header("Api-Version", "1.44")
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(encoded)

    do_HEAD = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
