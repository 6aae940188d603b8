"""What operators do to deployments, between the other events of a generated scenario."""

from random import Random

from trimtab_server.control import deployments, jobs


class Releases:
    def __init__(self, scenario):
        self._scenario = scenario
        self._sim = scenario.sim
        # A generator of its own, so that a seed keeps its other events.
        self._random = Random(f"releases {self._sim.seed}")

    def act(self):
        state = self._sim.state
        updates = [each for each in state.deployments.values() if each.version_number]
        self._sim.rules.reached.update(f"a {_phase(each)} deployment" for each in updates)
        updates = [each for each in updates if each.active]
        if updates and self._random.random() < 0.3:
            self._deployment = self._random.choice(updates)
            reverts = any(rollout.auto_revert for rollout in self._deployment.groups.values())
            actions = (self.pause, self.scale, *[self.fail] * (4 if reverts else 1))
            self._scenario.happen(self._random.choice(actions))
        elif self._random.random() < 0.08:
            self._scenario.happen(self.release)

    def release(self):
        """A new version. Half of them fail on every host, until the scenario's repairs."""
        name = self._random.choice(list(self._scenario.specs))
        self._scenario.specs[name]["RELEASE"] = release = f"r{len(self._scenario.log)}"
        if bad := self._random.random() < 0.5:
            for host in self._sim.hosts:
                host.engine.broken.add(release)
        return self._scenario.submit(name), "bad" if bad else "good"

    def pause(self):
        paused = self._deployment.status != "paused"
        self._scenario.ask(deployments.pause, self._deployment.id, paused)
        return self._job, paused

    def fail(self):
        self._scenario.ask(deployments.fail, self._deployment.id)
        return self._job

    def scale(self):
        self._scenario.ask(
            jobs.scale, "default", self._job, "main", n := self._random.randint(1, 5)
        )
        return self._job, n

    @property
    def _job(self):
        return self._sim.state.jobs[self._deployment.job].id


def _phase(deployment):
    if deployment.is_revert:
        return "reverting"
    if deployment.status != "running":
        return deployment.status
    return "canary" if any(r.awaits_promotion for r in deployment.groups.values()) else "rolling"
