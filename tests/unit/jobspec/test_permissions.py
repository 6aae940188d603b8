"""What the scheduler reads from a Docker task's config about the allow-list that it needs."""

import pytest

from trimtab_agent.drivers.docker.allow_list import allow_list_of
from trimtab_shared.config.plugins import DockerPluginConfig, DockerVolumes
from trimtab_shared.model.drivers import describe_driver

VOLUMES, PRIVILEGED = {"volumes": DockerVolumes(enabled=True)}, {"allow_privileged": True}


def is_allowed(config, **settings):
    allowed = allow_list_of(DockerPluginConfig(**settings))
    needed = describe_driver("docker").permissions({"image": "web", **config})
    return all(permission.is_granted(allowed) for permission in needed)


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ({"privileged": True}, PRIVILEGED),
        ({"pid_mode": "host"}, PRIVILEGED),
        ({"devices": [{"host_path": "/dev/fuse"}]}, PRIVILEGED),
        ({"devices": [{"host_path": "/dev/fuse"}]}, VOLUMES),
        ({"volumes": ["/srv:/srv:ro"]}, VOLUMES),
        ({"volumes": ["/srv/${NOMAD_JOB_NAME}:/srv"]}, VOLUMES),
        ({"volumes": ["../../other:/srv"]}, VOLUMES),
        ({"volumes": ["data:/srv"], "volume_driver": "local"}, VOLUMES),
        ({"mount": [{"type": "bind", "source": "/srv", "target": "/srv"}]}, VOLUMES),
        ({"mount": [{"target": "/srv"}]}, VOLUMES),
        ({"cap_add": ["CAP_NET_ADMIN"]}, {"allow_caps": ("net_admin",)}),
        ({"cap_add": ["sys_time"]}, {"allow_caps": ("all",)}),
        ({"security_opt": ["seccomp:/a.json"]}, {"allow_security_opts": ("seccomp=/*",)}),
        ({"runtime": "runsc"}, {"allow_runtimes": ("runsc",)}),
    ],
)
def test_what_needs_a_setting(config, settings):
    assert (is_allowed(config), is_allowed(config, **settings)) == (False, True)


@pytest.mark.parametrize(
    "config",
    [
        {"volumes": ["local/conf:/etc/app", "../alloc/data:/data"], "cap_add": ["chown"]},
        {"mount": [{"type": "tmpfs", "target": "/tmp"}]},
        {"network_mode": "container:web-${NOMAD_ALLOC_ID}", "security_opt": ["no-new-privileges"]},
        # Only the agent knows these values.
        {"volumes": ["${meta.path}:/srv"], "runtime": "${meta.runtime}"},
        {"cap_add": ["${meta.cap}"], "privileged": "${meta.privileged}"},
        {"mount": [{"type": "${meta.type}", "target": "/srv"}]},
    ],
)
def test_what_rules_no_node_out(config):
    assert is_allowed(config)


def test_a_limit_on_processes():
    assert [is_allowed({"pids_limit": 50}, pids_limit=n) for n in (0, 49, 50)] == [1, 0, 1]
