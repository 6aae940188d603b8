"""The real Vault, in a network namespace that has nothing but loopback. Relays connect it."""

import ctypes
import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.daemon import clean_environment
from tests.support.http import Http
from tests.support.programs import require_program
from tests.support.relay import Relay
from tests.support.waiting import wait_for

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)
_OWN_NAMESPACE = Path("/proc/thread-self/ns/net")
_PORT, _TLS_PORT = 8200, 8300


class Vault:
    """A Vault with its data in `directory`, initialized and unsealed. Use it as a context manager.

    With `tls`, a certificate and its key, it also listens at `tls_address`.
    """

    def __init__(self, directory, tls=None):
        self._program = require_program("vault")
        self._directory = directory
        self._stack = ExitStack()
        self._process = None
        self.token = ""
        listeners = [{"address": f"127.0.0.1:{_PORT}", "tls_disable": True}]
        if tls:
            files = dict(zip(("tls_cert_file", "tls_key_file"), map(str, tls), strict=True))
            listeners.append({"address": f"127.0.0.1:{_TLS_PORT}", **files})
        config = {
            "storage": {"file": {"path": str(directory / "data")}},
            "listener": [{"tcp": listener} for listener in listeners],
            "api_addr": f"http://127.0.0.1:{_PORT}",
            "disable_mlock": True,
        }
        (directory / "vault.json").write_text(json.dumps(config))

    def __enter__(self):
        with self._stack:
            self._namespace = self._stack.enter_context(_new_namespace())
            self.address = f"http://127.0.0.1:{self._expose(_PORT)}"
            self.tls_address = f"https://127.0.0.1:{self._expose(_TLS_PORT)}"
            self._stack.callback(self.kill)
            self.start()
            keys = self.call("PUT", "sys/init", secret_shares=1, secret_threshold=1)
            self.token, (self._unseal_key,) = keys["root_token"], keys["keys"]
            self.unseal()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        """It starts sealed."""
        command = [self._program, "server", f"-config={self._directory / 'vault.json'}"]
        with _inside(self._namespace), (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env())
        wait_for(lambda: self.call("GET", "sys/seal-status"), "Vault to start")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def seal(self):
        self.call("PUT", "sys/seal")

    def unseal(self):
        self.call("PUT", "sys/unseal", key=self._unseal_key)
        wait_for(lambda: self.call("GET", "sys/mounts"), "Vault to be unsealed")

    def call(self, method, path, /, *, as_token=None, **body):
        headers = {"X-Vault-Token": as_token or self.token}
        return (
            Http(self.address).checked(method, f"/v1/{path}", body or None, headers=headers).json()
        )

    def write(self, path, /, **body):
        return self.call("POST", path, **body)

    def reach(self, port):
        """Let Vault reach a port of the tests' loopback, and return the address to give it."""
        with _inside(self._namespace):
            listener = socket.create_server(("127.0.0.1", 0))
        relay = Relay(port, listener)
        self._stack.callback(relay.close)
        return f"127.0.0.1:{relay.port}"

    def set_up_for(self, server):
        """Have the real `nomad setup vault` prepare Vault for this server's workload identities."""
        url = f"http://{self.reach(server.http_port)}/.well-known/jwks.json"
        self.run(require_program("nomad"), "setup", "vault", "-y", f"-jwks-url={url}")
        self.write("sys/mounts/secret", type="kv-v2")
        wait_for(lambda: self.call("GET", "secret/config"), "the KV store")

    def run(self, *command):
        """Run a program beside Vault, with its address and its root token."""
        options = {"env": self._env(), "cwd": self._directory, "timeout": 180}
        with _inside(self._namespace):
            done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def _env(self):
        own = {"VAULT_ADDR": f"http://127.0.0.1:{_PORT}", "VAULT_TOKEN": self.token}
        return clean_environment() | own | {"CHECKPOINT_DISABLE": "1"}

    def _expose(self, port):
        listener = socket.create_server(("127.0.0.1", 0))
        with _inside(self._namespace):  # the relay's threads inherit the namespace
            relay = Relay(port, listener)
        self._stack.callback(relay.close)
        return relay.port


@contextmanager
def _new_namespace():
    ip = require_program("ip")
    with _OWN_NAMESPACE.open() as original:
        if _LIBC.unshare(_CLONE_NEWNET):
            pytest.skip("needs root, to make a network namespace")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            namespace = _OWN_NAMESPACE.open()
        finally:
            _enter(original)
    with namespace:
        yield namespace


@contextmanager
def _inside(namespace):
    """Move this thread into a network namespace. Its new sockets and children stay there."""
    with _OWN_NAMESPACE.open() as original:
        _enter(namespace)
        try:
            yield
        finally:
            _enter(original)


def _enter(namespace):
    if _LIBC.setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
