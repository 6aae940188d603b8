"""An artifact that is bound for `secrets/` never touches the disk."""

import os

import pytest
import uvloop

from tests.unit.taskfiles.origin import serving, tar
from trimtab_agent.artifacts import fetch, fetching
from trimtab_agent.host_mounts import mount_tmpfs, unmount_below
from trimtab_shared.config.client import ArtifactConfig
from trimtab_shared.model.task import Artifact

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")


@pytest.mark.parametrize(
    ("destination", "on_disk"),
    [("secrets", 0), ("local/../secrets/a", 0), ("${NOMAD_SECRETS_DIR}/a", 0), ("local", 2)],
)
def test_where_an_artifact_is_staged(alloc, tmp_path, monkeypatch, destination, on_disk):
    task_dir, devices, install = alloc / "web", [], fetching.install

    def watched_install(*args):
        staged = (task_dir / "private").rglob("*")
        devices.extend(path.stat().st_dev for path in staged if path.is_file())
        install(*args)

    monkeypatch.setattr(fetching, "install", watched_install)
    for name in ("local", "secrets"):
        (task_dir / name).mkdir(exist_ok=True)
    mount_tmpfs(task_dir / "secrets", 1)
    try:
        with serving(tmp_path / "repositories") as origin:
            origin.pages["/keys.tgz"] = tar({"key": b"sesame"}, "gz")
            artifact = Artifact(source=f"{origin.url}/keys.tgz", destination=destination)
            uvloop.run(fetch(artifact, task_dir, alloc, str, ArtifactConfig()))
        assert (len(devices), devices.count(alloc.stat().st_dev)) == (2, on_disk)
        assert [path.read_bytes() for path in task_dir.rglob("key")] == [b"sesame"]
        assert list((task_dir / "private").iterdir()) == []
    finally:
        unmount_below(alloc)


def test_a_private_directory_in_memory_does_not_limit_an_artifact(alloc, tmp_path):
    (private := alloc / "web/private").mkdir(exist_ok=True)
    mount_tmpfs(private, 1)
    before = sorted(alloc.iterdir())
    try:
        with serving(tmp_path / "repositories") as origin:
            origin.pages["/large"] = bytes(2 << 20)
            artifact = Artifact(source=f"{origin.url}/large")
            uvloop.run(fetch(artifact, private.parent, alloc, str, ArtifactConfig()))
        assert (alloc / "web/local/large").stat().st_size == 2 << 20
        assert sorted(alloc.iterdir()) == before
    finally:
        unmount_below(alloc)
