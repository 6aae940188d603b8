"""What each key of a task's config does, and which the agent's allow-list must permit."""

import json
import re
import uuid

import pytest
from msgspec.structs import replace

from tests.support import fetch, wait_for
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.create_request import container_body
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.node import HostVolume

MB = 1 << 20
SERVE = 'echo hello > /local/index.html; exec httpd -f -h /local -p "$NOMAD_PORT_http"'


def test_the_keys_that_a_process_can_see(host):
    config = """
        work_dir           = "/tmp"
        hostname           = "box-${NOMAD_ALLOC_INDEX}"
        mac_address        = "02:00:00:00:00:06"
        dns_servers        = ["127.0.0.53"]
        dns_search_domains = ["corp.test"]
        extra_hosts        = ["db:127.0.0.9"]
        readonly_rootfs    = true
        security_opt       = ["no-new-privileges"]
        group_add          = ["77"]
        shm_size           = 8388608
        oom_score_adj      = 321
        sysctl             = { "net.core.somaxconn" = 777 }
        ulimit { nofile = "100:200" }
        mount {
          type   = "tmpfs"
          target = "/scratch"
          tmpfs_options { size = 4194304 }
        }
    """
    seen = {
        "pwd": "/tmp",
        "hostname": "box-0",
        "cat /sys/class/net/eth0/address": "02:00:00:00:00:06",
        "sort /etc/resolv.conf": "nameserver 127.0.0.53 options ndots:3 search corp.test",
        "grep -w db /etc/hosts": "127.0.0.9 db",
        "touch /file 2>&1": "touch: /file: Read-only file system",
        "grep NoNewPrivs /proc/self/status": "NoNewPrivs: 1",
        "id -G": "0 77",
        "stat -f -c %b /dev/shm /scratch": "2048 1024",
        "cat /proc/self/oom_score_adj /proc/sys/net/core/somaxconn": "321 777",
        "ulimit -Sn; ulimit -Hn": "100 200",
        "grep -c init /proc/1/comm": "1",
        "ls -d /alloc/logs /local /secrets": "/alloc/logs /local /secrets",
    }
    script = "; ".join(f"echo $({{ {command}; }} | grep -v '^#')" for command in seen)
    group = 'network {\n dns { options = ["ndots:3"] }\n }'
    lines = host.output(script, config=config, group=group).splitlines()
    assert dict(zip(seen, lines, strict=True)) == seen


def test_the_keys_that_the_engine_keeps(host):
    host.boot('extra_labels = ["job_*"]\n pids_limit = 50')
    config = """
        labels         = { team = "web", "trimtab.node" = "forged" }
        entrypoint     = ["/bin/env"]
        interactive    = true
        cpu_hard_limit = true
        cpuset_cpus    = "0"
        runtime        = "runc"
        healthchecks { disable = true }
        logging {
          type = "local"
          config { max-size = "1m" }
        }
    """
    launch = host.run("echo read back", config=config, cpu=500)
    host.wait(launch.key)
    assert host.log(launch) == "read back\n"
    details = host.details(launch)
    assert details["Config"].items() >= {"Entrypoint": ["/bin/env"], "OpenStdin": True}.items()
    assert details["Config"]["Healthcheck"] == {"Test": ["NONE"]}
    labels = {"team": "web", "trimtab.node": host.node.id, "com.hashicorp.nomad.job_name": "job"}
    assert details["Config"]["Labels"].items() >= labels.items()
    limits = {"CpuShares": 500, "CpuQuota": 25_000, "CpusetCpus": "0", "PidsLimit": 50}
    assert details["HostConfig"].items() >= limits.items()
    assert details["HostConfig"]["LogConfig"] == {"Type": "local", "Config": {"max-size": "1m"}}


