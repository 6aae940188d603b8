"""Cloud attributes and the length of notices. The cloud is a fake, on loopback."""

import asyncio
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from tests.support.clouds import FakeCloud
from trimtab_agent.cloud.attributes import zone_of
from trimtab_agent.cloud.platform import Platform
from trimtab_agent.termination import gce
from trimtab_shared.config.client import ClientConfig, CloudConfig, TerminationWatch


@pytest.fixture
def instance():
    with closing(FakeCloud()) as cloud:
        yield cloud.launch()


def collect(directory, **client):
    platform = Platform(ClientConfig(**client), directory / "cloud.json")
    asyncio.run(platform.read())
    return platform.attributes


def test_aws(tmp_path, instance):
    found = collect(
        tmp_path, termination_watch={"aws": TerminationWatch(metadata_url=instance.url)}
    )
    assert found == {
        "platform.aws.instance-type": "m7g.large",
        "platform.aws.placement.availability-zone": "eu-west-1a",
        "unique.platform.aws.instance-id": instance.id,
        "unique.platform.aws.mac": "0a:00",
        "unique.platform.aws.public-ipv6": "2001:db8::1",
    }
    assert zone_of(found) == "eu-west-1a"


def test_gce_without_its_scripts_and_keys(tmp_path, instance):
    found = collect(tmp_path, cloud={"gce": CloudConfig(metadata_url=instance.url)})
    assert found == {
        "platform.gce.attr.team": "red",
        "platform.gce.machine-type": "n2-standard-2",
        "platform.gce.network.default": "true",
        "platform.gce.scheduling.on-host-maintenance": "MIGRATE",
        "platform.gce.tag.web": "true",
        "platform.gce.zone": "europe-west1-a",
        "unique.platform.gce.id": "4520031799277581759",
        "unique.platform.gce.network.default.external-ip.0": "198.51.100.1",
        "unique.platform.gce.network.default.ip": "192.0.2.1",
        "unique.platform.gce.tag.first": "true",
    }
    assert zone_of(found) == "europe-west1-a"


def test_a_termination_watch_alone_publishes_no_custom_metadata(tmp_path, instance):
    watch = {"gce": TerminationWatch(metadata_url=instance.url)}
    found = collect(tmp_path, termination_watch=watch)
    assert found["platform.gce.zone"] == "europe-west1-a"
    assert [name for name in found if ".attr." in name] == []


def test_azure(tmp_path, instance):
    found = collect(tmp_path, cloud={"azure": CloudConfig(metadata_url=instance.url)})
    assert found == {
        "platform.azure.location": "westeurope",
        "platform.azure.tag.team": "red",
        "platform.azure.zone": "1",
        "unique.platform.azure.id": "1f",
        "unique.platform.azure.local-ipv4": "192.0.2.1",
        "unique.platform.azure.name": instance.id,
    }
    assert zone_of(found) == "westeurope-1"


def test_the_last_attributes_last_while_the_cloud_gives_no_usable_answer(tmp_path, instance):
    cloud = {"gce": CloudConfig(metadata_url=instance.url)}
    before = collect(tmp_path, cloud=cloud)
    instance.gce_items[""] = "<html>"
    assert collect(tmp_path, cloud=cloud) == before != {}
    assert collect(tmp_path) == {}


def test_without_a_block_no_http_client_is_made(tmp_path, monkeypatch):
    monkeypatch.delattr(aiohttp, "ClientSession")
    assert collect(tmp_path) == {}


@pytest.mark.parametrize(
    ("machine", "vendor", "window", "seconds"),
    [
        ("n2-standard-2", "0x8086", None, 60),
        ("g2-standard-4", "0x8086", None, 3600),
        ("n1-standard-4", "0x10de", None, 3600),
        ("a3-highgpu-8g", "0x10de", 900, 900),
        ("a3-highgpu-8g", "0x10de", 86_400, 3600),
    ],
)
def test_gce_maintenance(tmp_path, monkeypatch, instance, machine, vendor, window, seconds):
    (tmp_path / "0000:00:04.0").mkdir()
    (tmp_path / "0000:00:04.0/vendor").write_text(f"{vendor}\n")
    monkeypatch.setattr(gce, "_PCI_DEVICES", tmp_path)
    start = window and (datetime.now(UTC) + timedelta(seconds=window)).isoformat()
    instance.gce_items = {
        "maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE",
        "machine-type": f"projects/1/machineTypes/{machine}",
        "upcoming-maintenance": json.dumps({"window_start_time": start}) if start else "NONE",
    }

    async def notices():
        async with aiohttp.ClientSession() as http:
            return await gce.Gce(http, TerminationWatch(metadata_url=instance.url)).notices()

    (notice,) = asyncio.run(notices())
    assert seconds - 30 < notice.seconds < seconds
