"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path

import psycopg
import pytest

from tests.support.ports import PortBlock
from tests.support.waiting import wait_for

PASSWORD = "correct-horse"
# The environment of servers that share a database.
SHARED_KEY = {"TRIMTAB_ENCRYPTION_KEY": b64encode(bytes(range(32))).decode()}


def postgres_programs():
    """The directory of PostgreSQL's programs."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found or pytest.skip("needs PostgreSQL's initdb")).resolve().parent


class Postgres:
    def __init__(self):
        self._bin = postgres_programs()
        # PostgreSQL will not run as root, and nobody else may enter pytest's directories.
        self._directory = Path(tempfile.mkdtemp(prefix="trimtab-postgres-"))
        self._options = {"cwd": self._directory, "user": "nobody" if os.getuid() == 0 else None}
        if self._options["user"]:
            shutil.chown(self._directory, "nobody")
        self._block = PortBlock()
        self.port = self._block.ports[0]
        self._numbers = itertools.count(1)
        (self._directory / "password").write_text(PASSWORD)
        flags = ["-Ddata", "-Utrimtab", "-Apassword", "--pwfile=password", "--no-locale", "-N"]
        subprocess.run(
            [self._bin / "initdb", *flags], check=True, stdout=subprocess.DEVNULL, **self._options
        )
        self.start()

    def start(self):
        flags = ["-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", "", "-cshared_buffers=16MB"]
        flags.append("-cfsync=off")  # Tests kill processes, and the kernel's cache outlives those.
        self._process = subprocess.Popen(
            [self._bin / "postgres", *flags], stderr=subprocess.DEVNULL, **self._options
        )
        wait_for(self._answers, "PostgreSQL to start")

    def stop(self):
        """Stop at once and with no checkpoint, as in a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)

    def close(self):
        self.stop()
        self._block.close()
        shutil.rmtree(self._directory)

    def serve_tls(self, certificate, key):
        data = self._directory / "data"
        for source, name in ((certificate, "server.crt"), (key, "server.key")):
            shutil.chown(shutil.copy(source, data / name), data.stat().st_uid)
        sql(self._url("postgres"), "ALTER SYSTEM SET ssl = on")
        self._process.send_signal(signal.SIGHUP)

    def new_database(self):
        """Create an empty database, and return its URL."""
        name = f"cluster{next(self._numbers)}"
        sql(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    def dump(self, url):
        """Plain SQL that makes the database's tables again."""
        command = [self._bin / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(("--", "\\", "SET ")))

    def _url(self, name):
        return f"postgresql://trimtab:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        try:
            return sql(self._url("postgres"), "SELECT 1")
        except psycopg.OperationalError:
            return False


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def add_server_on(cluster, url, hcl="", *, start=True, **options):
    """A server of `cluster` whose store is at `url`, or in SQLite if that is empty."""
    server = cluster.add_server(f'server {{ store = "{url}" }}\n{hcl}', start=False, **options)
    server.env |= SHARED_KEY
    return cluster.start(server) if start else server
