"""What every driver must do. The tests share one node."""

import os
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support import Cluster, drivers, wait_for
from tests.support.tasks import exit_of, has_ended, logs, stop, task_state


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("volume")
    path.chmod(0o777)
    return path


@pytest.fixture(scope="module")
def node(volume, busybox, podman):
    drivers.require_root()
    hcl = f"""
    client {{
      host_volume "data" {{ path = "{volume}" }}
    }}
    plugin "docker" {{
      config {{ infra_image = "{busybox}" }}
    }}
    {podman.plugin()}
    """
    # Not below pytest's directory, which other users may not enter.
    with TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        cluster.directory.chmod(0o711)
        cluster.add_server(hcl, client=True)
        yield cluster


@pytest.fixture(scope="module")
def runners(busybox, podman, tmp_path_factory):
    return {
        "docker": drivers.docker_runner(busybox),
        "exec": drivers.exec_runner(),
        "java": drivers.java_runner(tmp_path_factory.mktemp("java")),
        "podman": drivers.podman_runner(podman.image),
        "raw_exec": drivers.raw_exec_runner(),
    }


@pytest.fixture(params=drivers.DRIVERS)
def driver(request, runners):
    return runners[request.param]


def submit(node, driver, script, **parts):
    name = f"{driver.name}-{uuid.uuid4().hex[:8]}"
    node.submit(driver.job(name, script, **parts))
    return wait_for(lambda: node.allocations(name))[0]


def start(node, driver, script="", **parts):
    """Start a service that stays up after `script`, and exits with 7 on SIGTERM."""
    idle = "trap 'exit 7' TERM; echo ready; sleep 3600 & wait"
    alloc = submit(node, driver, f"{script}\n{idle}", **parts)
    wait_for(lambda: has_ended(node, alloc) or "ready" in logs(node, alloc))
    assert not has_ended(node, alloc), task_state(node, alloc)
    return node.wait_running(alloc["JobID"])[0]


def run_in(node, alloc, script, **options):
    return node.cli("alloc", "exec", "-t=false", alloc["ID"], "/bin/sh", "-c", script, **options)


def sleeping(seconds):
    """The host's processes that run `sleep SECONDS`."""
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]


def unique_seconds():
    return str(10**8 + uuid.uuid4().int % 10**8)


def test_a_task_gets_its_files_user_and_variables_and_leaves_its_output_and_code(node, driver):
    task = """
    user = "nobody"
    env { GREETING = "a 'b' $(c)" }
    template {
      destination = "secrets/key"
      data        = "swordfish"
      perms       = "600"
    }
    """
    script = (
        'echo "$GREETING $(id -u) $(cat $NOMAD_SECRETS_DIR/key)"; echo oops >&2; '
        "touch $NOMAD_TASK_DIR/a $NOMAD_ALLOC_DIR/data/b && exit 3"
    )
    alloc = submit(node, driver, script, type="batch", task=task)
    assert exit_of(node, alloc)["exit_code"] == "3"
    assert logs(node, alloc) == "a 'b' $(c) 65534 swordfish\n"
    assert logs(node, alloc, type="stderr") == "oops\n"


def test_a_task_that_exceeds_its_memory_is_killed_and_says_so(node, driver):
    alloc = submit(node, driver, "exec dd if=/dev/zero of=/dev/null bs=200M count=1", type="batch")
    details = exit_of(node, alloc)
    assert (details["exit_code"], details["oom_killed"]) == ("137", "true")
    assert details["exit_message"] == "OOM Killed: it reached its memory limit of 64 MB"


def test_a_task_ends_with_its_main_process_and_what_that_left_is_killed(node, driver):
    seconds = unique_seconds()
    alloc = submit(node, driver, f"sleep {seconds} & exit 3", type="batch")
    assert exit_of(node, alloc)["exit_code"] == "3"
    assert not sleeping(seconds)


def test_a_running_task_is_measured_checked_entered_and_stopped_with_all_its_children(node, driver):
    seconds = unique_seconds()
    check = """
    service {
      name = "checked"
      check {
        type     = "script"
        command  = "/bin/sh"
        args     = ["-c", "touch $NOMAD_TASK_DIR/checked"]
        interval = "1s"
        timeout  = "20s"
      }
    }
    """
    alloc = start(node, driver, f"(setsid env -i sleep {seconds} &)", task=check)
    wait_for(lambda: sleeping(seconds))
    used = node.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["ResourceUsage"]
    assert 0 < used["MemoryStats"]["Usage"] <= 64 << 20
    wait_for(lambda: node.api.get(f"/v1/client/fs/stat/{alloc['ID']}", path="main/local/checked"))
    script = "cat; echo $NOMAD_TASK_NAME; ls $NOMAD_TASK_DIR/checked >/dev/null && exit 4"
    assert run_in(node, alloc, script, input="in ", code=4).stdout == "in main\n"
    assert stop(node, alloc)["exit_code"] == "7"
    assert not sleeping(seconds)


