"""Nodes, jobs and moves in the short forms that the web page draws."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping

from trimtab_server.api.views.base import Json
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.model.allocation import decode_tasks


def node_bar(state: State, node: Node, jobs: Container[int], phases: Mapping[int, str]) -> Json:
    """Returns a node's load as the page draws it.

    Each entry of `Shares` stands for alike allocations: [job's key, phase, count, MHz each, MB
    each].
    """
    shares: Counter[tuple[int, str, int, int]] = Counter()
    for alloc in state.allocs.of(node.key).values():
        if alloc.reserves_resources and alloc.job in jobs:
            size = state.profile(alloc).size.on_node(node.info.core_mhz)
            shares[alloc.job, phases.get(alloc.key, alloc.status), size.cpu, size.memory] += 1
    used_cpu, cpu, used_memory, memory = state.fleet.resources.load(state.fleet.rows[node.key])
    return {
        "ID": node.id,
        "Name": node.name,
        "Datacenter": node.info.datacenter,
        "Class": node.info.node_class,
        "State": _node_state(node),
        "CPU": (used_cpu, cpu),
        "Memory": (used_memory, memory),
        "Shares": [(job, phase, n, *size) for (job, phase, *size), n in sorted(shares.items())],
    }


def job_line(state: State, job: JobRecord) -> Json:
    version = state.current(job)
    tallies = [allocs.tally for allocs in state.groups(job.key).values()]
    deployment = state.deployments.latest(job.key)
    return {
        "Key": job.key,
        "Parent": job.parent,
        "ID": job.id,
        "Namespace": job.namespace,
        "Type": version.spec.type,
        "Priority": version.spec.priority,
        "Version": version.number,
        "SubmitTime": version.submit_time,
        "Status": "stopped" if version.stopped else job.status,
        "Deploying": deployment is not None and deployment.active,
        "Running": sum(tally["running"] for tally in tallies),
        "Starting": sum(tally["pending"] for tally in tallies),
        "Unplaced": sum(failure.count for failure in job.unplaced.values()),
        "Trouble": "; ".join(
            [*(s.summary for s in job.unplaced.values()), *job.drain_blockers.values()]
        ),
    }


def move_line(state: State, move: Move) -> Json:
    source, replacement = state.allocs[move.source], state.allocs[move.replacement]
    return {
        "SourceID": source.id,
        "CopyID": replacement.id,
        "Job": move.job,
        "Name": state.name_of(source),
        "Source": state.nodes[source.node].name,
        "Destination": state.nodes[replacement.node].name,
        "Reason": move.reason,
        "Detail": move.detail,
    }


def task_events(state: State, alloc: Allocation) -> Iterator[Json]:
    for name, task in decode_tasks(alloc.tasks).items():
        for event in task.events:
            yield {
                "Time": event.time,
                "Allocation": state.name_of(alloc),
                "Task": name,
                "Type": event.type,
                "Message": event.message,
                "Failed": event.fails_task,
            }


def _node_state(node: Node) -> str:
    if node.status == "down":
        return "down"
    return "draining" if node.drain else "ready" if node.eligible else "ineligible"
