"""What the agent reads from its host."""

import math
import os
from ipaddress import ip_interface

import psutil
import pytest

from trimtab_agent.accounts import find_account
from trimtab_agent.cgroups import own_limits
from trimtab_agent.drivers.base import DriverFingerprint
from trimtab_agent.fingerprint import (
    FingerprintError,
    config_warnings,
    fingerprint,
    measure_hardware,
)
from trimtab_shared.config import ClientConfig, Config, HostNetworkConfig, Reserved
from trimtab_shared.config.sockaddr import host_addresses
from trimtab_shared.model.node import DriverInfo, HostNetwork


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/b/cpu.max": "max 100000"}, (math.inf, math.inf)),
        (
            "0::/a/b",
            {"a/memory.max": "1000", "a/b/memory.max": "2000", "a/b/cpu.max": "150000 100000"},
            (1.5, 1000),
        ),
        (
            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",  # a container sees its group as the root
            {
                "memory/memory.limit_in_bytes": "4096",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            (0.5, 4096),
        ),
        (
            "2:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            (math.inf, math.inf),
        ),
    ],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, membership, files, limits):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert own_limits(tmp_path / "membership", tmp_path) == limits


def node_with(directory, **client):
    drivers = {"docker": DriverFingerprint(DriverInfo(), {"driver.docker": "1"})}
    config = Config(client=ClientConfig(**client))
    return fingerprint("id", config, measure_hardware(directory, directory), drivers)


def test_a_host_is_measured(tmp_path):
    node = node_with(tmp_path)
    assert 0 < node.memory_mb <= psutil.virtual_memory().total >> 20
    assert 0 < node.cores <= os.cpu_count()
    assert node.cpu == int(node.attributes["cpu.totalcompute"]) > 0
    assert node.attributes["kernel.arch"] == os.uname().machine
    assert node.attributes["driver.docker"] == "1"
    assert node.attributes["unique.network.ip-address"] == node.networks["default"].address


def test_the_config_wins_over_what_is_measured(tmp_path):
    networks = {
        "near": HostNetworkConfig(cidr="127.0.0.0/8", reserved_ports=(22,)),
        "far": HostNetworkConfig(interface="absent0"),
    }
    node = node_with(
        tmp_path,
        cpu_total_compute=1234,
        memory_total_mb=567,
        reserved=Reserved(cpu=34, memory=67),
        network_interface="lo",
        host_network=networks,
    )
    assert (node.cpu, node.memory_mb, node.reserved_cpu, node.reserved_memory_mb) == (
        1234,
        567,
        34,
        67,
    )
    assert node.networks == {
        "default": HostNetwork("127.0.0.1", "lo"),
        "near": HostNetwork("127.0.0.1", "lo", (22,)),
    }
    assert any(
        '"far"' in warning for warning in config_warnings(node, ClientConfig(host_network=networks))
    )


def test_an_interface_that_is_absent_is_named(tmp_path):
    with pytest.raises(FingerprintError, match=r'"absent0" is not up.*\blo\b'):
        node_with(tmp_path, network_interface="absent0")


def test_the_default_dynamic_ports_are_below_the_kernels_own_range(tmp_path):
    node = node_with(tmp_path)
    first_ephemeral = 32768  # of Linux, unless it is told otherwise
    assert 1024 <= node.min_dynamic_port < node.max_dynamic_port < first_ephemeral


def test_dynamic_ports_in_the_kernels_own_range_get_a_warning(tmp_path):
    node = node_with(tmp_path, min_dynamic_port=1024, max_dynamic_port=65535)
    assert any("ephemeral range" in warning for warning in config_warnings(node, ClientConfig()))


@pytest.mark.parametrize(
    ("user", "ids"),
    [("root", (0, 0)), ("54321", (54321, 54321)), ("54321:0", (54321, 0)), ("root:no-such", None)],
)
def test_a_user_is_a_name_or_a_number(user, ids):
    account = find_account(user)
    assert (account and account[:2]) == ids


def test_a_host_network_has_all_its_addresses_of_one_kind(tmp_path, monkeypatch):
    (loopback, *_) = (one for one in host_addresses() if one.name == "lo")
    texts = ("10.0.0.1/24", "10.0.0.2/24", "fe80::1/64")
    found = [loopback._replace(interface=ip_interface(text)) for text in texts]
    monkeypatch.setattr("trimtab_agent.fingerprint.host_addresses", lambda: found)
    node = node_with(tmp_path, host_network={"side": HostNetworkConfig(interface="lo")})
    assert node.networks["side"].addresses == ("10.0.0.1", "10.0.0.2")


def test_reserved_cores_are_withheld_with_their_mhz(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    client = {"cpu_total_compute": 4000, "reservable_cores": (0, 1, 2, 9)}
    node = node_with(tmp_path, reserved=Reserved(cpu=200, cores=(0,)), **client)
    assert (node.reservable_cores, node.reserved_cpu, node.core_mhz) == ((1, 2), 2200, 900)
    with pytest.raises(FingerprintError, match="leave none of this host's cores"):
        node_with(tmp_path, reserved=Reserved(cores=(0, 1, 2)), **client)
