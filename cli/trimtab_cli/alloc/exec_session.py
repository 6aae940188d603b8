"""One command in a task, joined to this process's standard streams over a WebSocket."""

import base64
import json
import os
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress

import websocket

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError

_KEEP_ALIVE_SECONDS = 10
_BROKEN = (websocket.WebSocketException, OSError)


class EscapeDetector:
    """Detects the disconnect sequence: the escape character and a dot, at the start of a line."""

    def __init__(self, character: bytes) -> None:
        self._character = character
        self._at_line_start = True
        self._after_escape = False

    def feed(self, typed: bytes) -> bytes | None:
        """Return the bytes to forward, or None if the user asked to disconnect."""
        if not self._character:
            return typed
        passed = bytearray()
        for byte in (typed[at : at + 1] for at in range(len(typed))):
            if self._after_escape:
                if byte == b".":
                    return None
                passed += byte if byte == self._character else self._character + byte
                self._after_escape = False
            elif self._at_line_start and byte == self._character:
                self._after_escape = True
            else:
                passed += byte
            self._at_line_start = byte in b"\r\n"
        return bytes(passed)


class ExecSession:
    def __init__(
        self, api: ApiClient, alloc_id: str, task: str, words: Sequence[str], terminal: bool
    ) -> None:
        target = api.target(
            f"/client/allocation/{alloc_id}/exec",
            task=task,
            tty=json.dumps(terminal),
            command=json.dumps(words),
        )
        self._terminal = terminal
        self._user_disconnected = False
        self._resized = threading.Event()
        self._socket = api.dial()
        try:
            self._websocket = websocket.create_connection(
                api.address.replace("http", "ws", 1) + target,
                socket=self._socket,
                header=api.headers,
                suppress_origin=True,
                redirect_limit=0,
            )
        except websocket.WebSocketBadStatusException as error:
            raise api.refusal(error.status_code, error.resp_body or b"") from None
        except _BROKEN as error:
            raise CliError(f"Cannot start the command: {error}") from None
        self._socket.settimeout(None)

    def run(self, send_input: bool, escape: bytes) -> int:
        """Relay input and output until the command exits, and return its exit code."""
        with closing(self._socket), self._raw_terminal() if self._terminal else nullcontext():
            threading.Thread(target=self._keep_alive, daemon=True).start()
            threading.Thread(
                target=self._forward_stdin, args=(send_input, escape), daemon=True
            ).start()
            for message in self._messages():
                for name, out in (("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer)):
                    if data := (message.get(name) or {}).get("data"):
                        out.write(base64.b64decode(data))
                        out.flush()
                if message.get("exited"):
                    return int((message.get("result") or {}).get("exit_code", 0))
        return 0

    def _messages(self) -> Iterator[Json]:
        """Yield messages until the user disconnects. Raises CliError if the connection closes."""
        reason = ""
        while True:
            try:
                opcode, data = self._websocket.recv_data()
            except _BROKEN:
                break
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                reason = data[2:].decode(errors="replace")
                break
            yield json.loads(data)
        if not self._user_disconnected:
            raise CliError(reason or "The connection closed before the command ended.")

    def _forward_stdin(self, send_input: bool, escape: bytes) -> None:
        watcher = EscapeDetector(escape)
        with suppress(OSError):
            while send_input and (typed := os.read(0, 32768)):
                data = watcher.feed(typed)
                if data is None:
                    self._user_disconnected = True
                    self._socket.shutdown(socket.SHUT_RDWR)
                    return
                if data:
                    self._send({"stdin": {"data": base64.b64encode(data).decode()}})
        self._send({"stdin": {"close": True}})

    def _keep_alive(self) -> None:
        """Send keep-alive messages, and the window size after each resize.

        The size is sent from this thread because a signal handler must not block on the socket.
        """
        while True:
            if self._resized.wait(_KEEP_ALIVE_SECONDS):
                self._resized.clear()
                self._send_size()
            else:
                self._send({})

    def _send_size(self) -> None:
        columns, lines = os.get_terminal_size(0)
        self._send({"tty_size": {"height": lines, "width": columns}})

    def _send(self, message: Json) -> None:
        # The reading side reports a broken connection.
        with suppress(*_BROKEN):
            self._websocket.send(json.dumps(message))

    @contextmanager
    def _raw_terminal(self) -> Iterator[None]:
        before = termios.tcgetattr(0)
        signal.signal(signal.SIGWINCH, lambda *_: self._resized.set())
        # Exit through an exception, so that the terminal's settings are restored.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        tty.setraw(0, termios.TCSADRAIN)
        try:
            self._send_size()
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
