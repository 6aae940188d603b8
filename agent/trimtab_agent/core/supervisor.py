"""All the allocations of one node: following the server's assignments, and reporting back."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Container, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from trimtab_agent.core import admission
from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.batch_runs import batch_runs
from trimtab_agent.core.changes import Changes, cancel
from trimtab_agent.core.driver import Driver, TaskError
from trimtab_agent.core.phases import AllocPhase
from trimtab_agent.core.records import AllocRecord, AllocSpec, UnreadableAlloc
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.core.unrecorded import UnrecordedAlloc
from trimtab_shared.link.messages import (
    Assign,
    AssignedJob,
    Assignment,
    BatchRun,
    NodeState,
    Stamp,
    StatusReport,
)
from trimtab_shared.model.allocation import AllocReport, Reservation
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

# Changes that fall within this many seconds share one write and one message.
BATCH_DELAY = 0.01


class Supervisor:
    """Runs the allocations of one node.

    Call `start` first. For each connection, call `running` (for the `Hello`), `connected`, `assign`
    with each message, and `disconnected`. `close` leaves every task running.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.node_state = NodeState()
        self.changes = Changes()  # notified whenever an allocation has changed
        self._allocs: dict[str, AllocRunner | UnrecordedAlloc] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._deleting: dict[str, asyncio.Task[None]] = {}
        self._removed: set[str] = set()  # to be forgotten once they have ended
        self._unreadable: set[str] = set()  # their records and files are kept until `removed`
        self._refused: list[AllocReport] = []
        self._cluster = ""
        self._send: Callable[[StatusReport], None] | None = None
        self._synced = False  # this connection has brought a complete list
        self._ever_synced = False
        self._shutting_down = False
        self._closed = False
        self._dirty: dict[str, None] = {}  # a set, in a repeatable order
        self._awaiting_turn: set[str] = set()  # all that wait to start or stop, and perhaps more
        self._reported: dict[str, AllocReport] = {}
        self._admitting: asyncio.Handle | None = None
        self._flushing: asyncio.Handle | None = None
        self._system_first: asyncio.Handle | None = None  # set while system jobs go first
        self._disconnect_timers: list[asyncio.Handle] = []

    async def start(self, skip: Container[str] = ()) -> None:
        """Load the stored allocations, and look for runs that have no record.

        `skip` names the drivers for which the caller will call `find_unrecorded` later.
        """
        for record in self.runtime.store.load():
            if isinstance(record, UnreadableAlloc):
                self._unreadable.add(record.alloc)
            else:
                self._add_runner(record)
        for name, driver in self.runtime.drivers.items():
            if name not in skip:
                await self.find_unrecorded(driver)
        self.disconnected()

    async def close(self) -> None:
        self._closed = True
        await cancel(*self._running.values(), *self._deleting.values())
        self._flush()
        for handle in (
            self._admitting,
            self._flushing,
            self._system_first,
            *self._disconnect_timers,
        ):
            if handle:
                handle.cancel()

    def runner(self, alloc: str) -> AllocRunner | None:
        found = self._allocs.get(alloc)
        return found if isinstance(found, AllocRunner) else None

    def runners(self) -> list[AllocRunner]:
        return [one for one in self._allocs.values() if isinstance(one, AllocRunner)]

    def knows(self, alloc: str) -> bool:
        return alloc in self._allocs or alloc in self._unreadable

    def is_running(self, alloc: str) -> bool:
        return alloc in self._allocs and not self._allocs[alloc].ended

    def is_orphan(self, runner: AllocRunner) -> bool:
        return self._synced and runner.spec.cluster != self._cluster

    def stamps(self) -> tuple[Stamp, ...]:
        """Return the newest recorded stamp for each time that a server loaded its store.

        They are sent in the `Hello`.
        """
        stamps = filter(None, (runner.record.stamp for runner in self.runners()))
        in_order = sorted(stamps, key=lambda stamp: stamp.index)
        return tuple({(stamp.cluster, stamp.loaded_at): stamp for stamp in in_order}.values())

    def batch_runs(self) -> tuple[BatchRun, ...]:
        return batch_runs(runner.record for runner in self.runners())

    def running(self) -> tuple[Reservation, ...]:
        return tuple(one.reservation for one in self._allocs.values() if not one.ended)

    async def find_unrecorded(self, driver: Driver) -> bool:
        """Look for the driver's runs that have no record. Return True if any are newly found."""
        known = set(self._allocs)  # one that is forgotten during the call is not unrecorded
        found = False
        with suppress(TaskError):
            for run in await driver.runs():
                alloc = run.key.alloc
                if alloc not in self._allocs and alloc not in known:
                    log.warning(
                        "found allocation %s (%s) with no record", alloc, run.reservation.name
                    )
                    reservation = run.reservation
                    # With no cluster ID it counts as an orphan, until the server assigns it.
                    if alloc in self._unreadable:
                        reservation = msgspec.structs.replace(reservation, cluster="")
                    self._add(UnrecordedAlloc(reservation, self._listener(alloc)))
                    found = True
                if isinstance(unrecorded := self._allocs.get(alloc), UnrecordedAlloc):
                    unrecorded.add(driver, run)
        return found

    # The link.

    def connected(self, cluster: str, send: Callable[[StatusReport], None]) -> None:
        self._cluster, self._send = cluster, send
        self.runtime.connected = True
        self._synced = False
        self._reported.clear()
        while self._disconnect_timers:
            self._disconnect_timers.pop().cancel()

    def disconnected(self, since_last_heard: int = 0) -> None:
        """Note that the link is down, and start the timers for `stop_on_client_after`.

        `since_last_heard` is the time since the last message from the server.
        """
        self._send, self._synced = None, False
        self.runtime.connected = False
        self._schedule()
        for runner in self.runners():
            if fallback := runner.restarts.schedule_fallback():
                self._disconnect_timers.append(fallback)
            policy = runner.spec.group.disconnect
            if policy and policy.stop_on_client_after and not runner.ended:
                delay = (policy.stop_on_client_after - since_last_heard) / SECOND
                reason = "Stopped by stop_on_client_after: the server was out of reach"
                self._disconnect_timers.append(
                    asyncio.get_running_loop().call_later(max(delay, 0), runner.stop, reason)
                )

    def assign(self, message: Assign) -> None:
        reopened = message.node and message.node.eligible and not self.node_state.eligible
        if message.complete or reopened:
            self._put_system_jobs_first()
        if message.node:
            self.node_state, self.runtime.meta = message.node, message.node.meta
        # Records hold the cluster ID from the `Welcome`, so the stamp must hold it too, even if the
        # server's ID has changed since.
        stamp = message.stamp and msgspec.structs.replace(message.stamp, cluster=self._cluster)
        for assignment in message.allocations:
            self._assign(assignment, message.jobs.get(assignment.job), stamp)
        removed = list(message.removed)
        if message.complete:
            self._synced = self._ever_synced = True
            listed = {assignment.id for assignment in message.allocations}
            removed += [
                id
                for id, one in self._allocs.items()
                if id not in listed and one.reservation.cluster == self._cluster
            ]
            self._dirty |= dict.fromkeys(self._allocs)
            for one in self._allocs.values():
                if isinstance(one, UnrecordedAlloc) and one.reservation.id not in listed:
                    one.mark_unassigned()
        for id in removed:
            self._remove(id)
        self._schedule()

    def _assign(self, assignment: Assignment, job: AssignedJob | None, stamp: Stamp | None) -> None:
        id, known = assignment.id, self._allocs.get(assignment.id)
        runner = self.runner(id)
        has_files = assignment.keep_disk or id in self._unreadable
        if known is None and assignment.ended and not has_files:
            return
        self._removed.discard(id)
        # `job` is an index into this message only, so a new value must not look like a change.
        assignment = msgspec.structs.replace(assignment, job=0)
        try:
            if job:
                spec = AllocSpec(self._cluster, assignment, job.version, bytes(job.spec))
            elif runner:
                old = runner.spec
                spec = AllocSpec(self._cluster, assignment, old.job_version, old.encoded_job)
            else:
                raise ValueError("it came without its job")
            if runner and {task.name for task in spec.group.tasks} != set(runner.tasks):
                raise ValueError("an update in place cannot change its tasks")
            if runner is None:
                lost = assignment.started or assignment.ended or id in self._unreadable
                runner = self._add_runner(AllocRecord(spec, history_lost=lost))
                self._unreadable.discard(id)
            runner.update(spec, stamp)
        except (ValueError, msgspec.DecodeError) as error:
            log.error("cannot follow the assignment of allocation %s: %s", id, error)
            if known is None:
                description = f"The agent cannot read the assignment: {error}"
                self._refused.append(AllocReport(id, "failed", description))
        if id in self._allocs and (assignment.ended or not assignment.run or self._shutting_down):
            self._allocs[id].stop()

    def _remove(self, id: str) -> None:
        if one := self._allocs.get(id):
            self._removed.add(id)
            self._dirty[id] = None
            one.stop()
        elif id in self._unreadable:
            self._delete(id)

    # Other orders.

    def stop_orphans(self) -> None:
        for id, one in self._allocs.items():
            if one.reservation.cluster == self._cluster:
                continue
            if isinstance(one, AllocRunner) and not one.spec.disk_is_kept:
                self._remove(id)
            else:
                one.stop()  # its disk may be the only copy of its data
        self._schedule()

    async def stop_all(self) -> None:
        self._shutting_down = True
        for one in self._allocs.values():
            one.stop()
        self._schedule()
        await self.changes.until(lambda: not self.running())

    def resume(self) -> None:
        """Let new allocations start again after `stop_all`, if the shutdown was called off."""
        self._shutting_down = False

    async def collect(self, runner: AllocRunner) -> None:
        """Delete the files of an allocation that has ended."""
        runner.context.update(collected=True)
        await self.runtime.workspace.delete(runner.spec.id)

    # The order in which allocations start and stop.

    def _add_runner(self, record: AllocRecord) -> AllocRunner:
        runner = AllocRunner(record, self.runtime, self._listener(record.spec.id))
        self._add(runner)
        return runner

    def _add(self, one: AllocRunner | UnrecordedAlloc) -> None:
        id = one.reservation.id
        if previous := self._running.get(id):
            previous.cancel()  # it was unrecorded; the new runner adopts its tasks
        self._allocs[id] = one
        self._running[id] = _spawn(one.run(), f"allocation {id}")

    def _listener(self, id: str) -> Callable[[], None]:
        def listener() -> None:
            self._dirty[id] = None
            self._awaiting_turn.add(id)
            self._schedule()

        return listener

    def _schedule(self) -> None:
        if not self._closed:
            loop = asyncio.get_running_loop()
            self._admitting = self._admitting or loop.call_soon(self._admit_and_stop)
            self._flushing = self._flushing or loop.call_later(BATCH_DELAY, self._flush)

    def _put_system_jobs_first(self) -> None:
        if self._system_first is None:
            timeout = self.runtime.settings.system_first_timeout / SECOND
            loop = asyncio.get_running_loop()
            self._system_first = loop.call_later(timeout, self._end_system_first)

    def _end_system_first(self) -> None:
        if self._system_first:
            self._system_first.cancel()
            self._system_first = None
            self._schedule()

    def _admit_and_stop(self) -> None:
        """Let each allocation that waits to start or to stop do so, if its turn has come."""
        self._admitting = None
        self.changes.notify()
        self._awaiting_turn = {
            id
            for id in self._awaiting_turn
            if (found := self.runner(id))
            and found.phase in (AllocPhase.WAITING, AllocPhase.STOP_REQUESTED)
        }
        if not self._awaiting_turn:
            return  # so that most changes cost the same however many allocations there are
        undecided = [
            runner
            for runner in self.runners()
            if (runner.phase is AllocPhase.STOP_REQUESTED or runner.awaits_admission)
            and not self._awaits_dependents(runner)
        ]
        if not undecided:
            return
        live = {id: one.for_admission() for id, one in self._allocs.items() if not one.ended}
        for runner in filter(self._awaits_dependents, self.runners()):
            # It still takes up its resources, but will not exit soon, so nothing waits for it.
            if one := live.get(runner.spec.id):
                live[runner.spec.id] = dataclasses.replace(one, stopping=False)
        for runner in sorted(undecided, key=_precedence):
            candidate = live.pop(runner.spec.id)
            others = list(live.values())
            if runner.phase is AllocPhase.STOP_REQUESTED:
                if admission.may_stop(candidate, others):
                    runner.allow_stop()
            elif reason := self._reason_to_wait(candidate, others):
                runner.keep_waiting(reason)
            else:
                runner.admit()
                if not candidate.system:
                    self._end_system_first()
            live[runner.spec.id] = runner.for_admission()

    def _awaits_dependents(self, runner: AllocRunner) -> bool:
        """Whether a moved allocation keeps running for the tasks that still use its address."""
        if not runner.spec.assignment.awaits_dependents:
            return False
        if all(task.dead or task.sidecar for task in runner.tasks.values()):
            return False  # it has exited meanwhile, and serves nobody
        policy = runner.spec.group.disconnect
        must_stop = self._send is None and policy is not None and policy.stop_on_client_after
        return not (must_stop or self._shutting_down or runner.spec.id in self._removed)

    def _reason_to_wait(
        self, candidate: admission.LiveAlloc, others: list[admission.LiveAlloc]
    ) -> str:
        if not candidate.system:
            if not self._ever_synced:  # after a reboot, it may have been replaced elsewhere
                return "Waiting to hear from the server"
            if self._system_first and admission.system_jobs_are_starting(others):
                return "Waiting for this node's system jobs to come up"
        return admission.reason_to_wait(candidate, others, self.runtime.node)

    # Saving and reporting.

    def _flush(self) -> None:
        self._flushing = None
        dirty, self._dirty = self._dirty, {}
        reports, self._refused = self._refused, []
        for id in dirty:
            if (one := self._allocs.get(id)) is None:
                continue
            if isinstance(one, AllocRunner):
                one.context.save()
            report = one.report() if self._synced else None
            if report and report != self._reported.get(id):
                self._reported[id] = report
                reports.append(report)
            if one.ended and not self._closed and self._can_forget(one):
                self._forget(id)
        if reports and self._send:
            self._send(StatusReport(tuple(reports)))

    def _can_forget(self, one: AllocRunner | UnrecordedAlloc) -> bool:
        """Whether the record may be deleted: the server can no longer ask to run it again."""
        if isinstance(one, UnrecordedAlloc) or one.spec.id in self._removed:
            return True
        if self._synced and one.spec.cluster != self._cluster:
            return one.record.collected
        return one.record.collected and (one.spec.assignment.ended or not one.spec.assignment.run)

    def _forget(self, id: str) -> None:
        # The files of an allocation with no record are left to garbage collection, which alone can
        # tell whether they are still needed.
        if self.runner(id) or (id in self._removed and id in self._unreadable):
            self._delete(id)
        del self._allocs[id], self._running[id]
        self._removed.discard(id)
        self._reported.pop(id, None)

    def _delete(self, id: str) -> None:
        self._unreadable.discard(id)
        self.runtime.store.delete(id)
        self._deleting[id] = _spawn(self.runtime.workspace.delete(id), f"deleting {id}")
        self._deleting[id].add_done_callback(lambda _: self._deleting.pop(id, None))


def _precedence(runner: AllocRunner) -> tuple[bool, int]:
    return runner.spec.job.type != "system", -runner.spec.job.priority


def _spawn(work: Coroutine[Any, Any, None], what: str) -> asyncio.Task[None]:
    """An exception in one allocation is logged, and does not affect the others."""

    def check(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("internal error in %s", what, exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(check)
    return task
