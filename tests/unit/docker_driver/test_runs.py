"""A container from start to removal, its output, and commands beside it."""

import dataclasses
import threading
import time
from ipaddress import ip_address, ip_network

import pytest

from tests.support import wait_for
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.containers import container_name
from trimtab_shared.link.requests import ExecInput
from trimtab_shared.model.base import SECOND

# Prints 1, 2, 3... on both streams until the file `enough` appears, which then gets the count.
COUNT = (
    "i=0; until [ -e /local/enough ]; do i=$((i+1)); echo $i; echo $i >&2; sleep 0.01; done; "
    "echo $i > /local/enough; exit 7"
)


def end_count(host, launch):
    """Let COUNT exit, and give all that it printed."""
    (launch.task_dir / "local/enough").touch()
    wait_for(lambda: not host.details(launch)["State"]["Running"])
    last = int((launch.task_dir / "local/enough").read_text())
    return "".join(f"{number}\n" for number in range(1, last + 1))


def test_a_run_from_start_to_removal(host):
    launch = host.run("echo $NOMAD_TASK_NAME; echo oops >&2; printf %40000s end; exit 3")
    ended = host.wait(launch.key)
    assert (ended.code, ended.oom_killed) == (3, False)
    assert host.log(launch) == "main\n" + "end".rjust(40_000)
    assert host.log(launch, "stderr") == "oops\n"
    (run,) = host.runs()
    assert (run.key, run.running, run.reservation) == (launch.key, False, launch.spec.reservation)
    assert run.started_at <= ended.at <= time.time_ns()
    assert host.start(launch) == run
    host.remove(launch.key)
    assert (host.find(launch.key), host.containers()) == (None, [])


def test_running_out_of_memory_is_reported_as_such(host):
    ended = host.wait(host.run("exec dd if=/dev/zero of=/dev/null bs=200M", memory=16).key)
    assert (ended.code, ended.oom_killed) == (137, True)
    assert ended.message == "OOM Killed: it reached its memory limit of 16 MB"


