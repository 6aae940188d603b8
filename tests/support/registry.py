"""An image registry on loopback that the real engine pulls from, and that can misbehave."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import secrets
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_TYPE = "application/vnd.docker.%s"
_MANIFEST = _TYPE % "distribution.manifest.v2+json"


class Registry:
    """`fault` is "stall" or "corrupt", for layers. `login` is "user:password", or empty."""

    def __init__(self):
        self.login = ""
        self.fault = ""
        self.images = []  # for each published image, its ID in either of Docker's stores
        self.requests = []
        self._content = {}
        self._closed = threading.Event()
        handler = type("Handler", (_Handler,), {"registry": self})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()

    def publish(self, tag="1"):
        """Make a new image of one small file, and give its name."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as layer:
            layer.addfile(tarfile.TarInfo(secrets.token_hex()))
        rootfs = {"type": "layers", "diff_ids": [_digest(archive.getvalue())]}
        config = json.dumps({"os": "linux", "config": {}, "rootfs": rootfs}).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._add(_TYPE % "container.image.v1+json", config),
            "layers": [
                self._add(_TYPE % "image.rootfs.diff.tar.gzip", gzip.compress(archive.getvalue()))
            ],
        }
        added = self._add(_MANIFEST, json.dumps(manifest).encode())
        self._content[tag] = self._content[added["digest"]]
        self.images.append({_digest(config), added["digest"]})
        return f"{self.address}/app:{tag}"

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _add(self, kind, body):
        self._content[_digest(body)] = kind, body
        return {"mediaType": kind, "size": len(body), "digest": _digest(body)}

    def answer(self, path, authorization):
        self.requests.append(path)
        if (
            self.login
            and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}"
        ):
            return 401, *_error("UNAUTHORIZED", "authentication required")
        if path == "/v2/":
            return 200, "application/json", b"{}"
        if not (found := self._content.get(path.rpartition("/")[2])):
            return 404, *_error("MANIFEST_UNKNOWN", "manifest unknown")
        kind, body = found
        if "rootfs" in kind and self.fault == "stall":
            self._closed.wait()
        if "rootfs" in kind and self.fault == "corrupt":
            body = bytes(len(body))
        return 200, kind, body


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # the engine tries TLS first
                self.connection.recv(65536)
                self.connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def do_GET(self):
        status, kind, body = self.registry.answer(self.path, self.headers["Authorization"])
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        self.send_header("Docker-Distribution-Api-Version", "registry/2.0")
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _error(code, message):
    return "application/json", json.dumps({"errors": [{"code": code, "message": message}]}).encode()


def _digest(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"
