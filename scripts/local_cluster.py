"""A server and its agents on this machine, for the scripts beside this one."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trimtab_cli.api import ApiClient, ConnectionOptions
from trimtab_cli.errors import ServerUnreachable

TRIMTAB = Path(sys.executable).with_name("trimtab")
EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PORTS_PER_AGENT = 500
# The nodes share one host, so no move could cool one.
_NO_HOT_NODES = "server {\n  rebalance { hot = 0 }\n}\n"


class LocalCluster:
    """The server listens on `port` and the next one; agents use `port` + 11 and up."""

    def __init__(self, directory: Path, port: int) -> None:
        self.directory = directory
        self.address = f"http://127.0.0.1:{port}"
        self._port = port
        self._api = ApiClient(ConnectionOptions(address=self.address))
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._agents = 0

    def start_server(self, hcl: str = "") -> None:
        ports = (f"-http-port={self._port}", f"-rpc-port={self._port + 1}")
        self._start("server", _NO_HOT_NODES + hcl, "server", *ports)
        # The data directory proves that this server answered, and not another on the same port.
        self.wait_until(
            lambda: self.get("/agent/self")["config"]["DataDir"] == self._data("server")
        )

    def add_agents(self, count: int, hcl: str = "") -> None:
        names = {f"node-{self._agents + number + 1}" for number in range(count)}
        for _ in range(count):
            # They share one address, so each hands out its own range of ports.
            first = 20_000 + self._agents * _PORTS_PER_AGENT
            ports = f"min_dynamic_port = {first}\nmax_dynamic_port = {first + _PORTS_PER_AGENT - 1}"
            self._agents += 1
            self._start(
                f"node-{self._agents}",
                f"client {{\n{ports}\n}}\n{hcl}",
                *("agent", "-dev", "-server=false"),  # With -dev it stops its tasks as it exits.
                f"-servers=127.0.0.1:{self._port + 1}",
                f"-http-port={self._port + 10 + self._agents}",
            )
        self.wait_until(lambda: names <= {node["Name"] for node in self.get("/nodes")})

    def get(self, path: str) -> Any:
        return self._api.get(path)

    def post(self, path: str, body: object) -> Any:
        return self._api.post(path, body)

    def trimtab(self, *args: str) -> None:
        """Run a command where the user sees it."""
        print(f"\n$ trimtab {' '.join(args)}", flush=True)
        environment = _environment() | {"TRIMTAB_ADDR": self.address}
        if code := subprocess.run([TRIMTAB, *args], env=environment).returncode:
            sys.exit(code)

    def start_command(self, name: str, *args: str) -> None:
        """Run a command in the background, until the cluster stops."""
        with (self.directory / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [TRIMTAB, *args],
                env=_environment() | {"TRIMTAB_ADDR": self.address},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only this script.
            )

    def stop_process(self, name: str) -> None:
        self._processes[name].terminate()
        self._processes[name].wait()
        del self._processes[name]

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Exits, with the end of its log, if a process dies first."""
        while True:
            for name, process in self._processes.items():
                if process.poll() is not None:
                    tail = (self.directory / f"{name}.log").read_text().splitlines()[-15:]
                    sys.exit("\n".join([f"The {name} process has exited:", *tail]))
            try:
                if condition():
                    return
            except ServerUnreachable:
                pass
            time.sleep(0.1)

    def stop(self) -> None:
        """Agents first, so that the server does not move their work around as they go."""
        processes = list(self._processes.values())
        for group in (processes[1:], processes[:1]):
            for process in group:
                process.terminate()
            for process in group:
                process.wait()

    def _data(self, name: str) -> str:
        return str(self.directory / name)

    def _start(self, name: str, hcl: str, *args: str) -> None:
        config = self.directory / f"{name}.hcl"
        config.write_text(hcl)
        flags = f"-node={name}", f"-config={config}", f"-data-dir={self._data(name)}"
        self.start_command(name, *args, *flags)


def _environment() -> dict[str, str]:
    """Without the user's settings for other clusters."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("NOMAD_", "TRIMTAB_"))}


@contextmanager
def local_cluster(port: int) -> Iterator[LocalCluster]:
    """An empty cluster. Ctrl-C leaves the block, which ends its processes and tasks and files."""
    for signum in _STOP_SIGNALS:
        signal.signal(signum, signal.default_int_handler)
    with TemporaryDirectory(prefix="trimtab-", ignore_cleanup_errors=True) as directory:
        cluster = LocalCluster(Path(directory), port)
        try:
            yield cluster
        except KeyboardInterrupt:
            pass
        finally:
            for signum in _STOP_SIGNALS:
                signal.signal(signum, signal.SIG_IGN)
            cluster.stop()
    print("\nStopped the tasks, the agents and the server.")
