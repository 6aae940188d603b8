"""What the simulated tasks and hosts use."""

from random import Random

from tests.support.samples import host_usage, node_sample
from trimtab_server.control import settings


class SimulatedUse:
    """Agents send samples only once `measured` is set."""

    def __init__(self):
        self.measured = False
        self.of_slots = {}  # MHz and MB by allocation name, in place of the task's CPU and MEMORY
        self.of_hosts = {}  # the share of a host's CPU that processes other than tasks use
        self.without_samples = set()  # hosts whose agents send none
        self.oom_kills = []
        self.uptime = 86_400  # of every host, in seconds

    def of(self, process):
        return self.of_slots.get(process.name) or (
            process.seconds("CPU"),
            process.seconds("MEMORY"),
        )

    def shares(self, host):
        """The shares of the host's CPU and memory that are in use."""
        used = [self.of(process) for process in host.engine.live]
        cpu = sum(cpu for cpu, _ in used) / host.info.cpu + self.of_hosts.get(host, 0)
        return cpu, sum(memory for _, memory in used) / host.info.memory_mb

    def sample(self, host):
        if not self.measured or host in self.without_samples:
            return None
        used = {process.spec.id: self.of(process) for process in host.engine.live}
        shares = (min(share, 1) for share in self.shares(host))
        return node_sample(used, host_usage(*shares, self.uptime), self.oom_kills)


class ChangingUse:
    """Adds measured use to every fourth scenario, and `binpack` to half of those."""

    def __init__(self, scenario):
        self._scenario, self._sim = scenario, scenario.sim
        self._random = Random(f"use {self._sim.seed}")  # its own, so that other events stay
        self._sim.use.measured = self._sim.seed % 4 == 2
        if self._sim.seed % 8 == 6:
            scenario.ask(settings.apply_request, {"scheduler_algorithm": "binpack"})

    def act(self):
        if self._sim.use.measured:
            self._scenario.happen(self.change_use)

    def change_use(self):
        pick, use = self._random.choice, self._sim.use
        names = sorted({process.name for _, process in self._sim.processes()})
        changed = {
            name: (pick((10, 100, 300, 300, 600, 900, 1900)), pick((10, 50, 100, 300)))
            for name in names
            if name not in use.of_slots or self._random.random() < 0.1
        }
        use.of_slots |= changed
        host = pick(self._sim.hosts)
        use.of_hosts[host] = pick((0, 0, 0, 0.3, 0.7))
        return changed, host, use.of_hosts[host]
