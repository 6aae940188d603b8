"""A proxy to the Docker engine that a test can cut, since it must not stop the engine itself."""

import os
import socket
import socketserver
import threading
from contextlib import suppress

import pytest


class EngineProxy:
    """Give `endpoint` to an agent. While it is cut, every connection is dropped."""

    def __init__(self, path):
        host = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        if not host.startswith("unix://"):
            pytest.skip("needs a Docker engine on a Unix socket")
        self.endpoint = f"unix://{path}"
        self.dropped = 0
        self._engine = host.removeprefix("unix://")
        self._cut = False
        self._open = set()
        self._lock = threading.Lock()
        self._server = socketserver.ThreadingUnixStreamServer(str(path), self._serve)
        self._server.socket.listen(128)
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()

    def cut(self):
        with self._lock:
            self._cut = True
            for connection in self._open:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._cut = False

    def close(self):
        self.cut()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client, *_):
        with socket.socket(socket.AF_UNIX) as engine:
            with self._lock:
                if self._cut:
                    self.dropped += 1
                    return
                engine.connect(self._engine)
                self._open |= {client, engine}
            answers = threading.Thread(target=_copy, args=(engine, client))
            answers.start()
            _copy(client, engine)
            answers.join()
            with self._lock:
                self._open -= {client, engine}


def _copy(source, destination):
    with suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
