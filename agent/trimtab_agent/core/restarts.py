"""The `restart` block: whether a task that has ended runs again, and when."""

from typing import NamedTuple

from trimtab_agent.core.records import RestartCount
from trimtab_shared.model.job import Job
from trimtab_shared.model.policy import RestartPolicy
from trimtab_shared.model.task import Task

# Allocations that fail together should not all restart in the same instant.
MAX_JITTER = 0.25


class Decision(NamedTuple):
    counted: RestartCount
    delay: int | None  # None: the task has failed, and is not restarted
    reason: str


def restarts_after_success(job: Job, task: Task) -> bool:
    """Whether even a successful exit calls for a restart."""
    return task.lifecycle.sidecar if task.lifecycle else not job.runs_to_completion


def decide(policy: RestartPolicy, counted: RestartCount, now: int, chance: float) -> Decision:
    """Count a restart against `policy`, and decide whether and when the task restarts.

    `chance` is a random number from 0 to 1, which sets the jitter of the delay.
    """
    if not counted.since <= now <= counted.since + policy.interval:
        counted = RestartCount(since=now)
    counted = RestartCount(counted.since, counted.count + 1)
    if counted.count <= policy.attempts:
        delay = int(policy.delay * (1 + MAX_JITTER * chance))
        return Decision(counted, delay, f"Attempt {counted.count} of {policy.attempts}")
    spent = f"All {policy.attempts} restart attempts are used up"
    if policy.mode == "delay":
        remaining = counted.since + policy.interval - now
        return Decision(counted, remaining, f"{spent}: waiting for the interval to end")
    return Decision(counted, None, spent if policy.attempts else "The policy allows no restart")
