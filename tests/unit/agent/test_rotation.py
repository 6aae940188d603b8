"""Logs as numbered files."""

import pytest

from trimtab_agent.logs.rotation import RotatingLog
from trimtab_shared.model.task import LogConfig

MIB = 1 << 20


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "alloc/logs").mkdir(parents=True)
    return tmp_path / "alloc/logs"


def write(logs, *pieces, **config):
    log = RotatingLog(logs.parents[1] / "web", "stdout", LogConfig(max_file_size_mb=1, **config))
    for piece in pieces:
        log.write(piece)
    log.close()
    return {path.name: path.stat().st_size for path in logs.iterdir()}


def test_output_without_lines_is_cut_at_the_limit(logs):
    assert write(logs, bytes(3 * MIB + 5), max_files=2) == {"web.stdout.2": MIB, "web.stdout.3": 5}


def test_a_new_writer_appends_to_the_last_file(logs):
    write(logs, bytes(MIB + 5))
    assert write(logs, bytes(MIB)) == {"web.stdout.0": MIB, "web.stdout.1": MIB, "web.stdout.2": 5}


def test_disabled_logs_make_no_file(logs):
    assert write(logs, b"a", disabled=True) == {}


def test_a_log_file_replaced_by_a_link_is_not_followed(logs, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "file"
    outside.touch()
    (logs / "web.stdout.0").symlink_to(outside)
    write(logs, b"a")
    assert outside.read_bytes() == b""
