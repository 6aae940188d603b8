"""A daemon's notifications to systemd, read from a test socket. tests/hosts uses real systemd."""

import re
import signal
import socket

import pytest

from tests.support import wait_for


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")  # to a free name in the abstract namespace
        listener.settimeout(60)
        yield listener


def start_server(cluster, manager, **env):
    server = cluster.add_server(start=False)
    server.env |= {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(), **env}
    server.start()
    return server


def hear(manager):
    return manager.recv(4096).decode()


def test_it_is_ready_once_it_answers_and_tells_of_reloads_and_its_stop(cluster, manager):
    server = start_server(cluster, manager, WATCHDOG_USEC="1000", WATCHDOG_PID="1")
    assert hear(manager) == "READY=1"
    assert server.api.get("/v1/jobs") == []

    for config in ('log_level = "INFO"', "a mistake"):
        server.configure(config)
        server.reload()
        assert [hear(manager), hear(manager)] == ["RELOADING=1", "READY=1"]

    assert server.stop() == 0
    assert hear(manager) == "STOPPING=1"


def test_it_pings_the_watchdog_and_prints_its_stack_when_the_watchdog_fires(cluster, manager):
    server = start_server(cluster, manager, WATCHDOG_USEC="400000")
    while hear(manager) != "READY=1":
        pass
    assert [hear(manager) for _ in range(3)] == ["WATCHDOG=1"] * 3
    assert server.stop(signal.SIGABRT) == -signal.SIGABRT
    assert "in run_daemon" in server.log


def test_a_closed_notify_socket_stops_nothing(cluster):
    server = cluster.add_server(start=False)
    server.env["NOTIFY_SOCKET"] = str(server.directory / "absent")
    cluster.start(server)
    wait_for(lambda: "cannot tell systemd READY=1" in server.log)
    assert server.stop() == 0


def test_lines_for_the_journal_have_a_priority_and_no_time(cluster):
    server = cluster.add_server("autopilot {}", start=False)
    log = server.directory / "log"
    log.touch()
    server.env["JOURNAL_STREAM"] = "{0.st_dev}:{0.st_ino}".format(log.stat())
    cluster.start(server)
    server.stop()
    lines = server.log.splitlines()
    assert re.match(r"<4>\[WARN\]  cli.daemon.process: .*autopilot", lines[0])
    assert lines[-1] == "<6>[INFO]  cli.daemon.process: stopped"
