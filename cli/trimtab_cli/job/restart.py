"""`trimtab job restart`."""

import math
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import click

from trimtab_cli.alloc.control import no_shutdown_delay_flag
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.explain import why_command
from trimtab_cli.flags import Duration, flag, switch
from trimtab_cli.inputs import confirm
from trimtab_cli.job.status import job_argument
from trimtab_cli.lookup import find_job, job_path, one_of
from trimtab_cli.monitor import MAKING_ROOM, last_task_error
from trimtab_cli.output import Bar, Styled, say, warn
from trimtab_cli.progress import Progress
from trimtab_cli.tables import is_live, is_wanted, slot_order
from trimtab_cli.units import SECOND, count
from trimtab_cli.view import View, verbose_flag

_MAX_PARALLEL_REQUESTS = 32


class JobRestart(NamedTuple):
    """Restarts or replaces a job's allocations. `begin` and `finish` return any error."""

    api: ApiClient
    job: Json
    tasks: tuple[str, ...]
    all_tasks: bool
    reschedule: bool
    no_shutdown_delay: bool

    def begin(self, alloc: Json) -> CliError | None:
        try:
            if self.reschedule:
                path = f"/allocation/{alloc['ID']}/stop"
                self.api.put(path, no_shutdown_delay=self.no_shutdown_delay)
                return None
            for task in self._tasks_of(alloc) if self.tasks else [""]:
                request = {"TaskName": task, "AllTasks": self.all_tasks}
                self.api.put_and_wait(f"/client/allocation/{alloc['ID']}/restart", request)
        except CliError as error:
            return error
        return None

    def finish(self, alloc: Json, progress: Progress) -> CliError | None:
        """Wait until the allocation, or its replacement, runs again."""
        try:
            for now in progress.watch(self.api, f"/allocation/{alloc['ID']}"):
                if self._replaced(now, progress) if self.reschedule else self._is_back(alloc, now):
                    break
        except CliError as error:
            return error
        return None

    def concerns(self, alloc: Json) -> bool:
        return not self.tasks or bool(self._tasks_of(alloc))

    def _tasks_of(self, alloc: Json) -> list[str]:
        return [task for task in self.tasks if task in (alloc["TaskStates"] or {})]

    def _is_back(self, before: Json, now: Json) -> bool:
        """Whether each restarted task has started again.

        Raises CliError if the allocation has failed or was stopped.
        """
        _require_alive(now)
        states = now["TaskStates"]
        return all(
            states[task]["StartedAt"] != old["StartedAt"] and states[task]["State"] != "pending"
            for task, old in before["TaskStates"].items()
            if old["State"] == "running" and (not self.tasks or task in self.tasks)
        )

    def _replaced(self, old: Json, progress: Progress) -> bool:
        """Whether the replacement of `old` has started.

        Raises CliError if it fails or has no place.
        """
        path = job_path(self.job["ID"])
        # In this order of reads, a replacement that appears between two of them is not missed.
        evaluations = progress.with_retries(lambda: self.api.get(f"{path}/evaluations"))
        unplaced = progress.with_retries(lambda: self.api.get(path)).get("Unplaced") or {}
        allocs = progress.with_retries(lambda: self.api.get(f"{path}/allocations"))
        # A system job's allocations share one name, and each is replaced on its own node.
        slot = ("Name", "NodeID") if self.job["Type"] == "system" else ("Name",)
        # If a move's replacement is stopped, its source keeps the index. The source is older, so
        # live allocations count whatever their age.
        replacements = [
            each
            for each in allocs
            if each["DesiredStatus"] == "run" and all(each[k] == old[k] for k in slot)
            if each["CreateIndex"] > old["CreateIndex"] or is_live(each)
        ]
        if replacements:
            replacement = max(replacements, key=lambda each: each["CreateIndex"])
            _require_alive(replacement)
            return bool(replacement["ClientStatus"] != "pending")
        if is_live(old) or any(each["Status"] == "pending" for each in evaluations):
            return False
        if old["TaskGroup"] not in unplaced:
            raise CliError("it has stopped, and has no replacement")
        if unplaced[old["TaskGroup"]]["Reason"] == MAKING_ROOM:
            return False
        more = why_command(self.job["ID"], self.job["Namespace"])
        raise CliError(f"its replacement cannot be placed. See: {more}")


