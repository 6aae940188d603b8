"""How the exec driver isolates a task. What all drivers share is in test_every_driver.py."""

import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import drivers, wait_for
from tests.support.http import HttpError
from tests.support.tasks import events, logs, task_state
from tests.unit.taskfiles.origin import serving, tar

STATUS = r"grep -E '^(Uid|CapEff|CapBnd|NoNewPrivs)' /proc/self/status | cut -f2 | xargs"


@pytest.fixture(scope="module")
def node(module_cluster, tmp_path_factory):
    drivers.require_root()
    volume = tmp_path_factory.mktemp("volume")
    module_cluster.add_server(
        f'client {{\n host_volume "data" {{ path = "{volume}" }}\n}}', client=True
    )
    return module_cluster


@contextmanager
def configured(node, hcl):
    def reload(text):
        before = node.server.log.count("reloaded the configuration")
        node.server.configure(text, "more")
        node.server.reload()
        wait_for(lambda: node.server.log.count("reloaded the configuration") > before)

    reload(hcl)
    try:
        yield
    finally:
        reload("")


def submit(node, script, **parts):
    name = f"job-{uuid.uuid4().hex[:8]}"
    node.submit(drivers.exec_runner().job(name, script, **parts))
    return wait_for(lambda: node.allocations(name))[0]


def finish(node, script, **parts):
    alloc = submit(node, script, type="batch", **parts)
    wait_for(lambda: task_state(node, alloc)["State"] == "dead")
    return alloc


def output(node, script, **parts):
    alloc = finish(node, script, **parts)
    assert not task_state(node, alloc)["Failed"], (
        task_state(node, alloc)["Events"],
        logs(node, alloc, type="stderr"),
    )
    return logs(node, alloc).splitlines()


def failure(node, script="true", **parts):
    return events(node, finish(node, script, **parts), "Driver Failure")[0]["DisplayMessage"]


def mounting(destination, more=""):
    return {
        "group": 'volume "data" {\n type = "host"\n source = "data"\n }',
        "task": f'volume_mount {{\n volume = "data"\n destination = "{destination}"\n {more} }}',
    }


def test_a_task_is_nobody_and_sees_only_its_own_files_and_processes(node):
    script = f"""
    {STATUS}
    echo $$ $PWD
    touch /mine /tmp/mine /dev/shm/mine && ! touch /usr/mine && ! cat /etc/shadow || exit 1
    ls -d {node.directory} /home /root /var
    readlink /proc/self/ns/ipc /proc/self/ns/net
    """
    status, identity, ipc, network = output(node, script)
    assert status == "65534 0000000000000400 0000000000000400 1"
    assert identity == "2 /"
    assert ipc != str(Path("/proc/self/ns/ipc").readlink())
    assert network == str(Path("/proc/self/ns/net").readlink())


def test_a_command_in_a_task_has_the_task_s_rights_root_and_cgroup(node):
    look = f"{STATUS}; readlink /proc/self/ns/mnt /proc/self/ns/pid; cat /proc/self/cgroup; pwd"
    config = 'cap_add = ["net_bind_service"]\n cap_drop = ["all"]\n work_dir = "/local"'
    alloc = submit(node, f"{look}; exec sleep 3600", config=config)
    node.wait_running(alloc["JobID"])
    seen = node.cli("alloc", "exec", "-t=false", alloc["ID"], "sh", "-c", look).stdout
    wait_for(lambda: logs(node, alloc) == seen)
    assert seen.startswith("65534 0000000000000400 0000000000000400 1\n")
    assert alloc["ID"] in seen
    node.api.delete(f"/v1/job/{alloc['JobID']}")
    wait_for(lambda: not list(Path("/sys/fs/cgroup").glob(f"**/trimtab/{alloc['ID']}.*")))


def test_a_task_s_variables_reach_no_program_that_runs_as_root(node):
    """The loader complains once for each program that is started with a missing preload."""
    alloc = finish(node, "true", task='env { LD_PRELOAD = "/local/missing.so" }')
    assert logs(node, alloc, type="stderr").count("missing.so") == 1


def test_root_is_refused_until_the_node_allows_it(node):
    assert "user.denylist denies" in failure(node, task='user = "0"')
    every_capability = 'plugin "exec" {\n config { allow_caps = ["all"] }\n}'
    with configured(node, 'client {\n options { "user.denylist" = "" }\n}\n' + every_capability):
        (status,) = output(node, f"{STATUS}; ! touch /etc/mine", task='user = "root"')
    assert status == "0 00000000a80405fb 00000000a80405fb 1"


@pytest.mark.parametrize("name", ["sys_admin", "dac_override", "setuid"])
def test_by_default_no_node_allows_a_capability_that_opens_the_host_s_files(node, name):
    node.submit(drivers.exec_runner().job(name, "true", config=f'cap_add = ["{name}"]'))
    assert "allow_caps" in node.cli("why", name, code=None).stdout
    assert not node.allocations(name)


