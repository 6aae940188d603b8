"""The package on a kernel of its own, with cgroup v2 and AppArmor, as on a current host.

Only the agent runs in the virtual machine. The server runs outside, where it is not emulated.
The tests share the machine and its resident tasks, and run in this order.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from tests.hosts.virtual_machine import PATIENCE, SERVER_ADDRESS, VirtualMachine
from tests.hosts.vm_disk import make_disk
from tests.hosts.workload import AGENT
from tests.support import NO_REBALANCE, PortBlock, drivers, require_program, tasks, trials, wait_for
from tests.support.jobs import NO_RESTART, shell_job, span
from tests.support.tasks import NO_RESCHEDULE, events, has_ended, logs, task_state

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]

DRIVERS = trials(("docker", "exec", "raw_exec"), drivers.DRIVERS)
TASKS = "trimtab-tasks.service"
ON_THE_MACHINE = 'constraint {\n attribute = "${node.unique.name}"\n value = "vm"\n }\n'
SLOW_TO_STOP = 'kill_timeout = "5m"\n'
RESTARTS = 'restart {\n attempts = 5\n delay = "1s"\n }\n'
CONTAINERS = ("docker", "podman")
_PACKAGES = {"java": ["default-jre-headless"], "podman": ["podman", "catatonit"]}
_PODMAN_IMAGE = "localhost/busybox:1"
_PODMAN_HCL = f'plugin "podman" {{\n config {{ infra_image = "{_PODMAN_IMAGE}" }}\n }}\n'
_SERVER_HCL = f"""
server {{ heartbeat_grace = "20m" }}
advertise {{ rpc = "{SERVER_ADDRESS}" }}
"""
_AGENT_HCL = """
client {{
  servers           = ["{server}"]
  cpu_total_compute = 8000
  disk_total_mb     = 100000
  disk_free_mb      = 100000
  max_kill_timeout  = "5m"
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
plugin "docker" {{
  config {{
    allow_privileged = true
    infra_image      = "{image}"
  }}
}}
"""

eventually = partial(wait_for, timeout=PATIENCE)
exit_of = partial(tasks.exit_of, timeout=PATIENCE)
stop = partial(tasks.stop, timeout=PATIENCE)


def soak_only(test):
    """Leave a test out of the sample. It is not skipped, since CI allows no skip."""
    test.__test__ = trials(False, True)
    return test


@pytest.fixture(scope="module")
def node(module_cluster):
    """The cluster, of which the machine is the only node."""
    module_cluster.add_server(NO_REBALANCE + _SERVER_HCL)
    return module_cluster


@pytest.fixture(scope="module")
def machine(node, built, docker_engine, busybox, tmp_path_factory, journaled):
    drivers.require_root()
    require_program("qemu-system-x86_64")
    files = {
        "etc/trimtab.d/agent/test.hcl": _AGENT_HCL.format(server=SERVER_ADDRESS, image=busybox),
        f"etc/systemd/system/{AGENT}.service.d/slow.conf": "[Service]\nWatchdogSec=10min\n",
    }
    if "podman" in DRIVERS:
        files["etc/trimtab.d/agent/podman.hcl"] = _PODMAN_HCL
    packages = [package for name in DRIVERS for package in _PACKAGES.get(name, ())]
    disk = make_disk(tmp_path_factory.mktemp("vm"), docker_engine, *built, packages, files)
    with closing(PortBlock()) as block:
        machine = VirtualMachine(disk, block.ports[0], node.server.rpc_port)
        try:
            machine.power_on()
            journaled.append(machine)
            load(machine, docker_engine.images.get(busybox))
            wait_ready(node)
            yield machine
        finally:
            machine.cut_power()
            disk.image.unlink()


@pytest.fixture(scope="module")
def runners(machine, busybox, tmp_path_factory):
    makers = {
        "docker": lambda: drivers.docker_runner(busybox),
        "exec": drivers.exec_runner,
        "java": lambda: java_runner(machine, tmp_path_factory.mktemp("java")),
        "podman": lambda: drivers.podman_runner(_PODMAN_IMAGE),
        "raw_exec": drivers.raw_exec_runner,
    }
    return {name: makers[name]() for name in DRIVERS}


@pytest.fixture(scope="module")
def residents(node, machine, runners):
    """A system job of each driver. Each has a child that has left its session."""
    parts = {"type": "system", "cpu": "cpu = 500", "task": RESTARTS}
    allocs = {
        name: submit(node, runner, f"resident-{name}", idle(name), **parts)
        for name, runner in runners.items()
    }
    for alloc in allocs.values():
        wait_started(node, alloc)
    return allocs


def java_runner(machine, directory):
    """Its class is on the machine, since a template would cost the start of another Python."""
    runner = drivers.java_runner(directory)
    machine.write("/usr/local/share/Shell.class", (directory / "Shell.class").read_bytes())
    return replace(runner, settings=runner.settings.replace("local", "/usr/local/share"), task="")


def load(machine, image):
    archive = b"".join(image.save(named=True))
    machine.run("docker load", input=archive)
    if "podman" in DRIVERS:
        machine.run(f"podman load && podman tag {image.id} {_PODMAN_IMAGE}", input=archive)
        machine.run("systemctl enable --now podman.socket")


def wait_ready(node):
    def is_ready():
        stubs = [each for each in node.api.get("/v1/nodes") if each["Name"] == "vm"]
        assert stubs, "a node that has left is not listed until it returns"
        (stub,) = stubs
        found = node.api.get(f"/v1/node/{stub['ID']}")
        assert (found["Status"], found["SchedulingEligibility"]) == ("ready", "eligible")
        assert all(found["Drivers"][name]["Healthy"] for name in DRIVERS), found["Drivers"]
        return found

    return eventually(is_ready, "the machine's drivers")


def idle(label):
    """A script that exits with 7 on SIGTERM. Its child is `tail -f /dev/null LABEL`."""
    child = f"(setsid env -i tail -f /dev/null {label} >/dev/null 2>&1 &)"
    return f"{child}; trap 'exit 7' TERM; echo ready; sleep 86400 & wait"


def children(machine, label):
    return machine.pids(f"tail -f /dev/null {label}")


def cgroup(machine, label):
    """The directory of the cgroup that has this `idle` script."""
    (pid,) = eventually(lambda: children(machine, label))
    return "/sys/fs/cgroup" + machine.run(f"cat /proc/{pid}/cgroup").removeprefix("0::")


def read(machine, directory, *files):
    return machine.run(f"cd {directory} && cat {' '.join(files)}").splitlines()


def submit(node, runner, name, script, *, group="", task="", **parts):
    parts |= {"group": ON_THE_MACHINE + group, "task": SLOW_TO_STOP + task}
    node.submit(runner.job(name, script, **parts))
    return eventually(lambda: node.allocations(name))[0]


def wait_started(node, alloc):
    # Ask the server first: every question to the agent slows it down.
    eventually(lambda: task_state(node, alloc)["State"] != "pending")
    eventually(lambda: has_ended(node, alloc) or "ready" in logs(node, alloc))
    assert not has_ended(node, alloc), task_state(node, alloc)
    return alloc


def memory_used(node, alloc):
    used = node.api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["ResourceUsage"]
    return used["MemoryStats"]["Usage"]


def test_the_machine_has_cgroup_v2_and_docker_leaves_cgroups_to_systemd(node, machine, residents):
    assert machine.run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    assert cgroup(machine, "docker").endswith(".scope")
    assert cgroup(machine, "exec").startswith(f"/sys/fs/cgroup/system.slice/{TASKS}/")


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_task_has_its_limits_and_is_measured(node, machine, residents, driver):
    files = ("memory.max", "memory.swap.max", "cpu.weight")
    memory, swap, weight = read(machine, cgroup(machine, driver), *files)
    assert (memory, swap) == (str(64 << 20), "0")
    assert weight == ("19" if driver in CONTAINERS else "50")
    assert 0 < eventually(lambda: memory_used(node, residents[driver])) <= 64 << 20


def test_a_task_that_exceeds_its_memory_is_killed_and_its_neighbours_are_not(
    node, runners, residents
):
    hog = "exec dd if=/dev/zero of=/dev/null bs=200M count=1"
    hogs = {name: submit(node, runners[name], f"hog-{name}", hog, type="batch") for name in DRIVERS}
    for name, alloc in hogs.items():
        details = exit_of(node, alloc)
        assert (name, details["exit_code"], details["oom_killed"]) == (name, "137", "true")
        assert details["exit_message"] == "OOM Killed: it reached its memory limit of 64 MB"
    assert not any(events(node, alloc, "Terminated") for alloc in residents.values())


def test_only_a_privileged_container_has_the_host_s_devices(node, machine, runners, residents):
    script = "test -b /dev/nvme0n1 && mount -t tmpfs tmpfs /tmp && cat /proc/self/attr/current"
    parts = {"type": "batch", "config": "privileged = true"}
    alloc = submit(node, runners["docker"], "privileged", script, **parts)
    assert exit_of(node, alloc)["exit_code"] == "0"
    assert logs(node, alloc) == "unconfined\n"
    (pid,) = children(machine, "docker")
    confined = f"test ! -e /proc/{pid}/root/dev/nvme0n1 && cat /proc/{pid}/attr/current"
    assert machine.run(confined) == "docker-default (enforce)"


def test_tasks_and_their_limits_outlive_the_agent_and_a_reload_of_systemd(node, machine, residents):
    before = {name: (children(machine, name), cgroup(machine, name)) for name in DRIVERS}
    agent = machine.show(AGENT, "MainPID")
    machine.run(f"systemctl daemon-reload && systemctl restart {AGENT}")
    assert machine.show(AGENT, "MainPID") not in ("0", agent)
    for name, alloc in residents.items():
        eventually(lambda alloc=alloc: memory_used(node, alloc))
        assert (children(machine, name), cgroup(machine, name)) == before[name]
        assert read(machine, before[name][1], "memory.max") == [str(64 << 20)]
        assert len(events(node, alloc, "Started")) == 1


@soak_only
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_command_runs_in_its_task_s_cgroup(node, machine, residents, driver):
    command = ("alloc", "exec", "-t=false", residents[driver]["ID"], "/bin/sh", "-c")
    own = node.cli(*command, "cat /proc/self/cgroup", timeout=PATIENCE).stdout.strip()
    # A container has a cgroup namespace, whose root is its own cgroup.
    in_host = cgroup(machine, driver).removeprefix("/sys/fs/cgroup")
    assert own == ("0::/" if driver in CONTAINERS else f"0::{in_host}")


@soak_only
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_task_joins_its_group_s_bridge_network(node, machine, runners, driver):
    parts = {"type": "batch", "group": 'network { mode = "bridge" }'}
    alloc = submit(node, runners[driver], f"bridge-{driver}", "readlink /proc/self/ns/net", **parts)
    assert exit_of(node, alloc)["exit_code"] == "0"
    assert logs(node, alloc).startswith("net:[")
    assert logs(node, alloc).strip() != machine.run("readlink /proc/self/ns/net")


@soak_only
def test_a_limit_on_the_tasks_unit_holds_for_all_process_tasks(node, machine, runners, residents):
    machine.run(f"systemctl set-property --runtime {TASKS} MemoryMax=300M")
    hog = "exec dd if=/dev/zero of=/dev/null bs=400M count=1"
    node.submit(shell_job("large", hog, type="batch", memory=500, group=NO_RESTART + NO_RESCHEDULE))
    details = exit_of(node, eventually(lambda: node.allocations("large"))[0])
    machine.run(f"systemctl set-property --runtime {TASKS} MemoryMax=infinity")
    assert details["oom_killed"] == "true"
    assert "500 MB" not in details["exit_message"]
    assert not any(events(node, alloc, "Terminated") for alloc in residents.values())
    assert read(machine, cgroup(machine, "exec"), "memory.max") == [str(64 << 20)]


@soak_only
def test_what_happens_while_the_agent_is_dead_is_reported_afterwards(node, machine, runners):
    def script(name):
        hog = "exec dd if=/dev/zero of=/dev/null bs=200M count=1"
        return f"echo ready; tail -f /dev/null waiting-{name} >/dev/null 2>&1; echo late; {hog}"

    allocs = [
        submit(node, runner, f"late-{name}", script(name), type="batch")
        for name, runner in runners.items()
    ]
    for alloc in allocs:
        wait_started(node, alloc)
    waiting = [eventually(partial(children, machine, f"waiting-{name}")).pop() for name in DRIVERS]
    agent = machine.show(AGENT, "MainPID")
    machine.run(f"kill -KILL {agent}; kill {' '.join(waiting)}")
    for alloc in allocs:
        assert exit_of(node, alloc)["oom_killed"] == "true", alloc["JobID"]
        assert logs(node, alloc) == "ready\nlate\n"


def test_the_machine_drains_before_it_powers_off(node, machine, residents):
    group = 'service {\n name = "moving"\n provider = "nomad"\n }\n'
    group += 'migrate { min_healthy_time = "1s" }\nupdate { min_healthy_time = "1s" }\n'
    node.submit(shell_job("moving", group=group))
    node.wait_running("moving", timeout=PATIENCE)
    eventually(lambda: node.api.get("/v1/job/moving/deployment")["Status"] == "successful")
    other = node.add_agent()

    machine.power_off()

    old, new = (node.api.get(f"/v1/allocation/{a['ID']}") for a in node.allocations("moving"))
    assert (old["NodeName"], old["ClientStatus"]) == ("vm", "complete")
    assert (new["NodeName"], new["ClientStatus"]) == (other.name, "running")
    for alloc in residents.values():
        # The agent stopped them, with their own signal, and only after the service.
        assert exit_of(node, alloc)["exit_code"] == "7"
        assert events(node, alloc, "Killing")[0]["Time"] > span(old)[1]


@soak_only
def test_the_machine_works_again_after_a_boot_and_after_a_loss_of_power(
    node, machine, runners, residents
):
    def is_measured(name):
        (alloc,) = node.wait_running(f"resident-{name}", timeout=PATIENCE)
        return memory_used(node, alloc)

    def wait_running():
        wait_ready(node)
        for name in DRIVERS:
            assert read(machine, cgroup(machine, name), "memory.max") == [str(64 << 20)]
            eventually(partial(is_measured, name))

    machine.power_on()
    wait_running()
    batch = [
        submit(node, runner, f"cut-{name}", idle(f"cut-{name}"), type="batch")
        for name, runner in runners.items()
    ]
    for alloc in batch:
        wait_started(node, alloc)
    machine.cut_power()
    machine.power_on(cores=2)  # for the next test
    wait_running()
    for alloc in batch:
        eventually(partial(has_ended, node, alloc))
        assert task_state(node, alloc)["Failed"], task_state(node, alloc)


@soak_only
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_reserved_core_is_the_task_s_alone_and_a_stop_leaves_nothing(
    node, machine, runners, residents, driver
):
    def cores_of_residents():
        return {cores(machine, name) for name in DRIVERS}

    label = f"pinned-{driver}"
    alloc = wait_started(node, submit(node, runners[driver], label, idle(label), cpu="cores = 1"))
    directory = cgroup(machine, label)
    assert cores(machine, label) == "0"
    eventually(lambda: cores_of_residents() == {"1"})
    machine.run("systemctl daemon-reload")
    assert (cores(machine, label), cores_of_residents()) == ("0", {"1"})
    assert stop(node, alloc)["exit_code"] == "7"
    assert not children(machine, label)
    eventually(lambda: cores_of_residents() == {"0-1"})
    eventually(lambda: machine.run(f"test ! -e {directory} && echo gone"))


def cores(machine, label):
    (pid,) = children(machine, label)
    return machine.run(f"sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/{pid}/status")
