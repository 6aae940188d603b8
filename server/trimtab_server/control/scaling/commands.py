"""The autoscaler's commands."""

from trimtab_server.control import jobs
from trimtab_server.scheduler.scaling.decide import ProposedCount
from trimtab_server.state.errors import Refused
from trimtab_server.state.history import record_decision
from trimtab_server.state.transaction import Transaction


def apply_decision(
    txn: Transaction, key: int, version: int, group: str, decision: ProposedCount
) -> None:
    """Sets the count, unless the job has changed since `version`. Raises Refused."""
    job = txn.state.jobs.get(key)
    if job is None or job.version != version or not txn.settings.autoscaler.enabled:
        return
    counts = {each.name: each.count for each in txn.state.current(job).spec.groups}
    previous, count, reason = counts[group], min(decision.count, jobs.MAX_COUNT), decision.reason
    most = txn.settings.job_max_count
    if most and count > previous and count > (allowed := most - sum(counts.values()) + previous):
        count, reason = allowed, f"{reason}; server.job_max_count is {most}"
        if count <= previous:
            raise Refused(f"the job has reached server.job_max_count, {most}")
    jobs.scale(txn, job.namespace, job.id, group, count, message=reason)
    record_decision(txn, "scale", f'group "{group}" from {previous} to {count}: {reason}', job=key)


def record_error(txn: Transaction, key: int, group: str, message: str) -> None:
    """Adds a scaling event, unless the latest one says the same."""
    job = txn.state.jobs.get(key)
    if job is None or job.purged or txn.state.current(job).spec.group(group) is None:
        return
    if [event.message for event in job.scaling_events.get(group, ())[:1]] != [message]:
        jobs.scale(txn, job.namespace, job.id, group, None, message=message, error=True)
        record_decision(txn, "scale", f'group "{group}": {message}', job=key)
