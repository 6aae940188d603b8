"""`trimtab alloc logs` and `fs`."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from trimtab_cli import units
from trimtab_cli.alloc.choose import (
    alloc_argument,
    choose_alloc,
    choose_task,
    task_flag,
    with_job_flags,
)
from trimtab_cli.alloc.job_logs import JobLogs, TaskLog
from trimtab_cli.alloc.streams import (
    Frame,
    LogPosition,
    frames,
    last_lines,
    log_after,
    write_streams,
)
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import flag, switch
from trimtab_cli.output import table
from trimtab_cli.view import Function, View, verbose_flag, with_view_flags

_DEFAULT_LINES = 10


class FileExtent(NamedTuple):
    """How much of a file to show. With neither `lines` nor `size`, all of it."""

    follow: bool
    lines: int | None
    size: int | None

    def tail(self, read_end: Callable[[int], bytes]) -> bytes | None:
        """Return the end of the file that was asked for, or None if all of it was."""
        if self.lines is not None:
            return last_lines(read_end, self.lines)
        return None if self.size is None else read_end(self.size) if self.size else b""


def _with_extent(function: Function) -> Function:
    amount = click.IntRange(min=0)

    @switch("-f", "follow", help="Keep printing new output as it is written.")
    @switch("-tail", help=f"Show only the end: the last {_DEFAULT_LINES} lines by default.")
    @flag("-n", "lines", metavar="LINES", type=amount, help="Start this many lines before the end.")
    @flag("-c", "size", metavar="BYTES", type=amount, help="Start this many bytes before the end.")
    @functools.wraps(function)
    def with_extent(
        follow: bool, tail: bool, lines: int | None, size: int | None, **rest: Any
    ) -> int | None:
        if lines is not None and size is not None:
            raise click.UsageError("Give -n or -c, not both.")
        if tail and lines is None and size is None:
            lines = _DEFAULT_LINES
        return function(extent=FileExtent(follow, lines, size), **rest)

    return with_extent


@command("trimtab alloc logs -stderr 8ba85cef", "trimtab alloc logs -f -tail -job web")
@alloc_argument
@click.argument("named", metavar="[TASK]", required=False)
@switch("-stdout", help="Show standard output. The default; -f shows both streams.")
@switch("-stderr", help="Show standard error.")
@_with_extent
@task_flag
@switch("-job", "by_job", help="The argument is a job: show all of its allocations.")
@flag("-group", metavar="NAME", help="With -job: show only this group.")
@verbose_flag
def logs(
    api: ApiClient,
    extent: FileExtent,
    typed: str,
    named: str | None,
    task: str | None,
    by_job: bool,
    group: str | None,
    stdout: bool,
    stderr: bool,
    verbose: bool,
) -> int | None:
    """Print a task's logs.

    With -job, each line starts with its allocation, unless there is only one and -f is not given.
    -f then follows new allocations too, until the job is dead. For a periodic or parameterized
    job, it shows the latest run.
    """
    outs = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
    if stdout != stderr or not (stdout or extent.follow):
        outs = {"stderr" if stderr else "stdout": sys.stdout.buffer}
    if by_job:
        extents = {
            "asked": extent,
            "start": FileExtent(True, None, None),
            "end": FileExtent(True, 0, None),
        }

        def read(api: ApiClient, log: TaskLog, stream: str, begin: str) -> Iterator[bytes]:
            return _log(api, log.alloc_id, log.task, extents[begin], stream)

        of_job = JobLogs(api, typed, group, task or named)
        return (of_job.follow if extent.follow else of_job.print)(read, outs)
    api, alloc = choose_alloc(api, typed, by_job, group)
    task = choose_task(alloc, task or named)
    write_streams(
        *((_log(api, alloc["ID"], task, extent, stream), out) for stream, out in outs.items())
    )
    return None


def _log(
    api: ApiClient, alloc_id: str, task: str, extent: FileExtent, stream: str
) -> Iterator[bytes]:
    request = functools.partial(api.stream, f"/client/fs/logs/{alloc_id}", task=task, type=stream)
    end = LogPosition(0, 0)

    def read(origin: str, offset: int, follow: bool = True) -> Iterator[Frame]:
        return frames(request(origin=origin, offset=offset, follow=follow))

    def read_end(size: int) -> bytes:
        nonlocal end
        found = list(read("end", size, follow=False))
        end = found[-1].end if found else end
        return b"".join(frame.data for frame in found)

    tail = extent.tail(read_end)
    if tail is None:
        yield from request(origin="start", offset=0, follow=extent.follow, plain=True)
        return
    yield tail
    if extent.follow:
        if 0 in (extent.lines, extent.size):
            read_end(1)  # only to learn where the log ends
        yield from log_after(end, read)


@command("trimtab alloc fs 8ba85cef alloc/logs", "trimtab alloc fs -job web server/local/app.conf")
@alloc_argument
@click.argument("path", default="/")
@switch("-stat", help="Describe the path instead of showing its content.")
@switch("-H", "exact_sizes", help="Give sizes in bytes.")
@_with_extent
@with_job_flags
@with_view_flags
def fs(
    api: ApiClient,
    view: View,
    extent: FileExtent,
    typed: str,
    path: str,
    stat: bool,
    exact_sizes: bool,
    by_job: bool,
    group: str | None,
) -> None:
    """List a directory of an allocation, or print one of its files."""
    api, alloc = choose_alloc(api, typed, by_job, group)
    entry = api.get(f"/client/fs/stat/{alloc['ID']}", path=path)
    if not stat and not entry["IsDir"]:
        if not view.is_human_readable:
            raise click.UsageError(f"{path} is a file: -json and -t need -stat.")
        write_streams((_content(api, alloc["ID"], path, entry["Size"], extent), sys.stdout.buffer))
        return
    entries: list[Json] = [entry] if stat else api.get(f"/client/fs/ls/{alloc['ID']}", path=path)
    if view.dump(entry if stat else entries):
        return
    table(
        ("Mode", "Size", "Modified Time", "Name"),
        (
            (
                each["FileMode"],
                each["Size"] if exact_sizes else units.size(each["Size"]),
                View(verbose=True).time(each["ModTime"]),
                each["Name"] + "/" * each["IsDir"],
            )
            for each in entries or ()
        ),
    )


def _content(
    api: ApiClient, alloc_id: str, path: str, size: int, extent: FileExtent
) -> Iterator[bytes]:
    def read_end(wanted: int) -> bytes:
        start = max(0, size - wanted)
        chunks = api.stream(f"/client/fs/readat/{alloc_id}", path=path, offset=start, limit=wanted)
        return b"".join(chunks)[: size - start]

    tail = extent.tail(read_end)
    if extent.follow:
        start = 0 if tail is None else size - len(tail)
        route = f"/client/fs/stream/{alloc_id}"
        chunks = api.stream(route, path=path, origin="start", offset=start)
        yield from (frame.data for frame in frames(chunks))
    elif tail is None:
        yield from api.stream(f"/client/fs/cat/{alloc_id}", path=path)
    else:
        yield tail
