"""The nine rules, checked at every commit and whenever a task starts or is stopped.

Nothing here asks the scheduler: each check counts for itself, from records or from processes.
"""

import traceback
from collections import Counter

from tests.simulation import disruptions, waiting
from tests.simulation.clock import now
from tests.simulation.cost import cost_of
from tests.simulation.dependents import DependentRules
from tests.simulation.recount import wrong_indexes, wrong_tables
from tests.simulation.starts import StartCounter
from trimtab_server.state.records.allocation import Allocation, CapacityHold, Move
from trimtab_server.state.records.cluster import Header
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.records.use import UseSummary
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.size import MEMORY

# In units of effort. The limit is looked at between pieces of work, so the last one runs over it.
MOST_EFFORT_OF_COMMANDS = 7_000
MOST_EFFORT_OVER_SLICE = 5_500  # a search for room that runs to its limit, and then an eviction


class RuleBroken(AssertionError):
    def __init__(self, rule, message):
        super().__init__(f"rule {rule}: {message}" if rule else message)
        self.rule = rule


class Rules:
    def __init__(self, sim):
        self._sim = sim
        self._broken = []
        self._dependents = DependentRules(sim, self)
        self.given_up = set()  # allocations whose node went down, or whose server was replaced
        self._dismissed = set()  # allocations that a commit has stopped or deleted
        self._placed = set()
        self._placed_jobs = set()  # the IDs of the jobs that have had an allocation
        self.waived = set()  # those that an operator has said not to wait for
        self.stopped_by_operator = set()
        self.last_change = 0.0
        self.moves = []  # every one that has ended, with its outcome
        self.evicted = []
        self.starts = []  # (host, process)
        self.stops = []
        self._start_counter = StartCounter(self)
        self.fewest_answering = {}  # by job
        self.efforts = []  # of each commit
        self.reached = set()  # the names of rare states
        self._unchecked_jobs = set()  # jobs that have changed since the scheduler last caught up

    def raise_first(self):
        __tracebackhide__ = True
        if self._broken:
            raise self._broken[0]

    def require(self, rule, holds, message):
        if not holds:
            self._broken.append(RuleBroken(rule, f"{message}\n{self._sim.describe()}"))

    def fault(self, context):
        trace = traceback.format_exception(context["exception"]) if "exception" in context else ()
        self.require(0, False, f"{context['message']}\n{''.join(trace)}")

    def logged(self, record):
        if "the disk is full" not in record.getMessage():
            cause = {"exception": record.exc_info[1]} if record.exc_info else {}
            self.fault({"message": record.getMessage(), **cause})

    def server_started(self):
        """The last commit may have reached the disk without being published, so read the state."""
        self._sim.inputs.notify()
        stored = self._sim.state.allocs
        self._dismissed |= {id for id in self._placed if stored.find(id) is None}
        for alloc in stored.values():
            self._note(alloc)
        self._unchecked_jobs = set(self._sim.state.jobs)
        if waiting.is_part_way(self._sim.state):
            self.reached.add("a restart part of the way through a job")

    def server_was_replaced(self):
        """The rules no longer cover earlier allocations, except that none of their tasks stops."""
        hosts = self._sim.hosts
        earlier = self._placed | {id for host in hosts for id in host.disk}
        self.given_up |= earlier
        self._placed.clear()
        self._sim.data.server_was_replaced(earlier)

    # The server's decisions.

    def committed(self, plan):
        state = self._sim.state
        if not all(isinstance(new, UseSummary | Header) for _, new in plan.changes):
            self.last_change = now()
        self.moves += plan.ended_moves
        self._dependents.committed(plan)
        self._sim.inputs.notify()
        self._start_counter.committed(plan)
        created, jobs = [], set()
        for old, new in plan.changes:
            if isinstance(new, Allocation):
                jobs.add(new.job)
                if old is None and new.reserves_resources:
                    created.append(new)
                self._allocation_changed(old, new)
            elif isinstance(old, Allocation):
                self._dismissed.add(old.id)
            elif isinstance(new, JobRecord | Evaluation):
                jobs.add(new.job if isinstance(new, Evaluation) else new.key)
            elif isinstance(new, Move) and old is None:
                self._move_started(new)
            elif isinstance(new, Node) and new.status == "down" and old.status == "ready":
                self._node_went_down(new)
        for fault in disruptions.faults(state, plan.steps, self.given_up):
            self.require(4, False, fault)
        for node in {alloc.node for alloc in created}:
            self._check_capacity(state.nodes[node], created)
        self._unchecked_jobs |= jobs
        if not self._sim.server.plane.writer.is_behind:
            self._check_changed_jobs()
        else:
            for job in jobs & state.jobs.keys():
                self._check_slots(state.jobs[job], created)
        if created and not any(_frees_or_withdraws(*change) for change in plan.steps):
            self._check_order(created)

    def worked(self, of_commands, of_slice):
        """Called for every turn of the writer, even one that stores nothing."""
        self.efforts.append(of_commands + of_slice)
        most = self._sim.server.limits_in_force.slice_effort + MOST_EFFORT_OVER_SLICE
        self.require(9, of_slice <= most, f"a slice takes an effort of {of_slice}")
        brief = of_commands <= MOST_EFFORT_OF_COMMANDS
        self.require(9, brief, f"one commit's commands take an effort of {of_commands}")

    def planned(self, plan_moves, layout, *args):
        before, moves = cost_of(layout), plan_moves(layout, *args)
        after = cost_of(layout)
        self.require(6, not moves or after < before, f"a plan takes {before} to {after}")
        return moves

    def _note(self, alloc):
        state = self._sim.state
        self._placed.add(alloc.id)
        self._placed_jobs.add(state.profile(alloc).spec.id)
        self._start_counter.note(alloc)
        if alloc.unreachable:
            self.given_up.add(alloc.id)
        if alloc.desired != "run":
            self._dismissed.add(alloc.id)
        if alloc.status == "lost" and state.current(state.jobs[alloc.job]).stopped:
            self.waived.add(alloc.id)

    def _allocation_changed(self, old, new):
        state = self._sim.state
        name, profile = state.name_of(new), state.profile(new)
        self._note(new)
        if old is None or old.desired != "run" or new.desired == "run":
            return
        if new.desired == "evict":
            self.evicted.append(name)
            self.require(5, not profile.stateful, f"stateful {name} was evicted")
            if by := state.allocs.find(new.evicted_by):
                mine, theirs = (state.current(state.jobs[a.job]).spec for a in (new, by))
                self.require(2, waiting.outranks(theirs, mine), f"{theirs.id} may not evict {name}")
        elif new.reason.startswith("moved to") and not new.keeps_reservation and new.ready:
            replacement = state.allocs.find(new.next)
            served = profile.mobility != "start_first" or (
                replacement.ready and replacement.healthy
            )
            self.require(4, served, f"{name} was stopped before its replacement was healthy")

    def _move_started(self, move):
        state = self._sim.state
        source, replacement = state.allocs[move.source], state.allocs[move.replacement]
        name, profile = state.name_of(source), state.profile(source)
        same = (source.index, source.version) == (replacement.index, replacement.version)
        self.require(4, same, f"the replacement of {name} differs from it")
        current = state.current(state.jobs[move.job]).profiles[move.group]
        most = max(profile.migrate.max_parallel, current.migrate.max_parallel)
        own = sum(other.group == move.group for other in state.moves.of(move.job).values())
        self.require(4, own <= most, f"{own} moves of {name}'s group are in flight")
        if move.reason != "drain":
            capped = sum(other.reason != "drain" for other in state.moves.values())
            most = self._sim.server.settings.rebalance.max_parallel
            self.require(4, capped <= most, f"{capped} moves are in flight")
            ends = [state.nodes[alloc.node].info for alloc in (source, replacement)]
            volumes = [n.host_volumes[v.source] for n in ends for v in profile.written_volumes]
            shared = volumes and move.stop_first and all(volume.shared for volume in volumes)
            self.require(5, profile.mobility != "never" or shared, f"{name} may not move")
            self.require(4, move.source_was_ready, f"{name} moves while it is unhealthy")

    def _node_went_down(self, node):
        settings = self._sim.server.settings
        host = next(host for host in self._sim.hosts if host.info.id == node.id)
        timeout = (settings.heartbeat_interval + settings.heartbeat_grace) / SECOND
        troubled = not host.reachable or host.lag or now() - host.disturbed < timeout
        self.require(
            7, troubled, f"{node.name} is marked down, though nothing blocked its heartbeats"
        )
        self._check_not_overdue(host)

    def _check_not_overdue(self, host):
        """Check that a ready node was not due to be down. Allows for one tick and some commits."""
        server = self._sim.server
        timeout = (server.settings.heartbeat_interval + server.settings.heartbeat_grace) / SECOND
        commit = server.slowest_commit + max(self.efforts) * server.seconds_per_effort
        elapsed = now() - max(host.last_heard, server.disturbed)
        # A commit that moves a drain's deadline after a clock step leaves its node for a tick.
        ticks = 2 if host.node and host.node.drain else 1
        on_time = elapsed <= timeout + ticks + 0.5 + 6 * commit
        self.require(9, on_time, f"{host} is still ready {elapsed:.1f} s after its last message")

    def _check_capacity(self, node, created):
        state = self._sim.state
        allocs = [a for a in state.allocs.of(node.key).values() if a.wanted or a.keeps_reservation]
        tasks = [task for alloc in allocs for task in state.profile(alloc).group.tasks]
        reservations = [*(task.resources for task in tasks), *node.orphans]
        self._check_fit(node.info, reservations, allocs, "is given")
        # An orphan may have the port of an allocation that was placed before the node reported it.
        new = [alloc for alloc in created if alloc.node == node.key]
        self._check_fit(node.info, (), [*new, *node.orphans], "is given")

    def _check_fit(self, info, reservations, port_users, verb):
        cpu, memory = sum(r.cpu for r in reservations), sum(r.memory_mb for r in reservations)
        fits = cpu <= info.cpu and memory <= info.memory_mb
        self.require(1, fits, f"{info.name} {verb} {cpu} MHz and {memory} MB")
        ports = [(port.number, port.address) for user in port_users for port in user.ports]
        self.require(1, len(ports) == len(set(ports)), f"{info.name} {verb} a port twice")

    def _check_changed_jobs(self):
        jobs = self._sim.state.jobs
        for key in self._unchecked_jobs & jobs.keys():
            self._check_slots(jobs[key])
        self._unchecked_jobs.clear()

    def _check_slots(self, job, created=None):
        """With `created`, the job may still await its turn, and then two things are allowed.

        An older allocation may be past a lowered count while an evaluation is pending, or while it
        serves: the report that makes it surplus creates no evaluation. Two older ones may share a
        slot, after a promotion or a node's return. A new one never does either.
        """
        state = self._sim.state
        spec = state.current(job).spec
        arriving = {m.replacement for m in state.moves.of(job.key).values() if not m.stop_first}
        pending = any(each.status == "pending" for each in state.evals.of(job.key).values())
        owners, strict = Counter(), set()
        for alloc in state.allocs_of_job(job.key):
            if alloc.wanted and not (alloc.unreachable and alloc.next):
                slot = alloc.node if spec.is_system_or_sysbatch else alloc.index
                canary = alloc.canary and not spec.is_system_or_sysbatch
                owners[place := (alloc.group, slot, canary, alloc.key in arriving)] += 1
                if created is None or alloc in created:
                    strict.add(place)
                elif pending or alloc.ready:
                    continue
                count = group.count if (group := spec.group(alloc.group)) else 0
                needed = alloc.index < count or disruptions.covers_for_another(state, alloc, count)
                self.require(3, needed, f"{state.name_of(alloc)} is past the count")
        twice = [place for place in strict if owners[place] > 1]
        self.require(3, not twice, f"{job.id} has two owners for {twice}")

    def _check_order(self, created):
        """No work takes free capacity that work ahead of it in the queue could have had."""
        state = self._sim.state
        for alloc in {(a.job, a.node): a for a in created if not a.move_reason}.values():
            ahead = waiting.passed_over(
                state, [a for a in created if a.job == alloc.job], alloc.node
            )
            ahead = [id for id in ahead if not self._is_ended_launch(self._sim.job(id))]
            self.require(2, not ahead, f"{state.name_of(alloc)} is placed before {ahead}")

    def _is_ended_launch(self, job):
        """It stays ended, even if the nodes of all its allocations are purged."""
        is_launch = self._sim.state.current(job).spec.parent_id
        return is_launch and job.status == "dead" and job.id in self._placed_jobs

    # What happens on the hosts.

    def task_starts(self, host, process):
        self.last_change = now()
        self.starts.append((host, process))
        self._dependents.task_starts(process)
        self._sim.data.task_starts(host, process)
        # The server may have crashed after it stored a job, and before it told anyone.
        self._start_counter.note_versions(self._sim.state.versions.values())
        self._start_counter.task_starts(host, process)
        here = [process, *host.engine.live]
        if not any(other.spec.id in self.given_up for other in here):
            reservations = {other.spec.id: other.spec.reservation for other in here}.values()
            self._check_fit(host.info, reservations, reservations, "runs")
        if process.spec.job.type != "system":
            self._check_system_jobs_are_up(host, process)
        for other_host, other in self._sim.processes(process.spec.job.id):
            if other.name == process.name and not process.spec.job.is_system_or_sysbatch:
                excused = self._may_overlap(process, other) or self._may_overlap(other, process)
                self.require(5, excused, f"{process.name} starts while it runs on {other_host}")

    def _may_overlap(self, process, other):
        group = process.spec.group
        alone = group.disconnect is not None and not group.disconnect.replace
        if not alone and group.meta.get("trimtab_move") != "stop_first":
            return True
        replaced = process.spec.cluster != other.spec.cluster
        given_up = process.spec.id in (self.waived if alone else self.given_up)
        return replaced or given_up or process.spec.assignment.canary

    def _check_system_jobs_are_up(self, host, process):
        since_boot = [
            p for place, p in self.starts[:-1] if place is host and p.since >= host.booted
        ]
        supervisor, stored = host.agent.supervisor, self._sim.state.allocs
        late = now() - host.booted > supervisor.runtime.settings.system_first_timeout / SECOND
        if late or any(earlier.spec.job.type != "system" for earlier in since_boot):
            return
        admitted = [
            other.create_index
            for each in supervisor.runners()
            if each.admitted and each.spec.job.type != "system"
            if (other := stored.find(each.spec.id))
        ]
        placed = stored.find(process.spec.id)
        for runner in supervisor.runners():
            if runner.spec.job.type != "system" or runner.ended or runner.record.stopping:
                continue
            alloc = stored.find(runner.spec.id)
            # Older work may have been admitted before this one was placed, which ends the wait.
            if placed and alloc and alloc.create_index <= min([placed.create_index, *admitted]):
                up_or_exited = any(
                    p.spec.id == alloc.id and (p.is_up or p.exit) for p in since_boot
                )
                name = runner.reservation.name
                self.require(2, up_or_exited, f"{process.name} starts before {name} is up")

    def task_is_stopped(self, host, process):
        self.last_change = now()
        self.stops.append((host, process))
        if (job := process.spec.job.id) in self.fewest_answering:
            left = self._sim.answering(job) - process.answers
            self.fewest_answering[job] = min(self.fewest_answering[job], left)
        asked = process.spec.id in self._dismissed
        if not asked and process.spec.group.tasks[0].templates:
            self._dependents.task_is_restarted(host, process)
            return
        self._dependents.task_is_stopped(host, process)
        self.require(7, asked, f"{process.name} on {host} is stopped, and no commit says so")
        node = host.node
        alloc = self._sim.state.allocs.find(process.spec.id)
        if process.spec.job.type == "system" and alloc and alloc.reason == "its node is draining":
            others = [
                other.name
                for other in host.engine.live
                if other.spec.job.type != "system" and other.spec.id not in self.given_up
            ]
            last = not others or node.eligible
            self.require(2, last, f"{process.name} stops before {others} on {host}")

    # When the faults are over.

    def at_rest(self):
        sim, state = self._sim, self._sim.state
        moves = [move for move in state.moves.values() if not self._is_held_up(move.source)]
        self.require(6, not moves and not state.holds, "a move never ends")
        self.require(9, not sim.server.plane.writer.is_behind, "the scheduler never catches up")
        self._check_changed_jobs()
        self._dependents.at_rest()
        self._start_counter.at_rest(state)
        for host in sim.hosts:
            if host.reachable:
                self._check_converged(host)
            elif host.node and host.node.status == "ready":
                self._check_not_overdue(host)
        for job in state.jobs.values():
            self._check_accounted_for(job)
        resources = state.fleet.resources
        for node in state.nodes.values():
            here = state.allocs.of(node.key).values()
            allocs = [a for a in here if a.wanted or self._is_held_up(a.key)]
            memory = sum(state.profile(a).size.memory for a in allocs)
            memory += sum(orphan.memory_mb for orphan in node.orphans)
            counted = resources.used[MEMORY, state.fleet.rows[node.key]]
            self.require(1, memory == counted, f"{node.name} holds {memory} MB, not {counted}")
        for fault in wrong_indexes(state):
            self.require(1, False, fault)
        for trials in (sim.server.plane.trials, sim.server.plane.cluster_trials):
            index = None
            while index != state.index:  # summaries of use are stored even at rest
                index, faults = state.index, sim.finish(trials.run(self._snapshot_faults))
            for fault in faults:
                self.require(8, False, f"a snapshot for trials: {fault}")

    def _is_held_up(self, key):
        """Whether it runs on for a dependent that may not restart, as its group lacks room."""
        state = self._sim.state
        alloc = state.allocs.get(key)
        return (
            alloc is not None
            and alloc.awaits_dependents
            and any(
                self._sim.job(process.spec.job.id).unplaced
                for _, process in self._sim.processes()
                if any(alloc.id in value.split() for value in process.launch.env.values())
            )
        )

    def _snapshot_faults(self, txn):
        return wrong_tables(txn.state, self._sim.state) + wrong_indexes(txn.state)

    def _check_converged(self, host):
        node, state = host.node, self._sim.state
        self.require(7, node and node.status == "ready", f"{host} is not back")
        if node:
            allocs = state.allocs.of(node.key).values()
            stranded = {
                a.id for a in allocs if a.lacks_disk and self._sim.data.is_out_of_reach(a.inherits)
            }
            wanted = {a.id for a in allocs if a.wanted and not a.held} - stranded
            wanted |= {orphan.id for orphan in node.orphans}
            wanted |= {a.id for a in allocs if self._is_held_up(a.key)}
            running = {process.spec.id for process in host.engine.live}
            self.require(7, wanted == running, f"{host} and the server differ: {wanted ^ running}")

    def _check_accounted_for(self, job):
        """Every slot has an owner, or the job says that it has none, and that is true."""
        state = self._sim.state
        self.require(8, not job.unplaced or job.status == "pending", f"{job.id} looks healthy")
        pending = [each for each in state.evals.of(job.key).values() if each.status == "pending"]
        self.require(8, not pending, f"an evaluation of {job.id} never gets its turn")
        if self._is_ended_launch(job):
            return
        for profile in waiting.groups_of(state, job):
            name, empty = profile.group.name, waiting.empty_slots(state, profile)
            said = job.unplaced[name].count if name in job.unplaced else 0
            self.require(8, len(empty) <= said, f"{job.id} does not say that {empty} are unplaced")
            for node in waiting.nodes_awaited(state, profile):
                free = waiting.fits(state, profile, node)
                self.require(8, not free, f"{job.id} waits, though it fits on {node.name}")
                evicts = waiting.fits_by_evicting(state, profile, node)
                self.require(2, not evicts, f"{job.id} waits, though it may evict on {node.name}")


def _frees_or_withdraws(old, new):
    """Whether, after this step, a commit's end no longer shows what its earlier choices were."""
    if isinstance(old, Allocation):
        return new is None or (old.desired, old.keeps_reservation) != (
            new.desired,
            new.keeps_reservation,
        )
    if isinstance(old, Deployment) and new is not None:
        return old.status != new.status
    return isinstance(old, CapacityHold)
