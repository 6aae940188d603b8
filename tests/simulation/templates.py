"""Templates without files, and the events of a generated scenario that change what they read.

A template's text is the name of a service, or "secret". A task gets `USES_<name>` in its
environment: the allocations of that service, or the secret.
"""

import asyncio
from random import Random

from tests.simulation import jobs as parts
from tests.simulation.jobs import block
from trimtab_agent.templates.messages import InputValue
from trimtab_server.state.steady_catalogue import template_input
from trimtab_shared.model.allocation import ServiceRead

BAD_SECRET = "bad"


def offering(name):
    return parts.CHECKED.replace("service {", f'service {{\nname = "{name}"')


def reading(*names):
    return "".join(block("template", data=n, destination=f"local/{n}", env=True) for n in names)


class TemplateInputs:
    """What the server would stream to templates."""

    def __init__(self, sim):
        self._sim = sim
        self._changed = asyncio.Event()
        self.secret = "0"

    def rotate(self, secret):
        self.secret = secret
        self.notify()

    def notify(self):
        self._changed.set()
        self._changed.clear()

    async def changed(self):
        await self._changed.wait()

    def read(self, names):
        """The variables, and the reads to report."""
        variables, reads = {}, []
        for name in names:
            if name == "secret":
                variables["USES_secret"] = self.secret
                variables |= {"BROKEN": "1"} if self.secret == BAD_SECRET else {}
            else:
                answer = template_input(self._sim.state, "default", name)
                entries = InputValue(answer).for_change_mode("restart").answer.services
                variables[f"USES_{name}"] = " ".join(entry.alloc for entry in entries)
                reads.append(ServiceRead(name, True, answer.handover or 0))
        return variables, tuple(reads)


class WithTemplates:
    """Adds templates to a workspace."""

    def __init__(self, host, workspace):
        self._host = host
        self._workspace = workspace

    def __getattr__(self, name):
        return getattr(self._workspace, name)

    def templates(self, spec, task, owner):
        return _Templates(self._host, spec.id, [t.data for t in task.templates], owner)


class _Templates:
    def __init__(self, host, alloc, names, owner):
        self._host, self._alloc, self._names, self._owner = host, alloc, names, owner
        self._agent = host.agent

    async def render(self, awaits_service):
        while self._alloc not in self._host.rendered:
            await self._until_connected()
            self._host.rendered[self._alloc], _ = self._host.sim.inputs.read(self._names)

    def variables(self):
        return self._host.rendered[self._alloc]

    async def watch(self):
        host, inputs = self._host, self._host.sim.inputs
        while True:
            await self._until_connected()
            variables, reads = inputs.read(self._names)
            if variables != self.variables():
                host.rendered[self._alloc] = variables
                assert self._owner.request_restart("Template changed")
            self._owner.note_reads(reads)
            await inputs.changed()
            await asyncio.sleep(0.05 + host.latency())

    async def close(self):
        pass

    async def _until_connected(self):
        host = self._host
        while not (
            host.agent is self._agent
            and host.reachable
            and host.sim.server.listening
            and host.agent.supervisor.runtime.connected
        ):
            await asyncio.sleep(1)


class Stack:
    """In one scenario of four: a service, its dependents, and a secret that is rotated."""

    def __init__(self, scenario, common):
        self._scenario = scenario
        self._sim = scenario.sim
        self._common = common
        # A generator of its own, so that other seeds keep their events.
        self._random = Random(f"dependents {self._sim.seed}")
        self._present = self._sim.seed % 4 == 2

    def begin(self):
        if self._present:
            self._scenario.happen(self.add_stack)

    def act(self):
        if self._present and self._random.random() < 0.15:
            self._scenario.happen(self.rotate_secret)
        if self._sim.seed % 8 == 6 and self._random.random() < 0.2:
            self._scenario.happen(self.change_cache)

    def repair(self):
        if self._sim.inputs.secret == BAD_SECRET:
            self._sim.inputs.rotate("repaired")

    def add_stack(self):
        pick, specs = self._random.choice, self._scenario.specs
        reads = {
            "cache": pick(((), (), ("secret",), ("cache",))),
            "web": pick((("cache",), ("cache", "secret"), ("cache", "web"))),
        }
        for name, counts in (("cache", (1, 1, 2)), ("web", (1, 2, 3, 4))):
            specs[name] = {
                "count": pick(counts),
                "cpu": 50,
                "memory": 50,
                "group": offering(name) + self._common(pick((1, 1, 2))),
                "task": reading(*reads[name]),
                "START": pick((0, 3)),
                "STOP": pick((0, 2)),
            }
            self._scenario.submit(name)
        return reads, specs["cache"]["count"], specs["web"]["count"]

    def change_cache(self):
        """An update or a new count, either of which may have to wait for dependents."""
        spec = self._scenario.specs["cache"]
        if self._random.random() < 0.5:
            spec["V"] = spec.get("V", 0) + 1
        else:
            spec["count"] = self._random.randint(1, 3)
        self._scenario.submit("cache")
        return spec.get("V"), spec["count"]

    def rotate_secret(self):
        good = str(len(self._scenario.log))
        self._sim.inputs.rotate(secret := self._random.choice((good, good, BAD_SECRET)))
        return secret