@pytest.mark.parametrize(
    ("parts", "limit", "reservation"),
    [
        ({"resources": "memory_max = 64"}, 32, 0),
        ({"resources": "memory_max = 64", "oversubscribe": True}, 64, 32),
        ({"resources": "memory_max = -1", "oversubscribe": True}, 0, 32),
        ({"config": "memory_hard_limit = 48"}, 48, 32),
    ],
)
def test_memory_limits(host, parts, limit, reservation):
    limits = host.details(host.run("true", **parts))["HostConfig"]
    assert (limits["Memory"], limits["MemoryReservation"]) == (limit * MB, reservation * MB)


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        ("privileged = true", "allow_privileged"),
        ('pid_mode = "host"', "allow_privileged"),
        ('ipc_mode = "container:other"', "allow_privileged"),
        ('network_mode = "container:other"', "allow_privileged"),
        ('security_opt = ["seccomp=unconfined"]', "allow_security_opts"),
        ('security_opt = ["seccomp:local/all.json"]', "allow_security_opts"),
        ('security_opt = ["apparmor:unconfined"]', "allow_security_opts"),
        ('security_opt = ["label=disable"]', "allow_security_opts"),
        ('security_opt = ["no-new-privileges:false"]', "allow_security_opts"),
        ('cap_add = ["CAP_NET_ADMIN"]', "allow_caps"),
        ('cap_add = ["all"]', "allow_caps"),
        ('runtime = "runsc"', "allow_runtimes"),
        ("pids_limit = 51", "pids_limit"),
        ('devices = [{ host_path = "/dev/null" }]', "volumes"),
        ('volumes = ["HOST:/host"]', "volumes"),
        ('volumes = ["../..:/host"]', "volumes"),
        ('volumes = ["local/link:/host"]', "volumes"),
        ('volumes = ["data:/data"]\n volume_driver = "local"', "volumes"),
        ('mounts = [{ type = "bind", source = "local/link/", target = "/host" }]', "volumes"),
        ('mounts = [{ source = "data", target = "/data" }]', "volumes"),
        ('security_opt = ["seccomp=HOST/config.json"]', "volumes"),
    ],
)
def test_what_the_agent_must_allow(host, config, setting):
    host.boot('pids_limit = 50\n allow_security_opts = ["seccomp=/*"]')
    launch = host.plan(config=config.replace("HOST", str(host.directory)))
    (launch.task_dir / "local/link").symlink_to(host.directory)
    with pytest.raises(TaskError, match=f"does not allow .* needs .*{setting}") as raised:
        host.start(launch)
    assert not raised.value.retryable
    assert host.containers() == []


def test_privileged_mode_is_asked_of_the_engine(host):
    # Not started: an engine that runs in a container itself cannot grant it.
    launch = host.plan(config='privileged = true\n pid_mode = "host"')
    body = container_body(
        launch, launch.config, DockerPluginConfig(allow_privileged=True), host.node
    )
    assert body["HostConfig"].items() >= {"Privileged": True, "PidMode": "host"}.items()


def test_capabilities(host):
    def bits(config):
        return int(host.output("grep CapEff /proc/self/status", config=config).split()[1], 16)

    chown, net_admin, net_raw = 1 << 0, 1 << 12, 1 << 13
    assert bits("") & (chown | net_admin | net_raw) == chown
    host.boot('allow_caps = ["chown", "NET_ADMIN", "kill"]')
    assert bits('cap_add = ["net_admin"]\n cap_drop = ["kill"]') == chown | net_admin
    assert bits('cap_add = ["chown"]\n cap_drop = ["all"]') == chown


def test_the_allocations_own_files_and_host_volumes_are_always_allowed(host):
    host.boot('allow_security_opts = ["seccomp=local/*"]')
    data = host.directory / "data:1"
    data.mkdir()
    host.node = replace(host.node, host_volumes={"data": HostVolume(str(data))})
    launch = host.plan(
        "cat /etc/app/a /b; echo kept > /rw/file; touch /ro/x /etc/app/x; mkdir /tmp/x; true",
        config="""
            volumes      = ["local/conf:/etc/app:ro"]
            mounts       = [{ type = "bind", source = "secrets/b", target = "/b" }]
            security_opt = ["seccomp=local/profile.json"]
        """,
        group='volume "v" {\n type = "host"\n source = "data"\n }',
        task='volume_mount {\n volume = "v"\n destination = "rw"\n }\n'
        'volume_mount {\n volume = "v"\n destination = "/ro"\n read_only = true\n }',
    )
    no_mkdir = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}
    profile = json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [no_mkdir]})
    (launch.task_dir / "local/conf").mkdir()
    for name, text in {
        "local/conf/a": "a",
        "secrets/b": "b",
        "local/profile.json": profile,
    }.items():
        (launch.task_dir / name).write_text(text)
    host.start(launch)
    host.wait(launch.key)
    assert (host.log(launch), (data / "file").read_text()) == ("ab", "kept\n")
    errors = re.findall("Read-only|not permitted", host.log(launch, "stderr"))
    assert errors == ["Read-only", "Read-only", "not permitted"]


