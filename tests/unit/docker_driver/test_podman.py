"""The podman driver on a real Podman, in what it does otherwise than the docker driver."""

import mmap
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import wait_for
from tests.support.images import busybox_archive
from tests.support.registry import Registry
from tests.unit.docker_driver.conftest import Host
from trimtab_agent.core.driver import HostMount, TaskError
from trimtab_agent.drivers.docker.containers import container_name
from trimtab_agent.drivers.podman import PodmanDriver, log_file
from trimtab_shared.model.allocation import BoundPort

NO_NETWORK = 'network_mode = "none"'  # which starts sooner


@pytest.fixture
def host(tmp_path_factory, podman, monkeypatch):
    directory = tmp_path_factory.mktemp("host")
    (directory / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(directory))
    host = Host(directory, podman, podman.image, PodmanDriver, podman.plugin)
    yield host
    host.shut_down()


def test_it_is_off_until_the_config_has_its_block(host):
    found = host.fingerprint()
    assert found.info.healthy
    assert found.attributes["driver.podman.version"] == host.engine.api.version()["Version"]
    host.boot("enabled = false")
    assert not host.fingerprint().info.detected


def test_the_keys_that_docker_lacks_or_spells_otherwise(host):
    host.boot("volumes { enabled = true }")
    config = """
    entrypoint         = "env"
    working_dir        = "/tmp"
    tmpfs              = ["/scratch:size=2m"]
    shm_size           = "3m"
    memory_reservation = "16m"
    memory_swap        = "48m"
    devices            = ["/dev/zero:/dev/nought:r"]
    static_ips         = ["10.88.7.7"]
    static_mac         = "02:00:00:00:07:07"
    ports              = ["http"]
    """
    script = (
        "pwd; df -k /scratch /dev/shm | awk 'NR > 1 {print $2}'; head -c 3 /dev/nought | wc -c; "
        "cat /sys/class/net/eth0/address; exec sleep 600"
    )
    launch = host.plan(
        script,
        image=f"docker://{host.image}",
        config=config,
        group='network {\n port "http" { to = 80 }\n }',
        ports=(BoundPort("http", "127.0.0.1", 28_417, 80),),
    )
    host.prepare(launch, print)
    assert host.start(launch).endpoint.address == "10.88.7.7"
    given = host.details(launch)["HostConfig"]
    assert (given["MemoryReservation"], given["MemorySwap"]) == (16 << 20, 48 << 20)
    assert given["PortBindings"]["80/tcp"] == [{"HostIp": "127.0.0.1", "HostPort": "28417"}]
    host.stop(launch.key, "", 10**10)
    host.wait(launch.key)
    assert host.log(launch).split() == ["/tmp", "2048", "3072", "3", "02:00:00:00:07:07"]


def test_the_keys_that_confine_a_task_hold_in_it_and_in_a_terminal(host):
    profile = '{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [%s]}'
    rule = '{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}'
    host.boot('allow_security_opts = ["seccomp=local/*"]\n allow_caps = ["chown", "kill"]')
    config = f"""
    {NO_NETWORK}
    readonly_rootfs = true
    cap_drop        = ["kill"]
    security_opt    = ["seccomp=local/profile.json", "no-new-privileges"]
    pids_limit      = 77
    cpu_hard_limit  = true
    ulimit          = {{ nofile = "100:200", nproc = "5000" }}
    """
    launch = host.plan(config=config)
    (launch.task_dir / "local/profile.json").write_text(profile % rule)
    host.start(launch)
    given = host.details(launch)["HostConfig"]
    assert (given["PidsLimit"], given["CpuQuota"]) == (77, 2500)
    script = (
        "echo; test -t 0 && ! (touch /a || mkdir /local/a) 2>/dev/null && ulimit -Hn && "
        "awk '/CapBnd|NoNewPrivs/ {print $2}' /proc/self/status"
    )
    code, printed, _ = host.command(launch, script, tty=True)
    assert (code, printed.split()[-3:]) == (0, ["200", "0000000000000001", "1"])


def test_a_volume_that_the_image_declares_is_found(host):
    api, image = host.engine.api, "localhost/with-volume"
    api.import_image_from_data(busybox_archive(), image, changes=["VOLUME /data"])
    launch = host.run("echo a >/data/row; exec sleep 600", image=image, config=NO_NETWORK)
    (volume,) = host.image_volumes([launch.key.alloc])
    wait_for(Path(volume.path, "row").exists)
    host.remove(launch.key)
    api.remove_image(image)
    assert not Path(volume.path).exists()


