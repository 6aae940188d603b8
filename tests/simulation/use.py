"""What the simulated tasks and hosts use."""

from tests.support.samples import host_usage, node_sample


class SimulatedUse:
    """Agents send samples only once `measured` is set."""

    def __init__(self):
        self.measured = False
        self.of_slots = {}  # MHz and MB by allocation name, in place of the task's CPU and MEMORY
        self.of_hosts = {}  # the share of a host's CPU that processes other than tasks use
        self.oom_kills = []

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
        if not self.measured:
            return None
        used = {process.spec.id: self.of(process) for process in host.engine.live}
        shares = (min(share, 1) for share in self.shares(host))
        return node_sample(used, host_usage(*shares), self.oom_kills)