def test_host_paths_volumes_and_devices_when_allowed(host):
    host.boot("volumes { enabled = true }")
    name = f"trimtab-test-{uuid.uuid4()}"
    config = f"""
        volumes = ["{host.directory}/made:/host"]
        devices = [{{ host_path = "/dev/zero", container_path = "/dev/nought" }}]
        mount {{
          source = "{name}"
          target = "/volume"
          volume_options {{ labels = {{ owner = "test" }} }}
        }}
    """
    launch = host.run("head -c 3 /dev/nought | tee /host/file > /volume/file", config=config)
    host.wait(launch.key)
    host.remove(launch.key)
    volume = host.engine.volumes.get(name)  # it outlives the container
    volume.remove()
    assert volume.attrs["Labels"] == {"owner": "test"}
    assert (host.directory / "made/file").read_bytes() == bytes(3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('volumes = ["${NOMAD_TASK_NAME}"]', "is not SOURCE:TARGET"),
        ('ulimit { nofile = "${NOMAD_TASK_NAME}" }', "must be a number or SOFT:HARD"),
        ('security_opt = ["seccomp=local/absent"]', "absent: No such file"),
        ('ports = ["${NOMAD_TASK_NAME}"]', 'has a port "main"'),
        ('image_pull_timeout = "${NOMAD_TASK_NAME}"', "image_pull_timeout"),
        ('work_dir = "relative"', "working directory"),
    ],
)
def test_a_mistake_is_named(host, config, message):
    host.boot('allow_security_opts = ["*"]')
    with pytest.raises(TaskError, match=message):
        host.run(config=config)


@pytest.mark.parametrize(
    ("to", "task", "parts"),
    [
        (80, "", {"config": 'ports = ["http"]', "group": 'network {\n port "http" {}\n }'}),
        (0, "", {"config": 'network_mode = "host"'}),
        (0, "main", {"resources": 'network {\n port "http" {}\n }'}),
        (
            0,
            "main",
            {"config": "port_map { http = 80 }", "resources": 'network {\n port "http" {}\n }'},
        ),
    ],
)
def test_ports(host, free_ports, to, task, parts):
    script = SERVE.replace('-p "', '-p "127.0.0.1:') if "host" in str(parts) else SERVE
    port = BoundPort("http", "127.0.0.1", free_ports[0], to, task)
    host.run(script, ports=(port,), **parts)
    assert wait_for(lambda: fetch(f"127.0.0.1:{port.number}")) == "hello\n"


def test_no_network_and_a_named_one(host):
    assert host.output("ls /sys/class/net", group='network { mode = "none" }') == "lo\n"
    network = host.engine.networks.create(f"trimtab-test-{uuid.uuid4()}", internal=True)
    config = f"""
        network_mode    = "{network.name}"
        network_aliases = ["db"]
        mac_address     = "02:00:00:00:00:07"
    """
    launch = host.plan(config=config)
    try:
        endpoint = host.start(launch).endpoint
        joined = host.details(launch)["NetworkSettings"]["Networks"][network.name]
        assert (endpoint.address, endpoint.advertise) == (joined["IPAddress"], True)
        assert ("db" in joined["Aliases"], joined["MacAddress"]) == (True, "02:00:00:00:00:07")
    finally:
        host.remove(launch.key)
        network.remove()


def test_bridge_mode_and_the_loss_of_its_pause_container(host, free_ports):
    port = BoundPort("http", "127.0.0.1", free_ports[0], 80)
    group = 'network {\n mode = "bridge"\n hostname = "pod"\n port "http" { to = 80 }\n }'
    launch = host.run(SERVE, ports=(port,), group=group, config='extra_hosts = ["db:127.0.0.9"]')
    assert wait_for(lambda: fetch(f"127.0.0.1:{port.number}")) == "hello\n"
    seen = host.command(launch, "hostname; grep -w db /etc/hosts; hostname -i")[1].split()
    assert seen == ["pod", "127.0.0.9", "db", launch.sandbox.address]
    host.collect_garbage()
    assert len(host.containers()) == 2

    host.engine.api.kill(launch.sandbox.id)
    assert "pause container of its network" in host.wait(launch.key).message
    host.remove(launch.key)
    host.known.add(launch.key.alloc)
    host.collect_garbage()
    assert len(host.containers()) == 1
    host.known.clear()
    host.collect_garbage()
    assert host.containers() == []
