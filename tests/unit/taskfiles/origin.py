"""A web server on loopback for artifacts, and things for it to serve."""

import base64
import io
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Origin(ThreadingHTTPServer):
    """`pages` maps a path to bytes, or to a function of the handler. Git is under /git/."""

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = repositories
        self.pages = {}
        self.requests = []
        self.login = None

    def repository(self, name, files):
        """Commit `files`, in which a tuple is a link's target, and give the repository's path."""
        path = self.repositories / name
        path.mkdir(parents=True, exist_ok=True)
        git(path, "init", "-b", "main")
        for file, content in files.items():
            (path / file).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                (path / file).symlink_to(*content)
            else:
                (path / file).write_text(content)
        git(path, "add", ".")
        git(path, "commit", "-m", "change")
        return path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        origin = self.server
        origin.requests.append((self.path, self.headers))
        path, _, query = self.path.partition("?")
        page = origin.pages.get(path)
        wanted = origin.login and f"Basic {base64.b64encode(origin.login.encode()).decode()}"
        with suppress(ConnectionError):
            if wanted and self.headers["Authorization"] != wanted:
                self.reply(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
            elif path.startswith("/git/"):
                self._git(path.removeprefix("/git"), query)
            elif callable(page):
                page(self)
            else:
                self.reply(404 if page is None else 200, page or b"")

    do_POST = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in (headers or {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _git(self, path, query):
        environment = {
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        output = subprocess.run(
            ["git", "http-backend"], env=environment, input=body, capture_output=True, check=False
        )
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), body, headers)

    def log_message(self, *_):
        pass


@contextmanager
def serving(repositories, tls=None):
    with Origin(repositories) as origin:
        if tls:
            origin.socket = tls.wrap_socket(origin.socket, server_side=True)
            origin.url = origin.url.replace("http", "https")
        threading.Thread(target=origin.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield origin
        finally:
            origin.shutdown()


def git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, *arguments]
    return subprocess.run(
        command, cwd=directory, check=True, capture_output=True, text=True
    ).stdout.strip()


def tar(members, compression="", mode=0o755):
    """`members` maps a name to bytes, or to a type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.mode, header.uid = mode, 4321
            if isinstance(content, tuple):
                (header.type, header.linkname), content = content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()
