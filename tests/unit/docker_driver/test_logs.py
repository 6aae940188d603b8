"""A container's output reaches its log files whole, each line once, or an event says otherwise."""

import struct

import pytest

from tests.support import wait_for
from tests.support.soak import trials
from trimtab_agent.drivers.docker.frames import STDERR, STDOUT
from trimtab_agent.drivers.docker.log_entries import LogMark, entries
from trimtab_agent.drivers.docker.log_writer import LogWriter
from trimtab_shared.model.task import LogConfig

WAIT = "until [ -e /local/go ]; do sleep 0.02; done"


def numbers(last, first=1):
    return [str(number) for number in range(first, last + 1)]


def rotating(size, files, type="json-file"):
    options = f'max-size = "{size}"\n max-file = "{files}"'
    return f'logging {{\n type = "{type}"\n config {{\n {options}\n }}\n }}'


def go(host, launch):
    (launch.task_dir / "local/go").touch()
    wait_for(lambda: not host.details(launch)["State"]["Running"])


@pytest.mark.soak
@pytest.mark.parametrize("lines", [trials(30_000, 1_500_000)])
def test_a_flood_of_short_lines_is_whole(host, lines):
    launch = host.run(f"seq {lines}")
    host.begin(host.driver.wait(launch.key)).result(600)
    assert (host.log(launch).split() == numbers(lines), host.dropped) == (True, [])


@pytest.mark.parametrize(
    ("type", "lines", "size", "pause"),
    [
        ("json-file", 3000, "500k", ":"),
        ("local", 3000, "500k", ":"),
        ("json-file", 100, "10k", "sleep 0.02"),
    ],
    ids=["fast", "local", "slow"],
)
def test_rotations_of_the_engine_lose_and_repeat_nothing(host, type, lines, size, pause):
    script = f"for i in $(seq {lines}); do printf '%01000d\\n' $i; {pause}; done"
    printed = host.output(script, config=rotating(size, 20, type))
    assert ([line.lstrip("0") for line in printed.split()], host.dropped) == (numbers(lines), [])


def test_output_that_the_engine_discards_while_the_agent_is_away_is_reported(host):
    launch = host.run(f"echo first; {WAIT}; seq 5000", config=rotating("50k", 2))
    waiting = host.begin(host.driver.wait(launch.key))
    wait_for(lambda: host.log(launch))
    waiting.cancel()
    host.boot()
    go(host, launch)
    host.wait(launch.key)
    first, *rest = host.log(launch).split()
    assert (first, rest) == ("first", numbers(5000, int(rest[0])))
    assert ["are missing" in message for message in host.dropped] == [True]


def test_a_beginning_that_the_engine_discards_is_reported(host):
    launch = host.run("seq 5000", config=rotating("50k", 2))
    go(host, launch)
    host.wait(launch.key)
    assert ["its first output" in message for message in host.dropped] == [True]


@pytest.mark.parametrize("stamps", [True, False], ids=["with stamps", "with counts alone"])
def test_a_bookmark_of_the_first_release_is_followed(host, stamps):
    launch = host.run("for i in 1 2 3; do echo $i; sleep 0.05; echo $i >&2; sleep 0.05; done")
    go(host, launch)
    id, marks = host.details(launch)["Id"], b""
    for kind in ("stdout", "stderr"):
        streams = {"stdout": False, "stderr": False, kind: True}
        second = host.engine.api.logs(id, timestamps=True, **streams).splitlines()[1]
        marks += struct.pack("<30sI", *((second[:30], 1) if stamps else (b"", 2)))
        (launch.task_dir.parent / f"alloc/logs/main.{kind}.0").write_text("1\n2\n")
    (launch.task_dir / f"private/docker-{id}.bookmark").write_bytes(marks)
    host.wait(launch.key)
    assert (host.log(launch), host.log(launch, "stderr"), host.dropped) == ("1\n2\n3\n",) * 2 + (
        [],
    )


def test_stamps_in_the_zone_of_the_host_are_removed_and_sort_over_a_change_of_the_clocks():
    pieces = [
        (STDOUT, b"2026-10-25T02:59:59.000000001+02:00 summer\n"),
        (STDOUT, b"2026-10-25T02:00:00.000000002+01:00 winter\n"),
        (STDERR, b"2026-10-24T22:30:00.000000003-02:30 2026-01-01T00:00:00.000000000Z own\n"),
    ]
    assert list(entries(pieces)) == [
        (LogMark(b"2026-10-25T00:59:59.000000001Z", 1, STDOUT), b"summer\n"),
        (LogMark(b"2026-10-25T01:00:00.000000002Z", 1, STDOUT), b"winter\n"),
        (
            LogMark(b"2026-10-25T01:00:00.000000003Z", 1, STDERR),
            b"2026-01-01T00:00:00.000000000Z own\n",
        ),
    ]


@pytest.mark.parametrize("killed_after", [0, 1, 70, 1100])
def test_an_agent_that_is_killed_between_bookmarks_repeats_nothing(tmp_path, killed_after):
    def writer():
        made = LogWriter(tmp_path / "main", "id", LogConfig(max_file_size_mb=1), pytest.fail)
        made.open()
        return made

    for directory in ("main/private", "alloc/logs"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "alloc/logs/main.stdout.0").write_text("an earlier run\n")
    log = [(LogMark(b"%030d" % n, 1, STDOUT), b"%0999d\n" % n) for n in range(1200)]
    killed = writer()
    for entry in log[:killed_after]:
        killed.add(*entry)
        killed.flush()
    for each in killed._logs.values():  # as the kernel would
        each.close()
    resumed = writer()
    for entry in [entry for entry in log if not resumed.last or entry[0] > resumed.last]:
        resumed.add(*entry)
    resumed.close()
    written = b"".join(file.read_bytes() for file in sorted(tmp_path.glob("alloc/logs/*.stdout.*")))
    assert written == b"an earlier run\n" + b"".join(text for _, text in log)


def test_output_that_cannot_be_written_is_reported_once(tmp_path):
    (tmp_path / "alloc").write_text("not a directory")
    dropped = []
    writer = LogWriter(tmp_path / "main", "id", LogConfig(), dropped.append)
    for number in range(3):
        writer.open()
        writer.add(LogMark(b"%d" % number, 1, STDOUT), b"line\n")
        writer.close()
    assert [message.split(":")[0] for message in dropped] == [
        "Its stdout cannot be written",
        "Its stderr cannot be written",
    ]
