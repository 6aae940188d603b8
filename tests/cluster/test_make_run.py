"""`make run` and `make demo`, as a newcomer meets them."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import Http, fetch, require_program, wait_for
from tests.support.leftovers import remove_tasks, task_processes

ROOT = Path(__file__).parents[2]


@contextmanager
def make_run(directory, port, target="run"):
    """In this environment, in a process group of its own as a terminal would start it."""
    scratch, output = directory / "tmp", directory / "output"
    scratch.mkdir()
    ready = f"--assume-old={sys.prefix}/.run-ready"
    with output.open("w") as file:
        make = psutil.Popen(
            [require_program("make"), ready, target, f"VENV={sys.prefix}", f"PORT={port}"],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(scratch), "MAKEFLAGS": ""},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield make, scratch, output
    finally:
        print(output.read_text())
        with suppress(psutil.NoSuchProcess):
            for process in (*make.children(recursive=True), make):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        remove_tasks(scratch)


def test_it_runs_a_job_and_ctrl_c_stops_all_that_it_started(tmp_path, free_ports):
    with make_run(tmp_path, free_ports[0]) as (make, scratch, output):
        wait_for(lambda: "Ctrl-C" in output.read_text() or make.poll() is not None, timeout=120)
        api = Http(f"http://127.0.0.1:{free_ports[0]}")
        instances = api.get("/v1/service/hello")
        pages = [fetch(f"{instance['Address']}:{instance['Port']}") for instance in instances]
        assert sorted(page.split()[-1] for page in pages) == ["node-1", "node-2", "node-3"]
        assert list(scratch.glob("*/server/server/state.db"))

        advice = re.findall(r"(?m)^  ((?:export|trimtab) .*)", output.read_text())
        assert len(advice) > 1
        subprocess.run(["sh", "-ec", "\n".join(advice)], check=True, timeout=120)

        started = make.children(recursive=True)
        os.killpg(make.pid, signal.SIGINT)
        make.wait(60)
        assert not task_processes(scratch)
        assert not [process for process in started if process.is_running()]
        assert not list(scratch.iterdir())
        assert "Traceback" not in output.read_text()


def test_it_says_so_when_another_server_has_its_port(cluster, tmp_path):
    other = cluster.add_server()
    with make_run(tmp_path, other.http_port) as (make, _, output):
        assert make.wait(60) != 0
        assert "Address already in use" in output.read_text()
    assert other.api.get("/v1/nodes") == []


def test_the_demo_grows_and_shrinks_its_group_and_its_nodes_with_no_failed_request(
    tmp_path, free_ports
):
    with make_run(tmp_path, free_ports[0], "demo") as (make, scratch, output):
        assert make.wait(240) == 0
        assert not task_processes(scratch)
    _, _, rising, falling, result = output.read_text().split("\n== ")
    layouts = [re.findall(r"(?m)(?:^  node-.*\n)+", act)[-1] for act in (rising, falling)]
    counts = [[line.count("web") for line in layout.splitlines()] for layout in layouts]
    assert (counts[0], len(counts[1]), sum(counts[1])) == ([2, 2, 2], 2, 2)
    assert rising.count("adds a node") == falling.count("removes it") == 1
    assert re.match(r"[1-9]\d+ requests were answered, and 0 failed", result)
