"""What is wrong with one allocation, read from its agent's last report."""

from collections.abc import Iterator
from itertools import chain
from textwrap import shorten

from msgspec.structs import replace

from trimtab_server.scheduler.placement.reschedule import needs_rescheduling, reschedule_time
from trimtab_server.scheduler.placement.storage import (
    claim_used_by,
    explain_claim,
    explain_interrupted_copy,
)
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import TaskEvent, TaskState, decode_tasks
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.health import Problem, ProblemKind
from trimtab_shared.model.task import Lifecycle

# After repeated failures, an allocation counts as failing until it has run for this long.
CRASH_LOOP_WINDOW = MINUTE
# Two failures within this time are repeated ones.
_REPEATED_WITHIN = 10 * MINUTE
# A start that shows no progress for this long is a problem, and its last event is the cause.
SLOW_START = MINUTE
_LONGEST_CAUSE = 600
# Events that follow a failure, or have nothing to do with one.
_AFTERMATH = ("Restarting", "Not Restarting", "Alloc Unhealthy", "Consul")
# Events about what a task needs before it starts. The agent keeps trying to get it.
_INPUT_EVENTS = ("Template", "Vault", "Secret", "Identity")
_WAITS = "has yet to start"


def is_healthy(state: State, alloc: Allocation) -> bool:
    """Whether, by its agent's last report, the allocation's tasks run and its checks pass."""
    return (
        alloc.ready
        and alloc.status == "running"
        and alloc.desired == "run"
        and alloc.node not in state.down
    )


def may_be_crash_looping(alloc: Allocation, now: int) -> bool:
    """A cheap test that rules out most healthy allocations without decoding their tasks."""
    return now - alloc.modify_time < CRASH_LOOP_WINDOW and (
        len(alloc.failures) > 1 or b"Terminated" in alloc.tasks
    )


def diagnose(state: State, alloc: Allocation, now: int) -> Problem | None:
    """Returns None for an allocation that is well, or is starting with no sign of trouble."""
    if alloc.unreachable or (alloc.node in state.down and not alloc.ended):
        return _located(state, alloc, _unreachable(state, alloc))
    healthy = is_healthy(state, alloc)
    if problem := _crash_loop(alloc, now) if healthy else own_problem(state, alloc):
        if needs_rescheduling(state, alloc):
            again = reschedule_time(state, alloc) is not None
            fate = "it will be rescheduled" if again else "it has no reschedule attempt left"
            problem = replace(problem, cause=f"{problem.cause}; {fate}")
        return _located(state, alloc, problem)
    if not healthy and (problem := _slow_start(state, alloc, now)):
        return _located(state, alloc, problem)
    # A replacement that has yet to prove itself is explained by the failure that it follows.
    failures = alloc.failures
    if not failures or failures[-1].alloc_id != alloc.previous:
        return None
    if healthy and (len(failures) < 2 or now - failures[-2].time > _REPEATED_WITHIN):
        return None
    previous = state.allocs.find(alloc.previous)
    if previous is None or now - failures[-1].time > CRASH_LOOP_WINDOW:
        return None
    problem = own_problem(state, previous)
    return problem and _located(state, previous, problem)


def own_problem(state: State, alloc: Allocation) -> Problem | None:
    """The cause that the allocation's own report gives for its not being healthy."""
    tasks = decode_tasks(alloc.tasks)
    # A task that failed comes first, since the others may only have been stopped with it.
    in_order = sorted(tasks.items(), key=lambda item: not item[1].failed)
    found = chain(
        (_task_problem(name, task) for name, task in in_order),
        (_failing_check(name, task) for name, task in in_order),
    )
    if problem := next(filter(None, found), None):
        return problem
    if alloc.healthy is False or alloc.restart_state == "failed":
        for name, task in tasks.items():
            for event in reversed(task.events):
                if event.type == "Alloc Unhealthy":
                    kind: ProblemKind = "check" if "check" in event.message else "crash"
                    return Problem(kind=kind, cause=event.message, task=name, since=event.time)
    if alloc.status == "failed" or needs_rescheduling(state, alloc):
        cause = alloc.description or "its tasks have ended"
        return Problem(kind="interrupted" if alloc.interrupted else "crash", cause=cause)
    if alloc.healthy_at and tasks and all(_runs_since(alloc.healthy_at, t) for t in tasks.values()):
        # An agent of an earlier release does not say which check it is.
        return Problem(kind="check", cause="a check does not pass", since=alloc.modify_time)
    return None


def consul_problem(state: State, alloc: Allocation) -> Problem | None:
    """Why Consul lacks a service of the allocation. It runs, but holds up its deployment."""
    if b"Consul" not in alloc.tasks:
        return None
    for name, task in decode_tasks(alloc.tasks).items():
        # An event begins `Cannot register the service "NAME":` or `Registered the service "NAME"`.
        events = (event for event in task.events if event.type == "Consul")
        latest = {e.message.partition('"')[2].partition('"')[0]: e for e in events}
        for event in latest.values():
            if event.message.startswith("Cannot"):
                found = Problem(kind="deployment", cause=event.message, task=name, since=event.time)
                return _located(state, alloc, found)
    return None


def is_waiting(problem: Problem) -> bool:
    """Whether the problem is a wait for something that may yet come, and not a failure."""
    return problem.kind == "start" and problem.cause.startswith(f'task "{problem.task}" {_WAITS}')


def may_be_starting(state: State, alloc: Allocation) -> bool:
    """An allocation is running once one task is, so the others may still be held up."""
    if alloc.status == "running":
        return len(state.profile(alloc).group.tasks) > 1
    return alloc.status == "pending"


