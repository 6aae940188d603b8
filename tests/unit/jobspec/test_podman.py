"""The podman driver's keys, in job files and in the agent's config."""

import pytest

from tests.support.jobs import shell_job
from trimtab_shared.config.loader import ConfigError, load_config
from trimtab_shared.jobspec import JobError, read_job
from trimtab_shared.model.drivers import bridge_owners, describe_driver


def check(config="", image="localhost/app", **parts):
    hcl = shell_job("job", image=image, driver="podman", config=config, **parts)
    return read_job(hcl.encode(), "job.nomad.hcl").check()


def needs(config):
    task = check(config).job.groups[0].tasks[0]
    return [each.what for each in describe_driver("podman").permissions(task.config)]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('shm_size = "lots"', 'shm_size is a size such as "64m", not "lots"'),
        ("memory_swappiness = 101", "memory_swappiness"),
        ('devices = ["/a:/b:/c"]', "a device is HOST_PATH"),
        ('static_ips = ["10.0.0.1", "10.0.0.2"]', "only one IPv4 address"),
        ('static_ips = ["ten"]', "not an IP address"),
        ('logging = { options = [{ path = "/srv/log" }] }', 'the only logging option is "tag"'),
        ('logging = { driver = "syslog" }', 'not "syslog"'),
        ('labels = { "a=b" = "c" }', "has a ="),
        ('socket = "rootless"', "one Podman socket"),
        ('arch = "arm64"', "by its digest"),
        ('ports = ["absent"]', "absent"),
        ('work_dir = "/"', 'did you mean "working_dir"'),
    ],
)
def test_a_mistake_is_refused(config, cause):
    with pytest.raises(JobError, match=cause):
        check(config)


def test_an_archive_is_refused_but_an_image_may_have_the_name_of_a_transport():
    assert check(image="oci:1").job
    with pytest.raises(JobError, match="not an archive"):
        check(image="oci-archive:/srv/app.tar")


@pytest.mark.parametrize(
    ("config", "needed"),
    [
        ('network_mode = "task:main"\nuserns = "auto"\nvolumes = ["local:/a:ro,noexec"]', []),
        ('shm_size = "${meta.shm}"\nentrypoint = ["a", "b"]\nsocket = "default"', []),
        ('network_mode = "ns:/run/netns/a"', ['network_mode = "ns:/run/netns/a"']),
        ('ipc_mode = "ns:/run/a"', ['ipc_mode = "ns:/run/a"']),
        ('volumes = ["local:/a:U"]', ['the volume option "U"']),
        ('selinux_opts = ["disable"]', ['the security_opt "label=disable"']),
        ('apparmor_profile = "unconfined"', ['the security_opt "apparmor=unconfined"']),
        ('devices = ["/dev/fuse"]', ["the host's devices"]),
    ],
)
def test_what_the_allow_list_must_grant(config, needed):
    assert needs(config) == needed


def test_one_engine_owns_a_bridge_network():
    assert bridge_owners(["exec", "podman"]) == ["podman"]
    assert bridge_owners(["exec", "raw_exec"]) == ["docker"]
    other = 'task "other" {\n driver = "docker"\n config { image = "app" }\n }\n'
    assert check(group=other).job
    with pytest.raises(JobError, match="cannot share a bridge network with a docker task"):
        check(group=other + 'network { mode = "bridge" }')


def test_the_plugin_s_block_turns_it_on(tmp_path):
    def load(text):
        (tmp_path / "agent.hcl").write_text(text)
        loaded = load_config([tmp_path / "agent.hcl"], flags={"data_dir": str(tmp_path)})
        return loaded.config.plugin.podman.config

    assert not load("").enabled
    assert load('plugin "podman" {}').enabled
    assert load('plugin "nomad-driver-podman" {}').enabled
    with pytest.raises(ConfigError, match="name one socket in socket_path"):
        load('plugin "podman" {\n config {\n socket { name = "app" }\n }\n }')
