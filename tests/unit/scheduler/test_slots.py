"""The scheduler alone, on sequences of operations that Hypothesis generates."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.simulation.jobs import block, job, static_port
from tests.support.soak import trials
from trimtab_server.control import deployments, jobs, nodes
from trimtab_server.control.settings import initialise
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.cluster import State
from trimtab_server.state.codec import decode_state, encode_record
from trimtab_server.state.errors import Refused
from trimtab_server.state.transaction import DecisionInputs, open_transaction
from trimtab_shared.link.messages import Hello
from trimtab_shared.model.allocation import AllocReport
from trimtab_shared.model.base import HOUR, SECOND
from trimtab_shared.model.node import DriverInfo, HostNetwork, NodeInfo

NAMES = st.sampled_from(["web", "api", "port"])
NODES = st.sampled_from(["n1", "n2", "n3", "n4"])


class SchedulerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state, self.now = State(), 10**18
        self.do(initialise)

    def do(self, command, *args, **options):
        self.now += SECOND
        try:
            with open_transaction(self.state, DecisionInputs(self.now, seed=self.now)) as txn:
                command(txn, *args, **options)
                schedule(txn, self.state.jobs)
                plan = txn.plan()
        except Refused:
            return
        plan.apply(self.state)

    @rule(name=NODES, memory=st.just(1000))
    def join(self, name, memory):
        info = NodeInfo(
            id=name,
            name=name,
            cpu=memory,
            memory_mb=memory,
            disk_mb=100 * memory,
            drivers={"raw_exec": DriverInfo()},
            networks={"default": HostNetwork("127.0.0.1")},
        )
        self.do(nodes.join, Hello(protocol=1, node=info, secret="", process=""))

    @rule(name=NODES)
    def lose(self, name):
        if node := self.state.nodes.find(name):
            self.do(nodes.mark_down, node.key, replacement_deferred=False)

    @rule(name=NODES, deadline=st.sampled_from([0, -1]))
    def drain(self, name, deadline):
        self.do(nodes.start_drain, name, deadline)

    @rule(name=NODES)
    def purge(self, name):
        self.do(nodes.forget, name)

    @rule(
        name=NAMES,
        count=st.integers(0, 5),
        memory=st.sampled_from([100, 300, 700]),
        canary=st.integers(0, 2),
        priority=st.sampled_from([50, 90]),
    )
    def register(self, name, count, memory, canary, priority):
        group = block("update", canary=canary) + static_port(80) * (name == "port")
        self.do(jobs.register, job(name, count, memory=memory, priority=priority, group=group))

    @rule(name=NAMES, count=st.integers(0, 5))
    def scale(self, name, count):
        self.do(jobs.scale, "default", name, "main", count)

    @rule(name=NAMES, purge=st.booleans())
    def stop(self, name, purge):
        self.do(jobs.deregister, "default", name, purge=purge)

    @rule()
    def promote(self):
        for deployment in list(self.state.deployments.values()):
            self.do(deployments.promote, deployment.id)

    @rule(name=NODES, fail=st.booleans())
    def report(self, name, fail):
        node = self.state.nodes.find(name)
        if node and node.status == "ready":
            allocs = [a for a in self.state.allocs.of(node.key).values() if not a.held]
            self.do(nodes.report, node.key, [_report(alloc, fail) for alloc in allocs])

    @invariant()
    def no_index_is_held_twice(self):
        arriving = {move.replacement for move in self.state.moves.values() if not move.stop_first}
        owners = Counter(
            (alloc.job, alloc.index, alloc.canary)
            for alloc in self.state.allocs.values()
            if alloc.wanted and alloc.key not in arriving
        )
        assert set(owners.values()) <= {1}

    @invariant()
    def no_node_is_overcommitted(self):
        for node in self.state.nodes.values():
            allocs = [alloc for alloc in self.state.allocs.of(node.key).values() if alloc.wanted]
            assert sum(self.state.profile(a).size.memory for a in allocs) <= node.info.memory_mb
            assert sum(len(alloc.ports) for alloc in allocs) <= 1

    def teardown(self):
        """Whatever happened, it loads again, and with enough capacity every job gets its count."""
        tables = self.state.tables.values()
        self.state = decode_state(encode_record(r) for table in tables for r in table.values())
        for name in ("big1", "big2", "big3"):
            self.join(name, 100_000)
        for name in ("web", "api", "port"):
            group = static_port(80) * (name == "port")
            self.do(jobs.register, job(name, 3, group=group, FINAL=1))
        for _ in range(8):
            self.now += HOUR // 60
            for node in list(self.state.nodes.values()):
                self.report(node.name, fail=False)
        for record in self.state.jobs.values():
            running = [a for a in self.state.allocs_of_job(record.key) if a.wanted]
            assert sorted((a.index, a.version) for a in running) == [
                (index, record.version) for index in range(3)
            ]


def _report(alloc, fail):
    if alloc.desired != "run" or fail:
        return AllocReport(alloc.id, "failed" if fail else "complete")
    epoch = alloc.health.epoch if alloc.health else 0
    return AllocReport(alloc.id, "running", ready=True, healthy=True, health_epoch=epoch)


@pytest.mark.soak
def test_no_index_is_held_twice_no_node_is_overcommitted_and_every_job_can_run_again():
    options = settings(
        max_examples=trials(60, 1_000),
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(SchedulerMachine, settings=options)
