"""Rule 4 for restarts and dependents, from what processes were started with and when they stop."""

from tests.simulation import waiting
from tests.simulation.clock import now
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.base import HOUR

# After this many seconds of answering, a process's agent has seen its check pass.
NOTICED = 8


class DependentRules:
    def __init__(self, sim, rules):
        self._sim = sim
        self._rules = rules
        self._restarted = {}  # by allocation, its latest process that a restart took out of service
        self._forced = set()  # allocations whose handover a deadline or a fault has cut short

    def committed(self, plan):
        state = self._sim.state
        for old, new in plan.changes:
            if not isinstance(new, Allocation) or old is None:
                continue
            if new.restart and new.restart.grant != (old.restart.grant if old.restart else 0):
                self._check_grant(new)
            if old.reserves_resources and not new.reserves_resources and new.next:
                drain, replacement = state.nodes[new.node].drain, state.allocs.find(new.next)
                overdue = drain and 0 < drain.force_at <= self._sim.server.clock()
                if overdue or not replacement or not replacement.wanted or replacement.unreachable:
                    self._forced.add(new.id)
            if old.awaits_dependents and not new.awaits_dependents and self._is_cut_short(new):
                self._forced.add(new.id)

    def _is_cut_short(self, source):
        """By a deadline, by the end of its group, or for its successor or more important work."""
        state, clock = self._sim.state, self._sim.server.clock()
        job, drain = state.jobs[source.job], state.nodes[source.node].drain
        group = state.current(job).spec.group(source.group)
        return (
            (drain and 0 < drain.force_at <= clock)
            or clock >= source.handover.since + HOUR
            or state.current(job).stopped
            or not (group and group.count)
            or source.group in job.unplaced
            or any(self._could_evict(other, job) for other in state.jobs.values())
            or any(a.held and a.index == source.index for a in state.allocs_of_job(job.key))
        )

    def _could_evict(self, other, job):
        state = self._sim.state
        is_new_here = any(a.status == "pending" for a in state.allocs_of_job(other.key))
        outranks = waiting.outranks(state.current(other).spec, state.current(job).spec)
        return outranks and bool(other.unplaced or is_new_here)

    def _check_grant(self, granted):
        """With the records as the commit left them, enough of the group must still be ready."""
        state = self._sim.state
        profile = state.current(state.jobs[granted.job]).profiles[granted.group]
        allocs = [
            alloc
            for alloc in state.allocs_of_group(granted.job, granted.group).values()
            if alloc.wanted and not (alloc.unreachable or alloc.canary)
            if alloc.index < profile.group.count
        ]
        serving = {a.index for a in allocs if a.ready and a.restart_state != "restarting"}
        out = {alloc.index for alloc in allocs} - serving
        within = len(out) <= _limit(profile.group) or not (granted.ready and granted.healthy)
        name = state.name_of(granted)
        self._rules.require(4, within or granted.canary, f"{name} may restart while {out} are out")

    def task_is_restarted(self, host, process):
        self._rules.reached.add("a planned restart")
        if not self._is_established(host, process):
            return
        if not host.agent.supervisor.runtime.connected:  # no budget holds without the server
            self._restarted.pop(process.spec.id, None)
            return
        up = {p.spec.id for _, p in self._sim.processes(process.spec.job.id) if p.answers}
        # One that a host has lost since its restart is not out of service by trimtab's doing.
        up |= {p.spec.id for _, p in self._rules.starts if p.exit and p.exit.code == 137}
        down = [
            other.name
            for id, other in self._restarted.items()
            if other.spec.job.id == process.spec.job.id and id not in up and self._is_counted(id)
        ]
        self._restarted[process.spec.id] = process
        within = len(down) < _limit(process.spec.group) or process.spec.assignment.canary
        self._rules.require(4, within, f"{process.name} restarts while {down} do")

    def task_starts(self, process):
        """A process that follows a crash is not trimtab's doing."""
        earlier = self._restarted.get(process.spec.id)
        if earlier and process.launch.number > earlier.launch.number + 1:
            del self._restarted[process.spec.id]

    def task_is_stopped(self, host, process):
        """One that is moved start-first, or hands over, stops when no dependent has its address."""
        alloc = self._sim.state.allocs.find(process.spec.id)
        if not alloc or alloc.id in self._forced or alloc.id in self._rules.stopped_by_operator:
            return
        if not (alloc.reason.startswith("moved to") or alloc.handover):
            return
        start_first = self._sim.state.profile(alloc).mobility == "start_first"
        if not start_first or alloc.id in self._rules.given_up or not self._is_quiet(host, process):
            return
        users = [
            other.name
            for place, other in self._sim.processes()
            if alloc.id in other.launch.env.get(f"USES_{process.spec.job.id}", "")
            and (self._is_established(place, other) or self._is_leaving(process, other))
            and self._is_quiet(place, other)
        ]
        self._rules.require(4, not users, f"{process.name} is stopped while {users} use it")

    def at_rest(self):
        """Each task has what its templates read, unless its group has an unhealthy allocation."""
        sim = self._sim
        for host, process in sim.processes():
            names = [template.data for template in process.spec.group.tasks[0].templates]
            if names and host.reachable and self._is_counted(process.spec.id):
                current = sim.inputs.read(names)[0].items() <= process.launch.env.items()
                allocs = sim.allocs(process.spec.job.id)
                halted = any(a.desired == "run" and not (a.ready or a.unreachable) for a in allocs)
                self._rules.require(8, current or halted, f"{process.name} is never restarted")

    def _is_counted(self, id):
        alloc = self._sim.state.allocs.find(id)
        return bool(alloc and alloc.wanted and not alloc.canary) and id not in self._rules.given_up

    def _is_established(self, host, process):
        long_enough = now() > process.since + process.seconds("START") + NOTICED
        if not (process.answers and long_enough and self._is_counted(process.spec.id)):
            return False
        return self._sim.state.allocs.find(process.spec.id).ready

    def _is_leaving(self, used, process):
        """Another job's allocation that has been told to stop, but still serves."""
        long_enough = now() > process.since + NOTICED
        known = process.spec.id not in self._rules.given_up
        mutual = process.spec.id in used.launch.env.get(f"USES_{process.spec.job.id}", "")
        same_job = process.spec.job.id == used.spec.job.id
        return process.answers and long_enough and known and not (mutual or same_job)

    def _is_quiet(self, host, process):
        """Nothing has kept the host's reports from the server since the process started."""
        disturbed = max(host.disturbed, self._sim.server.disturbed)
        return host.reachable and not host.lag and disturbed < process.since


def _limit(group):
    return group.update.max_parallel if group.update and group.update.max_parallel else 1