def test_the_host_s_pid_namespace_a_resolver_and_no_network(node):
    group = 'network {\n mode = "none"\n dns { servers = ["127.0.0.9"] }\n }'
    script = (
        "readlink /proc/self/ns/pid; readlink /proc/self/ns/net; grep nameserver /etc/resolv.conf"
    )
    parts = {"config": 'pid_mode = "host"', "group": group}
    node.submit(drivers.exec_runner().job("open", f"{script}; exec sleep 3600", **parts))
    assert "default_pid_mode" in node.cli("why", "open", code=None).stdout
    with configured(node, 'plugin "exec" {\n config { default_pid_mode = "host" }\n}'):
        (alloc,) = node.wait_running("open")
        _check_open_task(node, alloc)


def _check_open_task(node, alloc):
    namespace = Path("/proc/self/ns/pid").readlink()
    wait_for(lambda: logs(node, alloc).startswith(f"{namespace}\n"))
    node.cli("alloc", "exec", "-t=false", alloc["ID"], "test", "-d", "/local")
    wait_for(lambda: logs(node, alloc).endswith("\nnameserver 127.0.0.9\n"))
    assert str(Path("/proc/self/ns/net").readlink()) not in logs(node, alloc)
    node.api.delete(f"/v1/job/{alloc['JobID']}")
    assert wait_for(lambda: events(node, alloc, "Terminated"))[0]["Details"]["signal"] == "15"


def test_chroot_env_replaces_the_host_s_directories_and_hides_the_agent_s(node):
    node.directory.chmod(0o755)
    hcl = f'client {{\n chroot_env {{ "{node.directory}" = "/opt/app" }}\n}}'
    script = "echo /etc/* /opt/app/*/log /opt/app/*/data/*; ! command -v ls"
    with configured(node, hcl):
        assert output(node, script, task='env = { "a.b" = "c" }') == [
            "/etc/* /opt/app/server-1/log /opt/app/*/data/*"
        ]


def test_a_link_that_a_task_leaves_on_the_way_to_a_mount_point_is_not_followed(node):
    script = "mv /local/a /local/b; ln -s /etc /local/a; echo done; exec sleep 3600"
    alloc = submit(node, script, **mounting("/local/a/data"))
    wait_for(lambda: logs(node, alloc))
    node.api.put(f"/v1/client/allocation/{alloc['ID']}/restart", {})
    (event,) = wait_for(lambda: events(node, alloc, "Driver Failure"))
    assert '"a" is not a directory' in event["DisplayMessage"]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (mounting("/etc"), 'A volume at "/etc" would change'),
        (mounting("/tmp/../usr/lib/x"), 'A volume at "/usr/lib/x" would change'),
        ({"config": 'work_dir = "/nowhere"'}, 'Cannot enter the work_dir "/nowhere"'),
        ({"task": 'user = "no-such-user"'}, 'no user "no-such-user"'),
        (
            {"task": 'template {\n destination = "etc/app.conf"\n data = "x"\n }'},
            'would not see its file "/etc/app.conf"',
        ),
    ],
)
def test_a_task_that_cannot_start_says_why(node, parts, cause):
    assert cause in failure(node, **parts)


def test_a_command_is_found_in_the_task_s_directory_or_reported_missing(node):
    def run(command):
        name = f"job-{uuid.uuid4().hex[:8]}"
        template = 'template {\n destination = "local/app"\n data = "#!/bin/sh\\necho $0"\n }'
        runner = drivers.ScriptRunner("exec", f'command = "{command}"')
        node.submit(runner.job(name, "", type="batch", task=template))
        (alloc,) = wait_for(lambda: node.allocations(name))
        wait_for(lambda: task_state(node, alloc)["State"] == "dead")
        return alloc

    for command in ("app", "local/app", "${NOMAD_TASK_DIR}/app"):
        assert logs(node, run(command)) == "/local/app\n"
    (event,) = events(node, run("/opt/missing"), "Driver Failure")
    assert 'There is no executable file "/opt/missing"' in event["DisplayMessage"]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"config": 'cap_add = ["fly"]'}, 'no capability "fly"'),
        ({"config": 'pid_mode = "shared"'}, "pid_mode"),
        ({"config": 'work_dir = "local"'}, "absolute path"),
        (mounting("/data", 'propagation_mode = "bidirectional"\n'), "bidirectional"),
    ],
)
def test_a_mistake_in_the_config_is_refused(node, parts, cause):
    with pytest.raises(HttpError, match=cause):
        submit(node, "true", **parts)


def test_a_task_can_change_its_artifacts(node, tmp_path):
    with serving(tmp_path) as origin:
        origin.pages["/tool"] = b"#!/bin/sh\necho ran\n"
        origin.pages["/app.tgz"] = tar({"app/conf": b"old\n"}, "gz")
        task = "".join(f'artifact {{ source = "{origin.url}{path}" }}\n' for path in origin.pages)
        script = """
        cd local && chmod +x tool && ./tool
        echo new >app/conf && echo made >app/log && cat app/conf app/log
        """
        assert output(node, script, task=task) == ["ran", "new", "made"]
