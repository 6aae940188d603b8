"""A whole cluster in one thread, driven by plain calls."""

import asyncio
import logging
from collections import Counter
from contextlib import ExitStack
from functools import partial
from random import Random
from unittest.mock import patch

from tests.simulation.clock import VirtualLoop, now
from tests.simulation.data import WrittenData
from tests.simulation.host import SimulatedHost
from tests.simulation.rules import Rules
from tests.simulation.server import SimulatedServer
from tests.simulation.templates import TemplateInputs
from tests.simulation.use import SimulatedUse
from trimtab_server.control import jobs, nodes
from trimtab_server.scheduler.explain.why import why
from trimtab_server.scheduler.placement.move_policy import backoff_ends
from trimtab_server.scheduler.rebalance import plan
from trimtab_server.scheduler.schedule import Scheduler, SchedulerLimits
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import ControlSettings


class Simulation:
    """A context manager. Any call that lets time pass raises as soon as a rule is broken."""

    def __init__(self, seed=0, settings=ControlSettings(), limits=SchedulerLimits()):  # noqa: B008 (they are frozen)
        self.seed = seed
        self.random = Random(seed)
        self.hosts = []
        self.engine_seconds = 0  # how long each host's engine takes to answer
        self.inputs = TemplateInputs(self)
        self.use = SimulatedUse()
        self.rules = Rules(self)
        self.data = WrittenData(self)
        self.server = SimulatedServer(self, settings, limits)
        self._loop = VirtualLoop()
        self._exits = ExitStack()

    def __enter__(self):
        self._exits.enter_context(self._loop)
        self._loop.set_exception_handler(lambda _, context: self.rules.fault(context))
        for name in ("trimtab_server", "trimtab_agent"):
            self._watch_log(logging.getLogger(name))
        checked = partial(self.rules.planned, plan.plan_moves)
        self._exits.enter_context(patch.object(plan, "plan_moves", checked))
        self._exits.enter_context(patch.object(Scheduler, "run", self._charged(Scheduler.run)))
        self.server.start()
        self.until(lambda: self.server.listening)
        return self

    def __exit__(self, *_):
        self._exits.close()

    @property
    def state(self):
        return self.server.plane.state

    # Time.

    def spawn(self, work):
        def check(task):
            if not task.cancelled() and task.exception():
                self.rules.fault({"message": "a task died", "exception": task.exception()})

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        return task

    def until(self, condition, within=3600):
        __tracebackhide__ = True
        deadline = now() + within
        while not condition():
            assert now() <= deadline, f"waited {within} s in vain\n{self.describe()}"
            self._loop.turn()
            self.rules.raise_first()

    def wait(self, seconds):
        __tracebackhide__ = True
        over = []
        self._loop.call_later(seconds, over.append, True)
        self.until(lambda: over, seconds + 1)

    def freeze(self, seconds):
        """Time passes while nothing runs, as when the server's machine is paused."""
        self._loop.skip(seconds)
        self.server.disturbed = now()

    def _charged(self, run):
        """A commit's commands and its slice hold the event loop for as long as their effort."""

        def charged(scheduler, txn, *args, **kwargs):
            of_commands = txn.effort
            run(scheduler, txn, *args, **kwargs)
            if txn.state is self.state:  # a trial is on a snapshot, and off the loop
                self._loop.skip(txn.effort * self.server.seconds_per_effort)
                self.rules.worked(of_commands, txn.effort - of_commands)

        return charged

    def rest(self, quiet=None):
        """Until nothing has changed for longer than any timer runs. Then check the outcome."""
        __tracebackhide__ = True
        rebalance = self.server.settings.rebalance
        quiet = quiet or (rebalance.cooldown + rebalance.interval + rebalance.settle) / SECOND + 1
        deadline = now() + 30 * quiet
        self.rules.last_change = now()
        while (left := max(self.rules.last_change + quiet - now(), self._backoff_left())) > 1e-6:
            assert now() < deadline, f"rule 6: the cluster does not come to rest\n{self.describe()}"
            self.wait(min(left, quiet))  # a clock step that the server has yet to see inflates it
        self.rules.at_rest()
        self.rules.raise_first()

    def _backoff_left(self):
        """With some time for the move that has waited for it to begin."""
        ends = [backoff_ends(backoff) + 10 * SECOND for backoff in self.state.backoffs.values()]
        return (max(ends, default=0) - self.server.clock()) / SECOND

    # What an operator does.

    def finish(self, awaitable):
        __tracebackhide__ = True
        future = asyncio.ensure_future(awaitable)
        self.until(future.done)
        return future.result()

    def do(self, command, *args, **kwargs):
        __tracebackhide__ = True
        return self.finish(self.server.plane.submit(command, *args, **kwargs))

    def join(self, name=None, *, wait=True, **info):
        host = SimulatedHost(self, name or f"n{len(self.hosts) + 1}", **info)
        self.hosts.append(host)
        host.start()
        if wait:
            self.until(lambda: host.node)
        return host

    def submit(self, *specs):
        for spec in specs:
            self.do(jobs.register, spec)

    def deploy(self, *specs):
        """Submit them, and wait until all that was placed has proved healthy."""
        self.submit(*specs)
        self.until(lambda: all(a.healthy for s in specs for a in self.wanted(s.id)))

    def drain(self, host, deadline=0, **options):
        self.do(nodes.start_drain, host.info.id, deadline * SECOND, **options)

    def rebalance(self, *, dry_run=False):
        return self.finish(self.server.plane.rebalancer.request(None, dry_run))

    # What an operator sees.

    def job(self, name):
        return self.state.job("default", name)

    def allocs(self, name):
        return sorted(self.state.allocs_of_job(self.job(name).key), key=lambda alloc: alloc.key)

    def wanted(self, name):
        return [alloc for alloc in self.allocs(name) if alloc.wanted]

    def deployment(self, name):
        return self.state.deployments.latest(self.job(name).key)

    def why(self, name):
        return self.finish(self.server.plane.trials.run(why, self.job(name).key)).groups[0]

    def processes(self, name=None):
        """Each with its host. These are facts, whatever the server believes."""
        every = ((host, process) for host in self.hosts for process in host.engine.live)
        return [(host, process) for host, process in every if name in (None, process.spec.job.id)]

    def spread(self, name=None):
        """How many processes each host runs."""
        counts = Counter(host for host, _ in self.processes(name))
        return [counts[host] for host in self.hosts]

    def answering(self, name):
        return sum(process.answers for _, process in self.processes(name))

    def watch_answering(self, name):
        """From now on, follow the fewest allocations of a job that answer at once."""
        self.rules.fewest_answering[name] = self.answering(name)

    def fewest_answering(self, name):
        return self.rules.fewest_answering[name]

    def outcomes(self):
        return [outcome for _, outcome in self.rules.moves]

    def describe(self):
        state = self.state
        lines = [f"at {now():.1f} s"]
        for node in state.nodes.values():
            lines.append(f"{node.name}: {node.status}, eligible {node.eligible}, {node.drain}")
            lines += (
                f"  {state.name_of(a)} {a.id[:8]} v{state.versions[a.version].number} {a.desired} "
                f"{a.status} healthy={a.healthy} {'held ' * a.held}{'canary ' * a.canary}{a.reason}"
                for a in state.allocs.of(node.key).values()
            )
        lines += (
            f"{job.id}: {job.status} {job.unplaced} {job.drain_blockers}"
            for job in state.jobs.values()
        )
        lines += map(str, (*state.moves.values(), *state.holds.values()))
        return "\n".join(lines)

    def _watch_log(self, logger):
        handler = logging.Handler()
        handler.emit = self.rules.logged
        self._exits.callback(logger.setLevel, logger.level)
        self._exits.callback(setattr, logger, "propagate", logger.propagate)
        self._exits.callback(logger.removeHandler, handler)
        logger.addHandler(handler)
        logger.setLevel(logging.ERROR)
        logger.propagate = False