def test_a_stop_sends_its_signal_and_then_kills(host):
    launch = host.run(
        "trap 'echo hup' HUP; trap 'echo int' INT; echo up; while :; do sleep .1; done"
    )
    waiting = host.begin(host.driver.wait(launch.key))
    wait_for(lambda: host.log(launch) == "up\n")
    host.signal(launch.key, "sighup")
    wait_for(lambda: host.log(launch) == "up\nhup\n")
    stopping = host.begin(host.driver.stop(launch.key, "SIGINT", 600 * SECOND))
    wait_for(lambda: host.log(launch) == "up\nhup\nint\n")
    assert not stopping.done()
    host.stop(launch.key, "SIGHUP", SECOND // 10)
    assert (waiting.result(60).code, waiting.result().oom_killed) == (137, False)
    stopping.result(60)


def test_a_start_that_fails_says_why_and_is_no_run(host):
    launch = host.plan(config='entrypoint = ["/nowhere"]')
    with pytest.raises(TaskError, match="/nowhere"):
        host.do(host.driver.start(dataclasses.replace(launch, user="/nowhere")))
    assert (host.find(launch.key), host.runs()) == (None, [])
    host.remove(launch.key)
    assert host.containers() == []


@pytest.mark.parametrize("tty", ["false", "true"])
def test_restarts_of_the_agent_lose_and_repeat_no_output(host, tty):
    launch, threads = host.run(COUNT, config=f"tty = {tty}"), set(threading.enumerate())
    for _ in range(3):
        copied = len(host.log(launch))
        waiting = host.begin(host.driver.wait(launch.key))
        wait_for(lambda copied=copied: len(host.log(launch)) > copied)
        waiting.cancel()
        host.boot()
        # The thread that copies output would have ended with a real agent.
        wait_for(lambda: all(t in threads or t.name != "docker" for t in threading.enumerate()))
        assert host.find(launch.key).running
    printed = end_count(host, launch)
    assert host.wait(launch.key).code == 7
    if tty == "true":
        assert host.log(launch) == "".join(f"{line}\r\n" * 2 for line in printed.split())
    else:
        assert host.log(launch) == host.log(launch, "stderr") == printed


def test_logs_rotate_or_are_off(host):
    flood = "yes $(printf %0999d 0) | head -n 3500; echo last"
    launch = host.run(flood, task="logs {\n max_files = 2\n max_file_size = 1\n }")
    host.wait(launch.key)
    kept = sorted(file.name for file in launch.task_dir.parent.glob("alloc/logs/*.stdout.*"))
    assert kept == ["main.stdout.2", "main.stdout.3"]
    assert host.log(launch).endswith("0\nlast\n")
    assert host.output("echo hidden", task="logs { disabled = true }") == ""
    assert host.output("echo hidden", config='logging { type = "none" }') == ""


def test_an_engine_out_of_reach_never_means_an_exit(host, proxy):
    launch = host.run(COUNT)
    assert (
        host.fingerprint().attributes["driver.docker.version"] == host.engine.version()["Version"]
    )
    waiting = host.begin(host.driver.wait(launch.key))
    wait_for(lambda: host.log(launch))
    proxy.cut()
    finding = host.begin(host.driver.find(launch.key))
    info = host.fingerprint().info
    assert (info.detected, info.healthy) == (True, False)
    (subnet, *_) = host.engine.api.inspect_network("bridge")["IPAM"]["Config"]
    bridge_ip = host.fingerprint().attributes["driver.docker.bridge_ip"]
    assert ip_address(bridge_ip) in ip_network(subnet["Subnet"])
    assert host.usage(launch.key).memory_bytes  # its cgroup is read without the engine
    for verb in (host.runs, lambda: host.start(launch)):
        with pytest.raises(TaskError, match="does not answer") as raised:
            verb()
        assert raised.value.retryable
    printed = end_count(host, launch)
    dropped = proxy.dropped
    wait_for(lambda: proxy.dropped > dropped + 3)
    assert (waiting.done(), finding.done()) == (False, False)
    proxy.mend()
    assert (waiting.result(60).code, finding.result(60).key) == (7, launch.key)
    assert host.log(launch) == printed
    assert host.fingerprint().info.healthy


def test_a_host_with_no_engine(host):
    host.boot(f'endpoint = "unix://{host.directory}/absent"')
    info, attributes = host.fingerprint()
    assert (info.detected, info.healthy, attributes) == (False, False, {})
    assert "No such file" in info.description


def test_a_container_that_someone_removes_has_exited(host):
    launch = host.run()
    host.engine.api.remove_container(container_name(launch.key), force=True)
    assert "was removed" in host.wait(launch.key).message


def test_only_its_own_containers_are_found_or_removed(host):
    launch = host.plan()
    labels = {"trimtab.node": "another", "trimtab.alloc": launch.key.alloc, "trimtab.task": "main"}
    name = container_name(launch.key)
    other = host.engine.containers.create(host.image, "true", name=name, labels=labels)
    try:
        with pytest.raises(TaskError, match="already in use"):
            host.start(launch)
        host.remove(launch.key)
        host.collect_garbage()
        assert (host.find(launch.key), host.runs()) == (None, [])
        other.reload()
    finally:
        other.remove()


def test_gc_container_off_keeps_what_has_ended(host):
    host.boot("gc { container = false }")
    launch = host.run()
    host.remove(launch.key)
    host.collect_garbage()
    assert (host.find(launch.key), host.runs()) == (None, [])
    assert host.start(dataclasses.replace(launch, number=1)).number == 1
    assert sorted(found["State"] for found in host.containers()) == ["exited", "running"]
    host.boot()  # by default nothing stays, since Docker keeps a container's environment on disk
    host.collect_garbage()
    assert [found["State"] for found in host.containers()] == ["running"]


def test_commands_and_usage(host):
    launch = host.run(task='user = "nobody"')
    script = "cat; echo $NOMAD_TASK_NAME $(whoami) >&2; exit 4"
    assert host.command(launch, script, ExecInput(b"in")) == (4, "in", "main nobody\n")
    assert host.command(launch, "yes | head -c 1000000")[1] == "y\n" * 500_000
    inputs = (ExecInput(size=(31, 97)), ExecInput(b"go\n"))
    code, output, _ = host.command(launch, "read _; stty size; cat", *inputs, tty=True)
    assert (code, output.split()[-2:]) == (0, ["31", "97"])
    usage = host.usage(launch.key)
    assert 0 < usage.cpu_seconds < 60
    assert 0 < usage.memory_bytes < 32 << 20


def test_a_command_that_nobody_waits_for_is_ended(host):
    async def abandon():
        async with host.driver.exec(launch, ("sh", "-c", "echo; sleep 777; :"), False) as session:
            await session.read()

    launch = host.run()
    host.do(abandon())
    wait_for(lambda: "777" not in host.command(launch, "ps")[1])
    host.stop(launch.key, "", 60 * SECOND)
    assert host.wait(launch.key).code == 143
    with pytest.raises(TaskError, match="not running"):
        host.command(launch, "true")
