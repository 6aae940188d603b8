"""Running the `trimtab` program, as a client command or as a daemon."""

import os
import signal
import subprocess
import sys

from tests.support.http import Http
from tests.support.ports import PortBlock

TRIMTAB = (sys.executable, "-m", "trimtab_cli")


def clean_environment():
    """This process's environment, without what could point a command at a real cluster."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("NOMAD_", "TRIMTAB_"))}


def run_cli(*args, program=TRIMTAB, code=0, env=(), input="", cwd=None, timeout=120):
    """Run a command to its end. It must exit with `code`, unless that is None."""
    __tracebackhide__ = True
    result = subprocess.run(
        [*program, *map(str, args)],
        env=clean_environment() | dict(env),
        input=input,
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    said = f"{result.args} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    assert code in (None, result.returncode), said
    return result


class Daemon:
    """One `trimtab agent` process. Its ports and its directory stay the same across restarts."""

    def __init__(self, name, directory, program=TRIMTAB):
        self.name = name
        self.directory = directory
        self.data_dir = directory / "data"
        self.config_dir = directory / "config"
        self.config_dir.mkdir(parents=True)
        self.program = program
        self.args = ["agent", f"-config={self.config_dir}"]
        self.env = {}
        self.process = None
        self.node_id = None  # of an agent, once it has joined
        self._logged_before = 0
        self._block = PortBlock()
        self.http_port, self.rpc_port = self._block.ports[:2]
        self.dynamic_ports = self._block.ports[2:]
        self.rpc_address = f"127.0.0.1:{self.rpc_port}"
        self.api = Http(f"http://127.0.0.1:{self.http_port}")

    def configure(self, hcl, name="test"):
        """Replace one config file. It is merged over the harness's own, at `start` or `reload`."""
        (self.config_dir / f"{name}.hcl").write_text(hcl)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        """All that it has printed, over every start."""
        path = self.directory / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def log_since_start(self):
        return self.log[self._logged_before :]

    def start(self):
        """Returns at once; `Cluster.start` also waits until it is ready."""
        assert not self.running, f"{self.name} is already running"
        self._logged_before = len(self.log)
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.program, *self.args],
                env=clean_environment() | self.env,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def stop(self, signum=signal.SIGTERM, timeout=60):
        """Signal the process, wait for it, and return its exit code."""
        self.process.send_signal(signum)
        return self.process.wait(timeout)

    def kill(self):
        self.stop(signal.SIGKILL)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def pause(self):
        """Freeze the process. Its connections stay open, but it sends nothing."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        if self.running:
            self.kill()
        self._block.close()
