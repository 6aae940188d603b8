import gc
import os
import threading
from contextlib import suppress

import psutil
import pytest

from trimtab_agent.confine import Confined, ForbiddenPath, task_files, task_path

USES = {
    "read": lambda files, path: files.read(path, 100),
    "write": lambda files, path: files.write(path, b"task"),
    "append": lambda files, path: files.append(path).close(),
    "stat": lambda files, path: files.stat(path),
    "entries": lambda files, path: files.entries(path),
    "make_directory": lambda files, path: files.make_directory(path),
}


@pytest.mark.parametrize("use", USES)
def test_no_path_escapes_the_root(alloc, outside, use):
    local = alloc / "web/local"
    (local / "absolute").symlink_to(outside)
    (local / "relative").symlink_to("../../../outside")
    (local / "last").symlink_to(outside / "file")
    (local / "dangling").symlink_to(outside / "new")
    (local / "root").symlink_to("../..")
    (local / "through").symlink_to(f"{alloc}/../outside")
    (local / "sibling").symlink_to("../../other/secrets")
    gc.collect()
    before = psutil.Process().num_fds()
    for path in (
        *("../../../outside/file", "absolute/file", "relative/file", "last", "dangling"),
        *("root/../outside/file", "through/file", "sibling/token"),
    ):
        with pytest.raises(ForbiddenPath):
            USES[use](task_files(alloc / "web"), f"web/local/{path}")
    assert psutil.Process().num_fds() <= before  # an earlier test's thread may close one of its own


def test_links_that_stay_inside_work(alloc):
    (alloc / "web/local/relative").symlink_to("../../alloc/data")
    (alloc / "web/local/absolute").symlink_to(alloc / "alloc/data/new/file")
    files = Confined(alloc)
    files.write("/web/local/relative/new/file", b"one")
    assert files.read("web/local/absolute", 3) == b"one"
    files.write("web/local/absolute", b"two", 0o640)
    assert (alloc / "alloc/data/new/file").read_bytes() == b"two"
    assert (alloc / "alloc/data/new/file").stat().st_mode & 0o777 == 0o640


def test_special_and_oversized_files_are_refused_without_blocking(alloc):
    os.mkfifo(alloc / "fifo")
    (alloc / "loop").symlink_to("loop")
    (alloc / "large").write_bytes(bytes(11))
    for path, cause in (
        ("fifo", "not a regular file"),
        ("loop", "levels of symbolic links"),
        ("web", "Is a directory"),
        ("large", "larger than 10 bytes"),
        ("a\0b", "NUL"),
    ):
        with pytest.raises(OSError, match=cause):
            Confined(alloc).read(path, 10)


def test_a_failed_write_leaves_the_old_file(alloc):
    files = Confined(alloc / "web/local")
    files.write("file", b"old")
    with suppress(KeyError), files.create("file") as file:
        file.write(b"new")
        raise KeyError
    assert list(files.entries(".")) == ["file"]
    assert files.read("file", 10) == b"old"


def test_removing_a_link_leaves_its_target(alloc, outside):
    (alloc / "web/local/link").symlink_to(outside)
    (alloc / "web/tmp/link").symlink_to(outside)
    Confined(alloc).remove("web/local/link")
    Confined(alloc).remove("web")
    assert not (alloc / "web").exists()


def test_swapping_a_directory_for_a_link_never_escapes(alloc, outside):
    real, link, name = (alloc / name for name in ("real", "link", "name"))
    real.mkdir()
    link.symlink_to(outside)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for each in (real, link):
                each.rename(name)
                name.rename(each)

    swapper = threading.Thread(target=swap)
    swapper.start()
    (real_seen, link_seen) = (0, 0)
    try:
        while min(real_seen, link_seen) < 100:
            try:
                assert "file" not in Confined(alloc).entries("name")
                real_seen += 1
            except ForbiddenPath:
                link_seen += 1
            except OSError:
                pass
    finally:
        done.set()
        swapper.join()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("local/x", "web/local/x"),
        ("/etc/x", "web/etc/x"),
        ("${NOMAD_SECRETS_DIR}/x", "web/secrets/x"),
        ("${NOMAD_ALLOC_DIR}/data/x", "alloc/data/x"),
        ("../alloc/x", "web/../alloc/x"),
    ],
)
def test_paths_in_job_files(alloc, written, meant):
    assert task_path(written, alloc / "web", str) == meant
