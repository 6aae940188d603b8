"""The logs of all of a job's allocations, each line with a prefix that says whose it is."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from trimtab_cli.alloc.choose import latest_allocations
from trimtab_cli.alloc.streams import write_streams
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError, RequestRefused, ServerUnreachable
from trimtab_cli.lookup import find_job, job_path, one_of
from trimtab_cli.output import styled, warn
from trimtab_cli.tables import slot_order
from trimtab_cli.units import epoch_seconds
from trimtab_shared.command_lines import command_line

MOST_FOLLOWED = 200  # tasks at the start; each takes a connection for each stream
POLL_SECONDS = 1.0
LONGEST_LINE = 64 << 10


class TaskLog(NamedTuple):
    alloc_id: str
    task: str
    label: str


# Takes a log, the name of a stream, and where to begin: "asked", "start" or "end".
ReadLog = Callable[[ApiClient, TaskLog, str, str], Iterable[bytes]]


class JobLogs:
    def __init__(self, api: ApiClient, typed: str, group: str | None, task: str | None) -> None:
        self._api, self._job = find_job(api, typed)
        job, owner = self._job, f"Job {self._job['ID']!r}"
        groups = {each["Name"]: each["Tasks"] for each in job["TaskGroups"]}
        if group is not None:
            group = one_of("group", group, list(groups), owner)
            groups = {group: groups[group]}
        if task is not None:
            names = {each["Name"]: None for tasks in groups.values() for each in tasks}
            one_of("task", task, list(names), owner)
        self._tasks = {
            name: [
                t["Name"] for t in tasks if (t["Name"] == task if task else not t.get("Lifecycle"))
            ]
            for name, tasks in groups.items()
        }

    def print(self, read: ReadLog, outs: dict[str, BinaryIO]) -> int:
        """Prints one allocation after another. Returns 1 if some log could not be read."""
        logs = self._logs(self._current(self._allocations()))
        if not logs:
            name = self._job["ID"]
            why = command_line("why", name, self._job["Namespace"])
            raise CliError(f"No task of job {name!r} has started. See '{why}'.")
        code = 0
        for log in logs:
            try:
                for stream, out in outs.items():
                    chunks = read(self._api, log, stream, "asked")
                    write_streams((_prefixed(log, chunks) if len(logs) > 1 else chunks, out))
            except CliError as error:
                if len(logs) == 1:
                    raise
                warn(f"{log.label}: {error.message}")
                code = 1
        return code

    def follow(self, read: ReadLog, outs: dict[str, BinaryIO]) -> int:
        """Follows the present allocations and every later one, until the job is dead."""
        allocs = self._allocations()
        first = self._logs(self._current(allocs))
        if len(first) > MOST_FOLLOWED:
            raise CliError(
                f"{len(first)} tasks are too many to follow: the limit is {MOST_FOLLOWED}. "
                "Choose some with -group or -task, or name an allocation."
            )

        def streams() -> Iterator[tuple[Iterable[bytes], BinaryIO]]:
            later = self._later_logs(set(self._logs(allocs)))
            for begin, logs in (("asked", first), ("start", later)):
                for log in logs:
                    for stream, out in outs.items():
                        yield _prefixed(log, self._resumed(read, log, stream, begin)), out

        write_streams(later=streams())
        return 0

    def _later_logs(self, known: set[TaskLog]) -> Iterator[TaskLog]:
        is_dead = False
        while not is_dead:
            time.sleep(POLL_SECONDS)
            try:
                job = self._api.find(job_path(self._job["ID"]))
                is_dead = job is None or job["Status"] == "dead"
                logs = self._logs(self._allocations()) if job else []
            except ServerUnreachable:
                is_dead, logs = False, []  # as in a takeover
            yield from (log for log in logs if log not in known)
            known.update(logs)

    def _resumed(self, read: ReadLog, log: TaskLog, stream: str, begin: str) -> Iterator[bytes]:
        """Follows a log. One that breaks off is taken up again while its task may be running."""
        has_warned = False
        while True:
            try:
                for chunk in read(self._api, log, stream, begin):
                    if chunk:
                        begin, has_warned = "end", False
                        yield chunk
                return
            except CliError as error:
                if isinstance(error, RequestRefused) and error.status == 403:
                    raise
                if not has_warned:
                    warn(f"{log.label}: lines of {stream} may be missing: {error.message}")
                has_warned = True
            time.sleep(POLL_SECONDS)
            try:
                alloc = self._api.find(f"/allocation/{log.alloc_id}")
            except ServerUnreachable:
                continue
            if alloc is None or alloc["ClientStatus"] not in ("pending", "running", "unknown"):
                return

    def _allocations(self) -> list[Json]:
        return latest_allocations(self._api, self._job)

    def _current(self, allocs: list[Json]) -> list[Json]:
        """Those that run and, for each other index that the job wants, the last that has run."""
        by_node = self._job["Type"] in ("system", "sysbatch")
        started = sorted((a for a in allocs if self._logs([a])), key=lambda a: a["CreateIndex"])
        last = {(a["Name"], by_node and a["NodeID"]): a for a in started}
        wanted = {
            (a["Name"], by_node and a["NodeID"]) for a in allocs if a["DesiredStatus"] == "run"
        }
        chosen = {a["ID"] for slot, a in last.items() if slot in wanted or not wanted}
        found = (a for a in started if a["ID"] in chosen or a["ClientStatus"] == "running")
        return sorted(found, key=slot_order)

    def _logs(self, allocs: Iterable[Json]) -> list[TaskLog]:
        """The logs of the chosen tasks that have started."""
        logs = []
        for alloc in allocs:
            tasks, states = self._tasks.get(alloc["TaskGroup"], ()), alloc["TaskStates"] or {}
            name = alloc["Name"].removeprefix(f"{alloc['JobID']}.")
            for task in tasks:
                if epoch_seconds(states.get(task, {}).get("StartedAt")):
                    label = f"{name}{f'/{task}' * (len(tasks) > 1)} {alloc['ID'][:8]}"
                    logs.append(TaskLog(alloc["ID"], task, label))
        return logs


def _prefixed(log: TaskLog, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields whole lines only, so that those of several logs do not mix."""
    prefix, rest = f"{styled(log.label).text} | ".encode(), b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        if lines:
            yield b"".join(b"%b%b\n" % (prefix, line) for line in lines)
    if rest:
        yield b"%b%b\n" % (prefix, rest)