def _require_alive(alloc: Json) -> None:
    if alloc["ClientStatus"] == "unknown":
        raise CliError("its node has missed its heartbeats")
    if alloc["ClientStatus"] in ("failed", "lost") or alloc["DesiredStatus"] != "run":
        errors = filter(None, map(last_task_error, (alloc["TaskStates"] or {}).values()))
        raise CliError(next(errors, f"it is {alloc['ClientStatus']}, and will not restart"))


@command("trimtab job restart web", "trimtab job restart -batch-size=25% -batch-wait=30s web")
@job_argument
@flag("-group", "groups", metavar="NAME", multiple=True, help="Only this group. Repeatable.")
@flag("-task", "tasks", metavar="NAME", multiple=True, help="Only this task. Repeatable.")
@switch("-all-tasks", help="Also rerun finished tasks, in lifecycle order.")
@switch("-reschedule", help="Replace each allocation instead of restarting it in place.")
@flag("-batch-size", metavar="N|N%", default="1", help="Allocations per batch; 1 by default.")
@flag("-batch-wait", metavar="DURATION|ask", default="0", help="Wait, or ask, between batches.")
@flag(
    "-on-error",
    metavar="ask|fail",
    type=click.Choice(["ask", "fail"]),
    default="ask",
    help="After a batch with errors, ask whether to continue (the default), or stop.",
)
@no_shutdown_delay_flag
@switch("-yes", help="Answer yes to every question.")
@verbose_flag
def restart(
    api: ApiClient,
    typed: str,
    groups: tuple[str, ...],
    tasks: tuple[str, ...],
    all_tasks: bool,
    reschedule: bool,
    batch_size: str,
    batch_wait: str,
    on_error: str,
    no_shutdown_delay: bool,
    yes: bool,
    verbose: bool,
) -> int:
    """Restart a job's allocations in batches, waiting for each batch to run again."""
    if tasks and (all_tasks or reschedule):
        raise click.UsageError("-task does not go with -all-tasks or -reschedule.")
    if no_shutdown_delay and not reschedule:
        warn("-no-shutdown-delay has no effect without -reschedule.")
    if not re.fullmatch(r"[1-9][0-9]*%?", batch_size):
        raise click.UsageError("-batch-size takes a number above zero, such as 2 or 25%.")
    pause = None if batch_wait == "ask" else Duration().convert(batch_wait, None, None) / SECOND
    api, job = find_job(api, typed)
    if job["ID"] != typed and not yes:
        confirm(f'Restart the job "{job["ID"]}"?')
    work = JobRestart(api, job, tasks, all_tasks, reschedule, no_shutdown_delay)
    allocs = _choose(work, groups)
    if not allocs:
        say(f'Job "{job["ID"]}" has no running allocations to restart')
        return 0
    batches = in_batches(allocs, batch_size)
    tally: Counter[str] = Counter()
    with Progress("The allocations of later batches were not restarted.") as progress:
        for batch in batches:
            progress.bars([_bar(job, tally, len(allocs))])
            outcomes = _restart_batch(work, batch, progress, View(verbose))
            tally, failed = tally + outcomes, outcomes["failed"]
            progress.bars([_bar(job, tally, len(allocs))])
            if batch is batches[-1]:
                break
            if failed and (on_error == "fail" or not (yes or sys.stdin.isatty())):
                break
            if (failed or pause is None) and not yes:
                progress.end_bars()
                confirm("Go on with the next batch?")
            time.sleep(pause or 0)
    if tally["failed"]:
        did = f"{tally['done']} of {len(allocs) - tally['gone']} did"
        raise CliError(f"{count(tally['failed'], 'allocation')} did not restart; {did}.")
    say(Styled(f'Job "{job["ID"]}" restarted', "green"))
    return 0