def test_a_task_has_its_reserved_core_to_itself(node, driver):
    every = os.sched_getaffinity(0)
    if len(every) < 2:
        pytest.skip("needs two cores")
    shared, own = unique_seconds(), unique_seconds()
    other = start(node, driver, f"sleep {shared} &")
    alloc = start(
        node, driver, f"sleep {own} & echo $NOMAD_CPU_CORES $NOMAD_CPU_LIMIT", cpu="cores = 1"
    )
    core, mhz = min(every), 4000 // len(every)
    assert logs(node, alloc) == f"{core} {mhz}\nready\n"
    given = node.api.get(f"/v1/allocation/{alloc['ID']}")["AllocatedResources"]["Tasks"]["main"]
    assert given["Cpu"] == {"CpuShares": mhz, "ReservedCores": [core]}
    assert wait_for(lambda: sleeping(own))[0].cpu_affinity() == [core]
    wait_for(lambda: set(sleeping(shared)[0].cpu_affinity()) == every - {core})
    stop(node, alloc)
    wait_for(lambda: set(sleeping(shared)[0].cpu_affinity()) == every)
    stop(node, other)


def test_a_task_in_a_bridge_network_has_the_group_s_address_and_its_volumes(node, driver, volume):
    group, task, script = 'network { mode = "bridge" }\n', "", "readlink /proc/self/ns/net"
    if driver.isolated:
        group += 'volume "data" {\n type = "host"\n source = "data"\n }\n'
        for target, read_only in (("/srv/data", "false"), ("/etc/app/data", "true")):
            task += f"""volume_mount {{
              volume      = "data"
              destination = "{target}"
              read_only   = {read_only}
            }}\n"""
        script += f"; echo kept >/srv/data/{driver.name}; cat /etc/app/data/{driver.name}"
        script += "; ! touch /etc/app/data/x && grep -q nobody /etc/passwd"
    alloc = submit(node, driver, script, type="batch", group=group, task=task)
    assert exit_of(node, alloc)["exit_code"] == "0"
    network, *rest = logs(node, alloc).split()
    assert network.startswith("net:[")
    assert network != os.readlink("/proc/self/ns/net")  # noqa: PTH115
    if driver.isolated:
        assert rest == (volume / driver.name).read_text().split() == ["kept"]


def test_a_process_task_shares_the_bridge_network_of_a_podman_task(node, runners):
    script = "readlink /proc/self/ns/net"
    other = f"""network {{ mode = "bridge" }}
    task "other" {{
      driver = "exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "{script} >/alloc/data/net"]
      }}
      lifecycle {{ hook = "prestart" }}
    }}"""
    script = f'[ "$({script})" = "$(cat /alloc/data/net)" ] && ip address | grep -q 10.88.'
    alloc = submit(node, runners["podman"], script, type="batch", group=other)
    assert exit_of(node, alloc)["exit_code"] == "0"


def test_a_reserved_core_stays_reserved_over_a_restart_of_the_agent(node, runners):
    every = sorted(os.sched_getaffinity(0))
    if len(every) < 2:
        pytest.skip("needs two cores")
    first = start(node, runners["raw_exec"], cpu="cores = 1")
    node.restart(node.server)
    second = start(node, runners["exec"], "echo $NOMAD_CPU_CORES", cpu="cores = 1")
    assert logs(node, second) == f"{every[1]}\nready\n"
    for alloc in (first, second):
        stop(node, alloc)


def test_tasks_outlive_the_agent_and_are_adopted(node, runners):
    """All the drivers share the one restart."""
    seconds = unique_seconds()
    kept = [start(node, runner, f"sleep {seconds} &") for runner in runners.values()]
    wait = f"sleep {(until := unique_seconds())}; echo meanwhile; exit 5"
    ending = [submit(node, runner, wait, type="batch") for runner in runners.values()]
    wait_for(lambda: (len(sleeping(seconds)), len(sleeping(until))) == (len(runners),) * 2)
    before = {process.pid for process in sleeping(seconds)}
    node.server.kill()
    for process in sleeping(until):
        process.terminate()
    node.start(node.server)
    for alloc in ending:
        assert exit_of(node, alloc)["exit_code"] == "5"
        assert logs(node, alloc) == "meanwhile\n"
    assert {process.pid for process in sleeping(seconds)} == before
    assert [stop(node, alloc)["exit_code"] for alloc in kept] == ["7"] * len(runners)
    assert not sleeping(seconds)