def _slow_start(state: State, alloc: Allocation, now: int) -> Problem | None:
    if not may_be_starting(state, alloc) or now - alloc.modify_time < SLOW_START:
        return None
    specs, tasks = state.profile(alloc).group.tasks, decode_tasks(alloc.tasks)
    if alloc.status == "running":
        running = {name: task for name, task in tasks.items() if task.state == "running"}
        pending = {name: task for name, task in tasks.items() if task.state == "pending"}
        tasks = {s.name: pending[s.name] for s in specs if s.name in pending and not s.lifecycle}
        for spec in specs:
            if tasks and spec.name in running and spec.lifecycle == Lifecycle(hook="prestart"):
                name, since = next(iter(tasks)), running[spec.name].started_at
                cause = f'task "{name}" {_WAITS}: the prestart task "{spec.name}" has not ended'
                return Problem(kind="start", cause=cause, task=name, since=since)
    last = [(task.events[-1], name) for name, task in tasks.items() if task.events]
    return _wait(*max(last, key=lambda each: each[0].time)) if last else None


def _wait(event: TaskEvent, name: str) -> Problem:
    cause = f'task "{name}" {_WAITS}: {event.type}: {event.message}'
    return Problem(kind="start", cause=cause, task=name, since=event.time)


def _runs_since(time: int, task: TaskState) -> bool:
    """Whether the task has run undisturbed since `time`, or had finished by then."""
    return task.state != "pending" and all(event.time < time for event in task.events)


def _located(state: State, alloc: Allocation, problem: Problem) -> Problem:
    node = state.nodes[alloc.node]
    return replace(
        problem,
        cause=shorten(problem.cause, _LONGEST_CAUSE, placeholder=" ..."),
        alloc_id=alloc.id,
        node_id=node.id,
        node_name=node.name,
        since=problem.since or alloc.ended_at,
    )


def _unreachable(state: State, alloc: Allocation) -> Problem:
    node, claim = state.nodes[alloc.node], claim_used_by(state, alloc)
    if claim and claim.node in state.down and not state.profile(alloc).replaces_disconnected:
        return Problem(kind="claim", cause=explain_claim(state, claim), since=node.status_since)
    if cause := explain_interrupted_copy(state, alloc):
        return Problem(kind="claim", cause=cause, since=node.status_since)
    what = "is down" if node.status == "down" else "was down, and has yet to report"
    return Problem(kind="node", cause=f"its node {node.name} {what}", since=node.status_since)


def _failing_check(name: str, task: TaskState) -> Problem | None:
    if not task.failing_checks:
        return None
    check = task.failing_checks[0]
    return Problem(
        kind="check", cause=check.describe(), task=name, output=check.output, since=check.since
    )


def _task_problem(name: str, task: TaskState) -> Problem | None:
    """Why a task is not running, unless it has finished, was asked to stop or is still starting."""
    if task.state == "running" or (task.state == "dead" and not task.failed):
        return None
    events = [event for event in task.events if event.type not in _AFTERMATH]
    if events and events[-1].type in _INPUT_EVENTS and task.state == "pending":
        is_wait = events[-1].message.startswith("Waiting for")
        return _wait(events[-1], name) if is_wait else _cannot_start(name, events[-1])
    for position in reversed(range(len(events))):
        event = events[position]
        if event.fails_task or "driver_error" in event.details or event.type == "Driver Failure":
            return _cannot_start(name, event)
        if event.type == "Terminated":
            return _exit(name, task, events[:position], event)
        if event.type == "Started":
            break
    return None


def _cannot_start(name: str, event: TaskEvent) -> Problem:
    if event.type == "Template":
        cause = f'task "{name}" is held up by a template: {event.message}'
    elif event.fails_task:
        cause = f'task "{name}" has failed: {event.message}'
    else:
        cause = f'task "{name}" cannot start: {event.message}'
    return Problem(kind="start", cause=cause, task=name, since=event.time)


def _exit(name: str, task: TaskState, before: list[TaskEvent], end: TaskEvent) -> Problem | None:
    """What ended a run of the task. None if it was restarted on purpose."""
    for event in reversed(before):
        if event.type == "Started":
            break
        if event.type == "Restart Signaled":
            if not event.message.startswith("Check "):
                return None
            cause = f'task "{name}" was restarted: {event.message}'
            return Problem(kind="check", cause=cause, task=name, since=end.time)
        if event.fails_task:
            return _cannot_start(name, event)
    times = f" ({task.restarts} restart{'s' * (task.restarts > 1)})" if task.restarts else ""
    if end.details.get("oom_killed") == "true":
        cause = f'task "{name}" ran out of memory, and was killed{times}'
        return Problem(kind="oom", cause=cause, task=name, since=end.time)
    cause = f'task "{name}" exited with code {end.details.get("exit_code", "unknown")}'
    if (signal := end.details.get("signal", "0")) != "0":
        cause += f" on signal {signal}"
    return Problem(kind="crash", cause=cause + times, task=name, since=end.time)


def _crash_loop(alloc: Allocation, now: int) -> Problem | None:
    """The last failure of a task that runs now, if it is recent and not the only one."""
    for name, task in decode_tasks(alloc.tasks).items():
        failures = list(_failed_runs(name, task))
        if (
            len(failures) > 1
            and now - failures[-1].since < CRASH_LOOP_WINDOW
            and now - failures[-2].since < _REPEATED_WITHIN
        ):
            return failures[-1]
    return None


def _failed_runs(name: str, task: TaskState) -> Iterator[Problem]:
    events = list(task.events)
    for position, event in enumerate(events[:-1]):
        if event.type == "Terminated" and events[position + 1].type == "Restarting":
            was_asked_for = events[position + 1].details.get("start_delay") == "0"
            if not was_asked_for and (problem := _exit(name, task, events[:position], event)):
                yield problem
