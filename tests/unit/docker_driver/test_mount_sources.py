"""With volumes off, no mount leaves its allocation, whatever the group's other tasks do."""

import errno
import os

import pytest

from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker import mount_sources
from trimtab_agent.drivers.docker.containers import Containers
from trimtab_agent.drivers.docker.create_request import container_body
from trimtab_shared.config.plugins import DockerPluginConfig

SIBLING = 'task "other" {\n driver = "docker"\n config { image = "other:1" }\n }'
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")


@pytest.fixture
def outside(host):
    (path := host.directory / "outside").mkdir()
    (path / "file").write_text("outside")
    return path


def host_config(host, config):
    launch = host.plan(config=config, group=SIBLING)
    return container_body(launch, launch.config, DockerPluginConfig(), host.node)["HostConfig"]


@pytest.mark.parametrize("name", ["local", "secrets", "../alloc"])
def test_a_built_in_mount_that_has_become_a_link_is_refused(host, outside, name):
    launch = host.plan()
    (launch.task_dir / name).rename(launch.task_dir / "moved")
    (launch.task_dir / name).symlink_to(outside)
    with pytest.raises(TaskError, match="outside the allocation"):
        host.start(launch)
    assert host.containers() == []


def test_no_task_can_replace_the_directories_of_another(host):
    for volume in ("..:/x", "../other:/x:rw", "../other/private:/x:ro", "private/mounts:/x"):
        with pytest.raises(TaskError, match=r"does not allow .* needs volumes"):
            host_config(host, f'volumes = ["{volume}"]')
    allowed = 'volumes = ["..:/a:ro", "../other:/b:ro", ".:/c", "../alloc:/d"]'
    assert len(host_config(host, allowed)["Binds"]) == 4


@needs_root
@pytest.mark.parametrize(
    "config",
    [
        'volumes = ["../alloc/shared:/x"]',
        'mounts = [{ type = "bind", source = "../alloc/shared/file", target = "/x/file" }]',
    ],
)
def test_a_swap_between_the_check_and_the_start_changes_nothing(host, outside, monkeypatch, config):
    launch = host.plan("cat /x/file", config=config, group=SIBLING)
    (shared := launch.task_dir.parent / "alloc/shared").mkdir()
    (shared / "file").write_text("inside")
    create_and_start = Containers.launch

    def swap_first(*args):
        shared.rename(shared.with_name("moved"))
        shared.symlink_to(outside)
        return create_and_start(*args)

    monkeypatch.setattr(Containers, "launch", swap_first)
    host.start(launch)
    host.wait(launch.key)
    assert host.log(launch) == "inside"


@needs_root
def test_a_missing_source_is_made_and_a_restart_keeps_its_files(host):
    launch = host.plan("echo ran >> /x/runs", config='volumes = ["local/a/b:/x"]', group=SIBLING)
    for _ in range(2):
        host.start(launch)
        host.wait(launch.key)
        host.remove(launch.key)
    assert (launch.task_dir / "local/a/b/runs").read_text() == "ran\nran\n"


def test_an_agent_that_cannot_mount_says_so(host, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(mount_sources, "bind_mount", refuse)
    assert host_config(host, 'volumes = ["local/a:/x"]')["Binds"][0].endswith("/main/local/a:/x")
    for source in ("../alloc/data", "../other/local"):
        with pytest.raises(TaskError, match="only an agent that runs as root"):
            host_config(host, f'volumes = ["{source}:/x"]')


@pytest.mark.parametrize("separator", [".", "-"])
def test_a_task_may_join_a_container_of_its_own_allocation(host, separator):
    mode = f'"container:other{separator}${{NOMAD_ALLOC_ID}}"'
    created = host_config(host, f"network_mode = {mode}\n pid_mode = {mode}")
    assert created["NetworkMode"] == created["PidMode"]
    assert created["NetworkMode"].startswith("container:other.")
