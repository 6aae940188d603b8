"""A scenario drawn from a seed: what operators do to a cluster, and what goes wrong."""

import asyncio
import re
from random import Random

from tests.simulation import jobs as parts
from tests.simulation.clock import now
from tests.simulation.data_events import DataEvents
from tests.simulation.jobs import block, job
from tests.simulation.releases import Releases
from tests.simulation.templates import Stack
from tests.simulation.use import ChangingUse
from tests.simulation.waiting import is_part_way
from trimtab_server.control import deployments, jobs, nodes
from trimtab_server.state.errors import Refused
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings

# Shorter than the defaults, so that little time is spent on heartbeats alone.
SETTINGS = ControlSettings(
    rebalance=RebalanceSettings(
        interval=30 * SECOND,
        settle=5 * SECOND,
        cooldown=30 * SECOND,
        max_parallel=4,
        hot_for=20 * SECOND,
    )
)
EVENTS = range(6, 26)
PAUSES = (0, 0, 0.003, 0.05, 1, 4, 9, 20)
RETRY = block("reschedule", delay="10s", delay_function="constant", attempts=0, unlimited=True)
NO_RETRY = block("reschedule", attempts=0, unlimited=False)
QUICK = {"min_healthy_time": "2s", "healthy_deadline": "30s"}


def _policies(max_parallel):
    update = block("update", max_parallel=max_parallel, progress_deadline="60s", **QUICK)
    return RETRY + update + block("migrate", **QUICK)


