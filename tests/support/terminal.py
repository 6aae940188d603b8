"""Small jobs, and client commands that run beside a test or on a terminal."""

import json
import os
import pty
import select
import subprocess
from contextlib import contextmanager

from tests.support.daemon import clean_environment
from tests.support.jobs import shell_job
from tests.support.waiting import wait_for


def job(name, script="exec sleep 600", *, update="", group="", healthy_after="100ms", **parts):
    """A `shell_job` service that is healthy soon after it starts."""
    soon = f'min_healthy_time = "{healthy_after}"'
    group += f"\nupdate {{\n{soon}\n{update}\n}}\nmigrate {{ {soon} }}"
    return shell_job(name, script, group=group, **parts)


def read(cluster, *args):
    return json.loads(cluster.cli(*args, "-json").stdout)


@contextmanager
def started(cluster, *args, **streams):
    env = clean_environment() | {"TRIMTAB_ADDR": cluster.api.url, "TERM": "xterm"} | cluster.env
    streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*cluster.program, *map(str, args)], env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def on_a_terminal(cluster, *args):
    """Run a command on a pty. Yields the process, the pty's master, and a wait for text on it."""
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        assert text.encode() in screen, screen
        return True

    try:
        with started(cluster, *args, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            yield process, ours, lambda text: wait_for(lambda: shows(text))
    finally:
        os.close(ours)
        os.close(theirs)
