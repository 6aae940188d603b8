"""Nodes, jobs, allocations and moves in the short forms that the web page draws."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping

from msgspec.structs import replace

from trimtab_server.api.views.allocation import alloc_stub
from trimtab_server.api.views.base import Json
from trimtab_server.scheduler.health.diagnosis import diagnose, is_healthy, is_waiting
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.model.allocation import decode_tasks
from trimtab_shared.model.health import JobHealth, Problem
from trimtab_shared.model.job import Job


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


def job_line(state: State, job: JobRecord, health: JobHealth) -> Json:
    """Returns what the map of nodes needs of a job. There may be 10,000 in a reply."""
    tallies = [allocs.tally for allocs in state.groups(job.key).values()]
    return {
        "Key": job.key,
        "Parent": job.parent,
        "ID": job.id,
        "Namespace": job.namespace,
        "Health": health.status,
        "Healthy": health.healthy,
        "Wanted": health.wanted - health.complete,
        "Starting": sum(tally["pending"] for tally in tallies),
        "Unplaced": sum(failure.count for failure in job.unplaced.values()),
    }


def job_row(state: State, job: JobRecord, health: JobHealth) -> Json:
    version = state.current(job)
    return {
        "ID": job.id,
        "Namespace": job.namespace,
        "Kind": job_kind(version.spec),
        "Priority": version.spec.priority,
        "Version": version.number,
        "SubmitTime": version.submit_time,
        "Health": replace(health, groups=(), problems=()),
    }


def job_kind(spec: Job) -> str:
    if not spec.is_parent:
        return spec.type
    return "parameterized" if spec.parameterized and not spec.dispatched else "periodic"


def alloc_row(state: State, alloc: Allocation, now: int) -> Json:
    """Returns an allocation's list item, with its health, its size and its part in a move."""
    problem = diagnose(state, alloc, now) if alloc.desired == "run" and not alloc.next else None
    size = state.profile(alloc).size.on_node(state.nodes[alloc.node].info.core_mhz)
    moves = state.moves.of(alloc.job).values()
    phases = {m.source: "leaving" for m in moves} | {m.replacement: "arriving" for m in moves}
    return alloc_stub(state, alloc) | {
        "Health": _alloc_health(state, alloc, problem),
        "Cause": problem.cause if problem else "",
        "Ready": is_healthy(state, alloc),  # also between two crashes
        "Phase": phases.get(alloc.key, ""),
        "CPU": size.cpu,
        "MemoryMB": size.memory,
    }


def _alloc_health(state: State, alloc: Allocation, problem: Problem | None) -> str:
    if alloc.status not in ("pending", "running"):
        return alloc.status
    if alloc.desired != "run":
        return "stopping"
    if problem:
        return "waiting" if is_waiting(problem) else "failing"
    return "healthy" if is_healthy(state, alloc) else "starting"


def move_line(state: State, move: Move) -> Json:
    source, replacement = state.allocs[move.source], state.allocs[move.replacement]
    return {
        "ReplacementID": replacement.id,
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
