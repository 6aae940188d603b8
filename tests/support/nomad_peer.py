"""The real Nomad as a peer. It runs only in a network namespace that has nothing but loopback."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import clean_environment
from tests.support.http import Http
from tests.support.programs import require_program
from tests.support.waiting import wait_for

_ROOT = Path(__file__).parents[2]
CONFIG = Path(__file__).with_suffix(".hcl")


def run_isolated(module, *args, timeout=240):
    """Run a Python module of the tests in a new network namespace, and give what it printed."""
    for program in ("nomad", "unshare", "ip"):
        require_program(program)
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, to make a network namespace and run Nomad's client")
    isolated = ["unshare", "--net", "--", "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]
    with subprocess.Popen(
        [*isolated, sys.executable, "-m", module, *map(str, args)],
        cwd=_ROOT,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=timeout)
        finally:
            process.send_signal(signal.SIGINT)  # if it still runs, it stops its Nomad as it exits
    assert process.returncode == 0, f"{module} exited with {process.returncode}"
    return printed


def require_isolation():
    interfaces = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    if interfaces != ["lo"]:
        raise RuntimeError(f"Nomad is started with loopback only, not with {interfaces}")


@contextmanager
def nomad_agent(directory, *flags):
    """A Nomad development agent with one ready node. Only for code under `run_isolated`.

    With the flag -acl-enabled, the client that it gives has the bootstrap token.
    """
    require_isolation()
    with (directory / "nomad.log").open("wb") as log:
        process = subprocess.Popen(
            ["nomad", "agent", "-dev", f"-config={CONFIG}", *flags],
            env=clean_environment() | {"CHECKPOINT_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        api = Http("http://127.0.0.1:4646")
        if "-acl-enabled" in flags:
            api.token = wait_for(lambda: api.put("/v1/acl/bootstrap"))["SecretID"]
        wait_for(lambda: api.get("/v1/nodes")[0]["Status"] == "ready", "Nomad's node")
        yield api
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
