"""A scripted HTTP server, for the answers that a real one gives rarely or never."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from trimtab_cli.main import run


class ScriptedHandler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = f"{self.command} {url.path}"
        self.server.requests.append(
            SimpleNamespace(
                route=route,
                query=dict(parse_qsl(url.query)),
                headers=self.headers,
                body=json.loads(body or "null"),
            )
        )
        answers = self.server.answers.get(route, [(404, b"not found")])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        status, content = (
            answer if isinstance(answer, tuple) else (200, json.dumps(answer).encode())
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ScriptedHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = {}
        self.requests = []

    def on(self, route, *answers):
        """Give these in turn, and the last one ever after: JSON, or a (status, bytes) pair."""
        self.answers[route] = list(answers)

    def sent(self, route):
        return [request for request in self.requests if request.route == route]


@pytest.fixture
def server():
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def trimtab(server, monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, against `server`, and checks its exit code."""
    for name in list(os.environ):
        if name.startswith(("TRIMTAB_", "NOMAD_", "NO_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TRIMTAB_ADDR", server.url)
    monkeypatch.chdir(tmp_path)

    def invoke(*args, code=0):
        actual = run(list(args))
        printed = capsys.readouterr()
        assert actual == code, printed
        return printed

    return invoke
