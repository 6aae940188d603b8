"""A scenario in which the cluster has more work than fits, so that there is always a queue."""

from tests.simulation import jobs as parts
from tests.simulation.jobs import block
from tests.simulation.scenario import QUICK, RETRY, Scenario, ScenarioWithFaults

PRIORITIES = (10, 30, 50, 50, 55, 70, 90)
# Few sizes, so that several jobs wait in one class.
SIZES = ((100, 200), (100, 400), (100, 400), (700, 200), (100, 700), (100, 1500))


class FullCluster(Scenario):
    def events(self):
        return super().events() | {self.add_queue: 3, self.change_priority: 2, self.stop_job: 2}

    def begin(self):
        for _ in range(self.random.randint(2, 4)):
            self.happen(self.join)
        for _ in range(3):
            self.happen(self.add_queue)
        self.happen(self.add_job)

    def add_queue(self):
        """A few jobs that ask for the same."""
        pick = self.random.choice
        cpu, memory = pick(SIZES)
        spec = {"priority": pick(PRIORITIES), "cpu": cpu, "memory": memory, "STOP": pick((0, 0, 2))}
        needs = pick(
            ("",) * 4 + (parts.DISTINCT, parts.static_port(80), parts.on_meta("tier", "a"))
        )
        if pick((True, False)):
            spec |= {"type": "batch", "EXIT_AFTER": pick((5, 15, 30)), "group": RETRY + needs}
        else:
            update = block("update", max_parallel=pick((0, 2)), progress_deadline="60s", **QUICK)
            spec["group"] = RETRY + needs + update + block("migrate", **QUICK)
        names = [f"j{len(self.specs) + n}" for n in range(self.random.randint(2, 4))]
        for name in names:
            self.specs[name] = spec | {"count": pick((1, 1, 2, 5))}
            self.submit(name)
        if "EXIT_AFTER" in spec:
            self.finite.update(names)
        return names, {key: " ".join(str(value).split()) for key, value in spec.items()}

    def change_priority(self):
        self.specs[name := self.name()]["priority"] = priority = self.random.choice(PRIORITIES)
        return self.submit(name), priority


class FullClusterWithFaults(FullCluster, ScenarioWithFaults):
    pass
