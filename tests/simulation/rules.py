"""The eight rules, checked at every commit and whenever a task starts or is stopped.

Nothing here asks the scheduler: each check counts for itself, from records or from processes.
"""

import traceback
from collections import Counter, defaultdict

from tests.simulation.clock import now
from tests.simulation.cost import cost_of, meets
from trimtab_server.state.records.allocation import Allocation, Move
from trimtab_server.state.records.node import Node
from trimtab_shared.model.base import SECOND


class RuleBroken(AssertionError):
    def __init__(self, rule, message):
        super().__init__(f"rule {rule}: {message}" if rule else message)
        self.rule = rule


class Rules:
    def __init__(self, sim):
        self._sim = sim
        self._broken = []
        self.given_up = set()  # allocations whose node went silent, or whose server was replaced
        self._dismissed = set()  # allocations that a commit has stopped or deleted
        self._placed = set()
        self.waived = set()  # those that an operator has said not to wait for
        self.last_change = 0.0
        self.moves = []  # every one that has ended, with its outcome
        self.evicted = []
        self.starts = []  # (host, process)
        self.stops = []
        self.fewest_answering = {}  # by job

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
        """Its last commit may have reached the disk, and nobody else."""
        stored = self._sim.state.allocs
        self._dismissed |= {id for id in self._placed if stored.find(id) is None}
        for alloc in stored.values():
            self._note(alloc)

    def server_was_replaced(self):
        """What ran before is beyond its promises, but for the one that no task stops."""
        hosts = self._sim.hosts
        self.given_up.update(self._placed, (id for host in hosts for id in host.disk))
        self._placed.clear()

    # The server's decisions.

    def committed(self, plan):
        state = self._sim.state
        self.last_change = now()
        self.moves += plan.ended_moves
        filled, jobs = set(), set()
        for old, new in plan.changes:
            if isinstance(new, Allocation):
                jobs.add(new.job)
                if old is None and new.takes_room:
                    filled.add(new.node)
                self._allocation_changed(old, new)
            elif isinstance(old, Allocation):
                self._dismissed.add(old.id)
            elif isinstance(new, Move) and old is None:
                self._move_started(new)
            elif isinstance(new, Node) and new.status == "down" and old.status == "ready":
                self._node_went_down(new)
        for node in filled:
            self._check_room(state.nodes[node])
        for job in jobs:
            self._check_slots(state.jobs[job])

    def planned(self, plan_moves, layout, *args):
        before, moves = cost_of(layout), plan_moves(layout, *args)
        after = cost_of(layout)
        self.require(6, not moves or after < before, f"a plan takes {before} to {after}")
        return moves

    def _note(self, alloc):
        state = self._sim.state
        self._placed.add(alloc.id)
        if alloc.silent:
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
                gap = 0 if theirs.type == "system" and mine.type != "system" else 10
                allowed = theirs.priority - mine.priority >= gap
                allowed &= theirs.type == "system" or mine.type != "system"
                self.require(2, allowed, f"{theirs.id} may not evict {name}")
        elif new.reason.startswith("moved to") and not new.keeps_room and new.ready:
            copy = state.allocs.find(new.next)
            served = profile.mobility != "start_first" or (copy.ready and copy.healthy)
            self.require(4, served, f"{name} was stopped before its copy was healthy")

    def _move_started(self, move):
        state = self._sim.state
        source, copy = state.allocs[move.source], state.allocs[move.copy]
        name, profile = state.name_of(source), state.profile(source)
        same = (source.index, source.version) == (copy.index, copy.version)
        self.require(4, same, f"the copy of {name} differs from it")
        current = state.current(state.jobs[move.job]).profiles[move.group]
        most = max(profile.migrate.max_parallel, current.migrate.max_parallel)
        own = sum(other.group == move.group for other in state.moves.of(move.job).values())
        self.require(4, own <= most, f"{own} moves of {name}'s group are in flight")
        if move.reason != "drain":
            capped = sum(other.reason != "drain" for other in state.moves.values())
            most = self._sim.server.settings.rebalance.max_parallel
            self.require(4, capped <= most, f"{capped} moves are in flight")
            self.require(5, profile.mobility != "never", f"{name} may not move")
            self.require(4, move.source_was_ready, f"{name} moves while it is unhealthy")

    def _node_went_down(self, node):
        settings = self._sim.server.settings
        host = next(host for host in self._sim.hosts if host.info.id == node.id)
        timeout = (settings.heartbeat_interval + settings.heartbeat_grace) / SECOND
        troubled = not host.reachable or host.lag or now() - host.disturbed < timeout
        self.require(7, troubled, f"{node.name} is marked down, though nothing silenced it")

    def _check_room(self, node):
        state = self._sim.state
        allocs = [a for a in state.allocs.of(node.key).values() if a.wanted or a.keeps_room]
        tasks = [task for alloc in allocs for task in state.profile(alloc).group.tasks]
        holders = [*(task.resources for task in tasks), *node.orphans]
        self._check_fit(node.info, holders, [*allocs, *node.orphans], "is given")

    def _check_fit(self, info, holders, port_holders, verb):
        cpu, memory = sum(h.cpu for h in holders), sum(h.memory_mb for h in holders)
        fits = cpu <= info.cpu and memory <= info.memory_mb
        self.require(1, fits, f"{info.name} {verb} {cpu} MHz and {memory} MB")
        ports = [port.number for holder in port_holders for port in holder.ports]
        self.require(1, len(ports) == len(set(ports)), f"{info.name} {verb} a port twice")

    def _check_slots(self, job):
        state = self._sim.state
        spec = state.current(job).spec
        arriving = {m.copy for m in state.moves.of(job.key).values() if not m.stop_first}
        holders = Counter()
        for alloc in state.allocs_of_job(job.key):
            if alloc.wanted and not (alloc.silent and alloc.next):
                slot = alloc.node if spec.runs_everywhere else alloc.index
                canary = alloc.canary and not spec.runs_everywhere
                holders[alloc.group, slot, canary, alloc.key in arriving] += 1
                count = group.count if (group := spec.group(alloc.group)) else 0
                self.require(3, alloc.index < count, f"{state.name_of(alloc)} is past the count")
        twice = [slot for slot, count in holders.items() if count > 1]
        self.require(3, not twice, f"{job.id} has two owners for {twice}")

    # What happens on the hosts.

    def task_starts(self, host, process):
        self.last_change = now()
        self.starts.append((host, process))
        here = [process, *host.engine.live]
        if not any(other.spec.id in self.given_up for other in here):
            footprints = [other.spec.footprint for other in here]
            self._check_fit(host.info, footprints, footprints, "runs")
        if process.spec.job.type != "system":
            self._check_system_jobs_are_up(host, process)
        for other_host, other in self._sim.processes(process.spec.job.id):
            if other.name == process.name and not process.spec.job.runs_everywhere:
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
        placed = stored.find(process.spec.id)
        for runner in supervisor.runners():
            if runner.spec.job.type != "system" or runner.ended or runner.record.leaving:
                continue
            alloc = stored.find(runner.spec.id)
            if placed and alloc and alloc.create_index <= placed.create_index:
                settled = any(p.spec.id == alloc.id and (p.is_up or p.exit) for p in since_boot)
                name = runner.footprint.name
                self.require(2, settled, f"{process.name} starts before {name} is up")

    def task_is_stopped(self, host, process):
        self.last_change = now()
        self.stops.append((host, process))
        if (job := process.spec.job.id) in self.fewest_answering:
            left = self._sim.answering(job) - process.answers
            self.fewest_answering[job] = min(self.fewest_answering[job], left)
        asked = process.spec.id in self._dismissed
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
        self.require(6, not state.moves and not state.claims, "a move never ends")
        for host in sim.hosts:
            if host.reachable:
                self._check_converged(host)
        for job in state.jobs.values():
            self._check_accounted_for(job)
        room = state.fleet.room
        for node in state.nodes.values():
            allocs = [a for a in state.allocs.of(node.key).values() if a.wanted]
            memory = sum(state.profile(a).size.memory for a in allocs)
            memory += sum(orphan.memory_mb for orphan in node.orphans)
            counted = room.used[1, state.fleet.rows[node.key]]
            self.require(1, memory == counted, f"{node.name} holds {memory} MB, not {counted}")

    def _check_converged(self, host):
        node, state = host.node, self._sim.state
        self.require(7, node and node.status == "ready", f"{host} is not back")
        if node:
            allocs = state.allocs.of(node.key).values()
            wanted = {a.id for a in allocs if a.wanted and not a.held}
            wanted |= {orphan.id for orphan in node.orphans}
            running = {process.spec.id for process in host.engine.live}
            self.require(7, wanted == running, f"{host} and the server differ: {wanted ^ running}")

    def _check_accounted_for(self, job):
        """Every slot has an owner, or the job says that it has none, and that is true."""
        state = self._sim.state
        version = state.current(job)
        self.require(8, not job.unplaced or job.status == "pending", f"{job.id} looks healthy")
        for name, profile in () if version.stopped else version.profiles.items():
            owners = defaultdict(list)
            for alloc in state.copies(job.key, name).values():
                if alloc.desired == "run" and alloc.status != "lost":
                    owners[alloc.node if profile.spec.runs_everywhere else alloc.index].append(
                        alloc
                    )
            homes = [node for node in state.nodes.values() if _suits(profile, node)]
            slots = range(profile.group.count)
            if profile.spec.runs_everywhere:
                slots = [node.key for node in homes]
            empty = [slot for slot in slots if slot not in owners]
            said = job.unplaced[name].count if name in job.unplaced else 0
            self.require(8, len(empty) <= said, f"{job.id} does not say that {empty} are unplaced")
            deployment = state.deployments.latest(job.key)
            if empty and (deployment is None or deployment.status == "successful"):
                homes = [n for n in homes if n.key in empty or not profile.spec.runs_everywhere]
                free = [node.name for node in homes if _has_room(state, profile, node)]
                self.require(8, not free, f"{job.id} waits, though it fits on {free}")


def _suits(profile, node):
    tests = (c for c in profile.group.constraints if c.operand == "=")
    return node.is_open and all(meets(node, test) for test in tests)


def _has_room(state, profile, node):
    allocs = [alloc for alloc in state.allocs.of(node.key).values() if alloc.wanted]
    sizes = [profile.size, *(state.profile(alloc).size for alloc in allocs)]
    taken = {port.number for holder in (*allocs, *node.orphans) for port in holder.ports}
    distinct = any(c.operand == "distinct_hosts" for c in profile.group.constraints)
    return (
        sum(size.cpu for size in sizes) + sum(o.cpu for o in node.orphans) <= node.info.cpu
        and sum(size.memory for size in sizes) + sum(o.memory_mb for o in node.orphans)
        <= node.info.memory_mb
        and not any(request.port.value in taken for request in profile.static_ports)
        and not (distinct and any(alloc.job == profile.job for alloc in allocs))
    )