def test_a_comma_in_a_volume_s_destination_is_part_of_the_path(host, tmp_path):
    (tmp_path / "mine").touch()
    launch = host.plan("ls /data,*", config=NO_NETWORK)
    mount = HostMount(str(tmp_path), "/data,ro=false", True, "private", "")
    host.start(replace(launch, mounts=(mount,)))
    assert (host.wait(launch.key).code, host.log(launch)) == (0, "mine\n")


def test_a_kill_is_not_taken_for_lack_of_memory(host):
    launch = host.run(config=NO_NETWORK)
    host.signal(launch.key, "SIGKILL")
    ended = host.wait(launch.key)
    assert (ended.code, ended.oom_killed) == (137, False)


def test_a_task_that_a_loss_of_power_ended_has_not_succeeded(host):
    launch = host.run(config=NO_NETWORK)
    host.engine.lose_power(host.details(launch))
    host.boot()
    assert not host.find(launch.key).running
    ended = host.wait(launch.key)
    assert ended.code == 255
    assert ended.message.startswith("Its exit code is unknown: the host restarted")


@pytest.mark.parametrize("first_asked", ["runs", "find"])
def test_a_container_whose_files_a_loss_of_power_emptied_is_removed(host, first_asked):
    lost, other = host.run(config=NO_NETWORK), host.run(config=NO_NETWORK)
    details = host.details(lost)
    for name in ("link", "lower"):
        Path(details["GraphDriver"]["Data"]["UpperDir"]).with_name(name).write_text("")
    with pytest.raises(TaskError, match="graph driver"):
        host.runs()  # while it runs, it is left alone
    host.engine.api.kill(details["Id"])
    host.boot()
    if first_asked == "find":
        assert host.find(lost.key) is None
    assert [run.key for run in host.runs()] == [other.key]


def test_output_is_copied_once_over_a_restart_and_its_space_is_freed(host, monkeypatch):
    monkeypatch.setattr(log_file, "KEPT_BYTES", 16 * mmap.PAGESIZE)
    wait = "until [ -e /local/go ]; do sleep 0.02; done"
    script = f"seq 20000; printf '%020000d' 7; {wait}; echo; seq 20000; printf 'no end' >&2"
    launch = host.run(script, config=NO_NETWORK)
    waiting = host.begin(host.driver.wait(launch.key))
    wait_for(lambda: host.log(launch).endswith("07"))
    waiting.cancel()
    host.boot()
    (launch.task_dir / "local/go").touch()
    host.wait(launch.key)
    numbers = [str(number) for number in range(1, 20_001)]
    assert host.log(launch).split() == [*numbers, "7".zfill(20_000), *numbers]
    assert (host.log(launch, "stderr"), host.dropped) == ("no end", [])
    file = Path(host.details(launch)["LogPath"]).stat()
    assert file.st_blocks * 512 < file.st_size / 4


def test_a_task_joins_its_pause_container_and_ends_with_it(host):
    launch = host.run(group='network { mode = "bridge" }')
    assert launch.sandbox.address.startswith("10.88.")
    assert not host.find(launch.key).endpoint.address
    waiting = host.begin(host.driver.wait(launch.key))
    host.engine.api.kill(launch.sandbox.id)
    assert "pause container" in waiting.result(60).message
    host.remove(launch.key)
    host.do(host.driver.sandboxes.remove(launch.key.alloc))
    assert host.containers() == []


def test_a_task_joins_the_network_of_a_task_of_its_allocation(host):
    launch = host.plan(config='network_mode = "task:main"')
    body = host.driver._body(launch, host.driver._config(launch), host.node)
    assert body["HostConfig"]["NetworkMode"] == f"container:{container_name(launch.key)}"


def test_a_private_image_is_pulled_for_its_job_alone_and_collected(host):
    auth = 'auth {\n username = "robot"\n password = "sesame"\n }'
    with closing(Registry()) as registry:
        registry.login = "robot:sesame"
        name = registry.publish("1")
        assert host.get_image(image=name, config=auth) == [f"Downloading image {name}"]
        assert host.get_image(image=name, config=auth) == []
        with pytest.raises(TaskError, match="Cannot pull"):
            host.get_image(image=name, name="other")
    host.collect_garbage()
    assert [image["RepoTags"] for image in host.engine.api.images()] == [[f"{host.image}:latest"]]


def test_a_short_name_never_stands_for_an_image_of_another_registry(host):
    with pytest.raises(TaskError, match=r"Cannot pull docker.io/library/busybox:latest: .*blocked"):
        host.get_image(image="busybox")


def test_the_allow_list_names_its_own_plugin(host):
    with pytest.raises(TaskError, match=r'plugin "podman" block needs volumes'):
        host.run(config='volumes = ["/srv:/srv"]')
