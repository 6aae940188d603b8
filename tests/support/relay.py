"""A TCP relay on loopback that can stop forwarding, to imitate a network partition."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While `upstream` or `downstream` is cleared, bytes that go that way wait."""

    def __init__(self, target_port, listener=None):
        self._target = ("127.0.0.1", target_port)
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.upstream, self.downstream = threading.Event(), threading.Event()
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.upstream.clear()
        self.downstream.clear()

    def mend(self):
        self.upstream.set()
        self.downstream.set()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.mend()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:  # The target is down, and may come back.
                    near.close()
                    continue
                self._sockets += [near, far]
                for way in (near, far, self.upstream), (far, near, self.downstream):
                    threading.Thread(target=_copy, args=way, daemon=True).start()


def _copy(source, sink, is_open):
    with suppress(OSError):
        while data := source.recv(65536):
            is_open.wait()
            sink.sendall(data)
    with suppress(OSError):  # after a reset too
        sink.shutdown(socket.SHUT_WR)
