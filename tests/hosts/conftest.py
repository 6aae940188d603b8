"""Five machines: the operator's, which also serves the registry, a server and three hosts."""

import fcntl
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest_docker.plugin import get_docker_services

from tests.hosts import builds
from tests.hosts.fleet import on_each
from tests.hosts.machine import Machine
from tests.support import require_program
from tests.support.soak import trials

# It takes a second package and five more machines.
collect_ignore = trials(["test_release_upgrade.py"], [])

_NAMES = ("operator", "server", "host-1", "host-2", "host-3")
_JOURNAL_LINES = 80
_MACHINES = pytest.StashKey()


@pytest.fixture(scope="session")
def built(docker_engine, tmp_path_factory):
    """The hosts' image and the package, made side by side, and once for all of xdist's workers."""
    require_program("mmdebstrap")
    own = tmp_path_factory.getbasetemp()
    directory = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "package"
    with directory.with_suffix(".lock").open("a") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        image = pool.submit(builds.host_image, docker_engine)
        deb = next(directory.glob("trimtab_*-1_*.deb"), None) or builds.package(directory)
        return image.result(), deb


@pytest.fixture(scope="session")
def deb(built):
    return built[1]


@pytest.fixture(scope="session")
def compose():
    """The command of a Compose that supports `cgroup:`. Debian's does not, and may come first."""
    programs = (str(Path(directory, "docker-compose")) for directory in os.get_exec_path())
    for command in ("docker compose", *map(shlex.quote, programs)):
        code, version = subprocess.getstatusoutput(f"{command} version --short")
        if code == 0 and not version.startswith("1."):
            return command
    pytest.skip("needs Docker Compose 2 or newer")


@pytest.fixture(scope="module")
def journaled(request):
    """A list of the machines whose journals a failed test shows."""
    machines = request.node.stash[_MACHINES] = []
    return machines


@pytest.fixture(scope="module")
def machines(docker_engine, compose, built, journaled):
    """The machines, booted and without trimtab."""
    command = f"TRIMTAB_HOST_IMAGE={built[0]} {compose}"
    file, project = Path(__file__).with_name("compose.yaml"), f"trimtab-hosts-{os.getpid()}"
    # pytest-docker's own fixture would keep them busy until the whole session ends.
    with get_docker_services(command, str(file), project, "up -d", "down --volumes --timeout 0"):
        machines = [Machine(docker_engine.containers.get(f"{project}-{n}-1")) for n in _NAMES]
        on_each(machines, Machine.wait_booted)
        journaled += machines
        yield machines
        journaled.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for machine in item.parent.stash.get(_MACHINES, ()):
            if machine.is_on:
                tail = machine.run(f"journalctl -u 'trimtab-*' -n {_JOURNAL_LINES}", check=False)
                report.sections.append((f"journal of {machine}", tail))
    return report