def in_batches(allocs: list[Json], batch_size: str) -> list[list[Json]]:
    number = int(batch_size.removesuffix("%"))
    size = math.ceil(len(allocs) * number / 100) if batch_size.endswith("%") else number
    return [allocs[start : start + size] for start in range(0, len(allocs), size)]


def _choose(work: JobRestart, groups: tuple[str, ...]) -> list[Json]:
    job, owner = work.job, f"Job {work.job['ID']!r}"
    for name in groups:
        one_of("group", name, [group["Name"] for group in job["TaskGroups"]], owner)
    chosen = [group for group in job["TaskGroups"] if not groups or group["Name"] in groups]
    for name in work.tasks:
        one_of("task", name, [task["Name"] for group in chosen for task in group["Tasks"]], owner)
    if work.reschedule and job["Type"] == "sysbatch":
        raise CliError("A sysbatch job's allocations cannot be replaced. Leave out -reschedule.")
    deployment = work.api.get(f"{job_path(job['ID'])}/deployment")
    if deployment and deployment["Status"] in ("running", "paused"):
        raise CliError(f"{owner} is being deployed. Restart it after {deployment['ID'][:8]} ends.")
    allocs = work.api.get(f"{job_path(job['ID'])}/allocations")
    return [
        alloc
        for alloc in sorted(allocs, key=slot_order)
        if is_wanted(alloc) and alloc["ClientStatus"] == "running" and work.concerns(alloc)
        if not groups or alloc["TaskGroup"] in groups
    ]


def _restart_batch(
    work: JobRestart, batch: list[Json], progress: Progress, view: View
) -> Counter[str]:
    """Restart one batch, and count its allocations as "done", "failed" or "gone".

    An allocation is gone if something else, such as a move or an update, has stopped it.
    """
    outcomes: Counter[str] = Counter()

    def name(alloc: Json) -> str:
        return f"{alloc['Name']} ({view.id(alloc['ID'])})"

    def still_wanted(alloc: Json) -> Json | None:
        now: Json | None = progress.with_retries(
            lambda: work.api.find(f"/allocation/{alloc['ID']}")
        )
        if now and now["DesiredStatus"] == "run":
            return now
        _require_running_job(work, progress)
        cause = now["DesiredDescription"] if now else "it is gone"
        progress.event(f"{name(alloc)} needs no restart: {cause}")
        outcomes["gone"] += 1
        return None

    # Read each allocation again, so that a task's own restart is not mistaken for this one.
    batch = list(filter(None, map(still_wanted, batch)))
    with ThreadPoolExecutor(_MAX_PARALLEL_REQUESTS) as pool:
        refusals = list(pool.map(work.begin, batch))
    for alloc, refusal in zip(batch, refusals, strict=True):
        error = refusal or work.finish(alloc, progress)
        if error is None:
            outcomes["done"] += 1
            progress.event(f"{name(alloc)} {'is replaced' if work.reschedule else 'runs again'}")
        elif work.reschedule or still_wanted(alloc):
            _require_running_job(work, progress)
            outcomes["failed"] += 1
            progress.event(Styled(f"{name(alloc)}: {error.message}", "red"))
    return outcomes


def _require_running_job(work: JobRestart, progress: Progress) -> None:
    job = progress.with_retries(lambda: work.api.find(job_path(work.job["ID"])))
    if job is None or job["Stop"]:
        raise CliError(f"Job {work.job['ID']!r} was stopped.")


def _bar(job: Json, tally: Counter[str], chosen: int) -> Bar:
    done, total = tally["done"], chosen - tally["gone"]
    return Bar(job["ID"], done, total, f"{done} of {total} restarted")
