"""Secrets that are not on a tmpfs are deleted when their allocation ends."""

import errno

import pytest

from trimtab_agent import secrets_dirs
from trimtab_agent.core.runtime import MountedSecrets
from trimtab_shared.model.task import Task

TASKS = [Task(name="web", driver="docker")]


@pytest.fixture
def secrets(tmp_path):
    (path := tmp_path / "alloc-id/web/secrets").mkdir(parents=True)
    return path


def test_an_agent_that_cannot_mount_says_so(secrets, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(secrets_dirs, "mount_tmpfs", refuse)
    mounted = secrets_dirs.mount_secrets(secrets.parents[1], TASKS)
    assert (mounted.tasks, "runs as root" in mounted.warning) == ((), True)


def test_files_from_an_earlier_release_stay_visible_until_the_end(secrets):
    (secrets / "token").write_text("sesame")
    assert secrets_dirs.mount_secrets(secrets.parents[1], TASKS) == MountedSecrets()
    assert (secrets / "token").exists()
    secrets_dirs.remove_secrets(secrets.parents[1], TASKS)
    assert not secrets.exists()


def test_a_link_in_place_of_the_directory_is_not_followed(secrets, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    secrets.rmdir()
    secrets.symlink_to(outside)
    assert secrets_dirs.mount_secrets(secrets.parents[1], TASKS) == MountedSecrets()
    (outside / "file").touch()
    secrets_dirs.remove_secrets(secrets.parents[1], TASKS)
    assert ((outside / "file").exists(), secrets.is_symlink()) == (True, False)
