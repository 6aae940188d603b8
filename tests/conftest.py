"""Fixtures and hooks for every test."""

import os
import signal
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

# On a busy machine, the time that an example takes says nothing about the code.
settings.register_profile(
    "patient", settings.default, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("patient")

_LOG_LINES = 60
_USUAL_HANDLERS = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGQUIT: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: runs a sample, or every trial under `make soak`")
    # A shell's background job ignores these, and would pass that on to all that the tests start.
    for signum, usual in _USUAL_HANDLERS.items():
        if signal.getsignal(signum) == signal.SIG_IGN:
            signal.signal(signum, usual)


def pytest_collection_modifyitems(items):
    """The hosts' tests take the longest and run in a row, so they start first."""
    items.sort(key=lambda item: item.path.parent.name != "hosts")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = _refuse_skip((yield))
    if report.failed:
        from tests.support import Cluster

        for daemon in (daemon for cluster in Cluster.live for daemon in cluster.daemons):
            tail = daemon.log.splitlines()[-_LOG_LINES:]
            report.sections.append((f"{daemon.directory}/log", "\n".join(tail)))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    """CI installs all that the tests need, so there a skip is a test that was lost."""
    strict = os.environ.get("TRIMTAB_NO_SKIPS") == "1"
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"TRIMTAB_NO_SKIPS=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.fixture
def cluster(tmp_path_factory):
    """A cluster with nothing started yet."""
    from tests.support import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    """The same, for all the tests of a module."""
    from tests.support import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def free_ports():
    """A range of loopback ports that are this test's alone."""
    from tests.support import PortBlock

    with closing(PortBlock()) as block:
        yield block.ports


@pytest.fixture(scope="session")
def docker_engine():
    """A client of the Docker SDK."""
    import docker

    try:
        engine = docker.from_env()
    except docker.errors.DockerException as error:
        pytest.skip(f"needs a Docker engine: {error}")
    with closing(engine):
        yield engine


@pytest.fixture(scope="session")
def busybox(docker_engine):
    """The name of an image that holds busybox."""
    from tests.support.images import busybox_image

    return busybox_image(docker_engine)


@pytest.fixture(scope="module")
def podman():
    """A running Podman service, with a busybox `image`."""
    from tests.support.podman import podman_service

    with podman_service() as service:
        yield service


@pytest.fixture(scope="session")
def postgres():
    """A running PostgreSQL server. Take a `new_database()` of it."""
    from tests.support.postgres import Postgres

    with closing(Postgres()) as server:
        yield server