class Scenario:
    """Joins, losses, drains, updates and failing moves, under a server that is always there."""

    MORE_STATEFUL = 0  # the share of the other services that are made stateful too

    def __init__(self, sim, restarts):
        self.sim = sim
        self.restarts = restarts  # of a task, in place, before its allocation fails
        # A separate generator, so that a seed keeps its events when the server draws more or fewer
        # random numbers. Tests name seeds, so this string must not change.
        self.random = Random(f"life {sim.seed}")
        self.log = []
        self.specs = {}  # the arguments of `job`, by name
        self.acknowledged = set()
        self.finite = set()  # jobs that may end, and then be collected
        self.dead = set()  # hosts that never come back

    def events(self):
        return {
            self.join: 4,
            self.add_job: 3,
            self.update_job: 3,
            self.scale_job: 2,
            self.stop_job: 0.5,
            self.stop_allocation: 1,
            self.promote: 1,
            self.drain: 3,
            self.reopen: 1.5,
            self.close: 0.5,
            self.change_meta: 1.5,
            self.lose_host: 1,
            self.break_job_on_host: 2,
            self.crash_task: 1,
        }

    def begin(self):
        for _ in range(self.random.randint(1, 3)):
            self.happen(self.join)
        for _ in range(self.random.randint(2, 4)):
            self.happen(self.add_job)

    def run(self):
        self.begin()
        stack = Stack(self, _policies)
        stack.begin()
        data = DataEvents(self, _policies)
        data.begin()
        self.sim.wait(12)
        releases, use = Releases(self), ChangingUse(self)
        events, count = self.events(), self.random.choice(EVENTS)
        for event in self.random.choices(list(events), list(events.values()), k=count):
            self.happen(event)
            self.sim.wait(self.random.choice(PAUSES))
            releases.act()
            stack.act()
            data.act()
            use.act()
        stack.repair()
        self.happen(self.repair_all)
        data.end()
        self.sim.rest()
        for name in sorted(self.acknowledged - self.finite):
            self.sim.rules.require(7, self.sim.job(name), f"job {name} was acknowledged, and lost")
        self.sim.rules.raise_first()

    def happen(self, event):
        self.log.append(f"{now():8.3f} s  {event.__name__} {event() or ''}")

    def ask(self, command, *args, then=None, **options):
        """Nobody waits for the answer, so that commands overlap with each other and with faults."""

        def answered(future):
            error = future.exception()
            if error is None and then:
                then()
            elif error is not None and not isinstance(error, Refused):
                self.sim.rules.fault({"message": "a command failed", "exception": error})

        if self.sim.server.listening:
            self.sim.server.plane.submit(command, *args, **options).add_done_callback(answered)

    def host(self):
        return self.random.choice([h for h in self.sim.hosts if h not in self.dead])

    def name(self):
        return self.random.choice(list(self.specs))

    def repair_all(self):
        for host in self.sim.hosts:
            host.engine.broken.clear()

    # Jobs.

    def add_job(self):
        pick, chance = self.random.choice, lambda share: self.random.random() < share
        kind = self.random.choices(("service", "system", "batch"), (7, 1.5, 1.5))[0]
        spec = {
            "type": kind,
            "priority": pick((20, 50, 50, 50, 90)),
            "cpu": pick((100, 100, 300)),
            "memory": pick((100, 200) if kind == "system" else (100, 200, 300, 600)),
            "START": pick((0, 0, 3, 12)),
            "STOP": pick((0, 0, 2, 15)),
        }
        group = [
            parts.static_port(pick((80, 81))) * chance(0.15),
            parts.on_meta("tier", pick("ab")) * chance(0.2),
        ]
        if kind != "system":
            spec["count"] = pick((1, 1, 2, 3, 4, 6))
            once = kind == "batch" and (self.sim.seed // 2 + len(self.specs)) % 2
            group += [NO_RETRY if once else RETRY, parts.DISTINCT * chance(0.1)]
            group.append(block("affinity", attribute="${meta.tier}", value="a") * chance(0.1))
        if kind == "batch":
            spec["EXIT_AFTER"] = pick((1, 20, 60))
        else:
            group[0] = group[0] or parts.CHECKED * chance(0.3)
            update = {"max_parallel": pick((0, 1, 1, 2)), "progress_deadline": "60s", **QUICK}
            if kind == "service" and update["max_parallel"]:
                update |= {"canary": pick((0, 0, 1, 2)), "auto_revert": chance(0.5)}
                update["auto_promote"] = bool(update["canary"]) and chance(0.6)
            group.append(block("update", **update))
        if kind == "service":
            group.append(block("migrate", max_parallel=pick((1, 1, 2)), **QUICK))
            disconnect = block("disconnect", lost_after="40s")
            group.append(
                pick(("",) * 6 + (parts.STOP_FIRST, parts.ALONE, parts.STICKY, disconnect))
            )
            group = self.with_storage(group)
        name = f"j{len(self.specs)}"
        if kind == "batch":
            self.finite.add(name)
        self.specs[name] = spec | {"group": "".join(group)}
        return self.submit(name), spec, " ".join("".join(group).split())

    def with_storage(self, group):
        """Vary a sticky disk, which the last part may be. Only a volume can have canaries."""
        random = Random(f"storage {self.sim.seed} {len(self.specs)}")
        if group[-1] != parts.STICKY and random.random() >= self.MORE_STATEFUL:
            return group
        storage = random.choice((parts.STICKY, parts.MIGRATING, parts.VOLUME))
        if storage != parts.VOLUME:
            group = [re.sub(r"(canary|auto_promote) = .*", "", part) for part in group]
        return [*group[:-1], storage]

    def submit(self, name):
        spec = job(name, restarts=self.restarts, **self.specs[name])
        self.ask(jobs.register, spec, then=lambda: self.acknowledged.add(name))
        return name

    def update_job(self):
        spec = self.specs[name := self.name()]
        spec["V"] = spec.get("V", 0) + 1
        if self.random.random() < 0.3:
            spec["memory"] = self.random.choice((100, 200, 400))
        if "count" in spec and self.random.random() < 0.3:
            spec["count"] = self.random.randint(1, 6)
        return self.submit(name), spec["memory"], spec.get("count")

    def scale_job(self):
        spec = self.specs[name := self.name()]
        if "count" in spec:
            spec["count"] = self.random.randint(0, 7)
        return self.submit(name), spec.get("count")

    def stop_job(self, name=None):
        self.ask(jobs.deregister, "default", name := name or self.name())
        self.finite.add(name)
        return name

    def stop_allocation(self):
        if running := self.sim.processes():
            host, process = self.random.choice(running)
            if not host.reachable or host.lag or process.spec.id in self.sim.rules.given_up:
                self.sim.rules.waived.add(process.spec.id)
            self.sim.rules.stopped_by_operator.add(process.spec.id)
            self.ask(jobs.stop_allocation, process.spec.id)
            return process.name, host
        return None

    def promote(self):
        for deployment in list(self.sim.state.deployments.values()):
            if deployment.active:
                self.ask(deployments.promote, deployment.id)

    # Nodes.

    def join(self):
        pick = self.random.choice
        host = self.sim.join(
            wait=False,
            cpu=2000,
            memory=pick((800, 1000, 1000, 2000)),
            datacenter=pick(("dc1", "dc1", "dc2")),
            meta={"tier": pick("ab")},
        )
        return host, host.info.memory_mb, host.info.datacenter, host.info.meta

    def drain(self):
        host, deadline = self.host(), self.random.choice((0, 0, 40, -1))
        self.ask(nodes.start_drain, host.info.id, deadline * SECOND)
        return host, deadline

    def reopen(self):
        closed = [host for host in self.sim.hosts if host.node and not host.node.eligible]
        host = self.random.choice(closed or self.sim.hosts)
        self.ask(nodes.cancel_drain, host.info.id, eligible=True)
        return host

    def close(self):
        self.ask(nodes.set_eligibility, (host := self.host()).info.id, False)
        return host

    def change_meta(self):
        host = self.host()
        host.change(meta={"tier": "b" if host.info.meta["tier"] == "a" else "a"})
        return host

    def lose_host(self):
        if len(self.sim.hosts) - len(self.dead) > 1:
            self.dead.add(host := self.host())
            host.lose_power()
            return host
        return None

    def break_job_on_host(self):
        host, name = self.random.choice((self.host(), self.sim.hosts[-1])), self.name()
        host.engine.broken.add(name)
        return name, host

    def crash_task(self):
        if running := self.sim.processes():
            host, process = self.random.choice(running)
            host.engine.end(process, 1)
            return process.name, host
        return None


class ScenarioWithFaults(Scenario):
    """The same events, while the server, the agents, the network and the clocks fail."""

    def __init__(self, sim, restarts):
        super().__init__(sim, restarts)
        self.snapshot = []
        self.repairs = []

    def events(self):
        return super().events() | {
            self.kill_server: 1.5,
            self.crash_in_commit: 3,
            self.fill_disk: 1,
            self.kill_agent: 2,
            self.reboot_host: 1,
            self.partition: 2,
            self.flap: 1,
            self.lose_half: 1,
            self.garble_link: 1.5,
            self.step_clock: 1.5,
            self.take_snapshot: 1,
            self.replace_server: 0.3,
            self.interrupt_scheduling: 5,
        }

    def after(self, durations, repair):
        seconds = self.random.choice(durations)
        self.repairs.append(asyncio.get_running_loop().call_later(seconds, repair))
        return seconds

    def revive(self, host):
        if host not in self.dead:
            host.start()

    def repair_all(self):
        super().repair_all()
        for timer in self.repairs:
            timer.cancel()
        self.repair_disk()
        self.restart_server()
        for host in self.sim.hosts:
            host.heal()
            self.revive(host)

    def repair_disk(self):
        self.sim.server.disk_is_full = False

    def restart_server(self):
        self.sim.server.crash_point = None
        self.sim.server.start()

    def interrupt_scheduling(self):
        """Cause a fault a few slices into the work for a change, within one job if possible."""
        pick = self.random.choice
        self.happen(pick((self.add_wide_job, self.add_wide_job, self.update_job, self.drain)))
        for _ in range(pick((2, 4, 12))):
            self.sim.wait(self.sim.server.commit_seconds)
            if is_part_way(self.sim.state):
                break
        faults = (self.kill_server, self.crash_in_commit, self.fill_disk, self.step_clock)
        self.happen(pick((*faults, self.partition, self.submit_again, self.stop_last_job)))

    def add_wide_job(self):
        update = block("update", max_parallel=self.random.choice((0, 8)), **QUICK)
        group = RETRY + update + block("migrate", max_parallel=4, **QUICK)
        name, priority = f"j{len(self.specs)}", self.random.choice((50, 70))
        self.specs[name] = {
            "count": 8,
            "cpu": 50,
            "memory": 50,
            "priority": priority,
            "group": group,
        }
        return self.submit(name), priority

    def submit_again(self):
        spec = self.specs[name := list(self.specs)[-1]]
        spec["V"] = spec.get("V", 0) + 1
        return self.submit(name)

    def stop_last_job(self):
        return self.stop_job(list(self.specs)[-1])

    def kill_server(self):
        self.sim.server.kill()
        return self.after((0.5, 5, 40), self.restart_server)

    def crash_in_commit(self):
        self.sim.server.crash_point = point = self.random.choice(("before", "after"))
        return point, self.after((3, 12), self.restart_server)

    def fill_disk(self):
        self.sim.server.disk_is_full = True
        return self.after((2, 30), self.repair_disk)

    def kill_agent(self):
        (host := self.host()).kill_agent()
        return host, self.after((0.1, 3, 30), lambda: self.revive(host))

    def reboot_host(self):
        (host := self.host()).lose_power()
        return host, self.after((3, 30), lambda: self.revive(host))

    def partition(self, host=None, durations=(4, 14, 17, 60)):
        (host := host or self.host()).partition()
        return host, self.after(durations, host.heal)

    def flap(self):
        host = self.host()
        for start in (0, 20, 40):
            self.after((start,), lambda: self.partition(host, (12, 16, 18)))
        return host

    def lose_half(self):
        hosts = self.random.sample(self.sim.hosts, len(self.sim.hosts) // 2 + 1)
        seconds = self.random.choice((20, 50))
        return [self.partition(host, (seconds,)) for host in hosts]

    def garble_link(self):
        host = self.host()
        host.echoes, host.lag = True, self.random.choice((0.2, 3, 12))
        return host, host.lag, self.after((10, 50), host.heal)

    def step_clock(self):
        machine = self.random.choice((self.sim.server, self.host()))
        machine.clock.step(seconds := self.random.choice((-1, 1)) * self.random.choice((30, 6e7)))
        return machine, seconds

    def take_snapshot(self):
        self.snapshot = self.sim.server.snapshot()

    def replace_server(self):
        """From the last snapshot, or with nothing."""
        self.sim.server.replace_store(self.snapshot)
        self.acknowledged.clear()
        return f"{len(self.snapshot)} records"
