"""Claim deletes, purges, and sysbatch and periodic jobs, between a scenario's other events."""

from contextlib import suppress
from random import Random

from tests.simulation.jobs import MIGRATING, STICKY, VOLUME, block, job
from trimtab_server.control import claims, collect, jobs, nodes, periodic
from trimtab_server.state.errors import Unavailable

NO_RETRY = block("reschedule", attempts=0, unlimited=False)
ONE_RETRY = block("reschedule", attempts=1, interval="24h", delay="5s")
MOST_INDEXES = 8


class DataEvents:
    """Acts in every fourth seed, with a generator of its own."""

    def __init__(self, scenario, policies):
        self._scenario = scenario
        self._sim = scenario.sim
        self._policies = policies
        self._random = Random(f"data {self._sim.seed}")
        self._is_active = self._sim.seed % 4 == 3
        self._periodic = []

    def begin(self):
        for event in (self.add_stateful, self.add_sysbatch, self.add_periodic) * self._is_active:
            self._scenario.happen(event)

    def act(self):
        events = {
            self.add_stateful: 1,
            self.add_sysbatch: 1,
            self.force_launch: 1,
            self.delete_claim: 2,
            self.purge_job: 1.5,
            self.purge_node: 1.5,
            self.collect_garbage: 2,
        }
        if self._is_active and self._random.random() < 0.5:
            self._scenario.happen(*self._random.choices(list(events), list(events.values())))

    def end(self):
        """A cluster with a periodic job never comes to rest."""
        for name in self._periodic:
            self._sim.until(lambda: self._sim.server.listening)
            self._scenario.ask(jobs.deregister, "default", name)

    def _add(self, **spec):
        specs = self._scenario.specs
        specs[name := f"j{len(specs)}"] = spec | {"memory": 100}
        return self._scenario.submit(name)

    def add_stateful(self):
        storage = self._random.choice((STICKY, MIGRATING, VOLUME))
        name = self._add(count=self._random.choice((1, 2)), group=self._policies(1) + storage)
        return name, " ".join(storage.split())

    def add_sysbatch(self):
        name = self._add(type="sysbatch", EXIT_AFTER=self._random.choice((1, 20, 60)))
        self._scenario.finite.add(name)
        return name

    def add_periodic(self):
        pick = self._random.choice
        kind, alone = pick(("batch", "batch", "sysbatch")), pick((True, False))
        spec = job(
            name := f"cron{len(self._periodic)}",
            type=kind,
            job=block("periodic", cron="*/30 * * * * * *", prohibit_overlap=alone),
            group=pick((NO_RETRY, ONE_RETRY)) * (kind == "batch"),
            restarts=self._scenario.restarts,
            EXIT_AFTER=pick((1, 20, 40)),
        )
        self._periodic.append(name)
        self._scenario.ask(jobs.register, spec)
        return name, kind, alone

    def force_launch(self):
        self._scenario.ask(periodic.force, "default", name := self._random.choice(self._periodic))
        return name

    def delete_claim(self):
        if every := sorted(self._sim.state.claims.items()):
            _, claim = self._random.choice(every)
            self._scenario.ask(claims.delete, claim.id)
            return self._give_up(claim)
        return None

    def purge_job(self):
        name = self._random.choice(list(self._scenario.specs))
        for index in range(MOST_INDEXES):
            self._sim.data.release(f"{name}.main[{index}]")
        self._scenario.finite.add(name)
        self._scenario.ask(jobs.deregister, "default", name, purge=True)
        return name

    def purge_node(self):
        """Only a host that never comes back, as the command's help asks."""
        hosts = [host for host in self._sim.hosts if host in self._scenario.dead and host.node]
        if not hosts:
            return self._scenario.lose_host()
        host, state = self._random.choice(hosts), self._sim.state
        for claim in state.claims.on_node(host.node.key):
            self._give_up(claim)
        self._scenario.ask(nodes.forget, host.info.id)
        return host

    def collect_garbage(self):
        async def run():
            with suppress(Unavailable):
                await collect.collect(self._sim.server.plane.writer, force=True)

        if self._sim.server.listening:
            self._sim.spawn(run())

    def _give_up(self, claim):
        name = f"{self._sim.state.jobs[claim.job].id}.{claim.group}[{claim.index}]"
        self._sim.data.release(name)
        return name
