"""Secrets that are not on a tmpfs are deleted when their allocation ends."""

import errno
import shutil

import pytest

from trimtab_agent import secrets_dirs
from trimtab_agent.confine import Confined, ForbiddenPath
from trimtab_agent.core.runtime import MountedSecrets
from trimtab_shared.model.credentials import VaultAccess
from trimtab_shared.model.task import Task

TASKS = [Task(name="web", driver="docker")]


@pytest.fixture
def secrets(tmp_path):
    (path := tmp_path / "alloc-id/web/secrets").mkdir(parents=True)
    return path


@pytest.fixture
def in_memory(secrets, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(secrets_dirs, "mount_tmpfs", refuse)
    assert secrets_dirs.mount_secrets(secrets.parents[1], TASKS).tasks == ("web",)
    directory = secrets.resolve()
    yield directory
    shutil.rmtree(directory.parent, ignore_errors=True)


def test_only_the_tasks_own_link_leads_into_its_memory(secrets, in_memory):
    files = Confined(secrets.parents[1])
    files.write("web/secrets/a/token", b"sesame")
    assert (in_memory / "a/token").read_bytes() == b"sesame"
    files.make_link("other/secrets", str(in_memory))
    with pytest.raises(ForbiddenPath):
        files.read("other/secrets/a/token", 100)
    with pytest.raises(FileNotFoundError):
        files.stat("web/secrets/../staging")


def test_the_agents_copy_of_a_tasks_tokens_is_in_memory_too(secrets, in_memory):
    tasks = [Task(name="web", driver="docker", vault=VaultAccess())]
    (private := secrets.with_name("private")).mkdir()
    secrets_dirs.mount_secrets(secrets.parents[1], tasks)
    Confined(private.parent).write("private/credentials/token", b"sesame")
    copy = (private / "credentials/token").resolve()
    assert copy.is_relative_to("/dev/shm")
    secrets_dirs.remove_secrets(secrets.parents[1], tasks)
    assert not copy.exists()


def test_a_directory_that_others_may_enter_is_not_used(secrets, in_memory):
    in_memory.parent.chmod(0o777)
    with pytest.raises(OSError, match="agent's user alone"):
        secrets_dirs.mount_secrets(secrets.parents[1], TASKS)
    with pytest.raises(OSError, match="agent's user alone"):
        Confined(secrets.parents[1]).write("web/secrets/token", b"sesame")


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
