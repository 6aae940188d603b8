"""What scheduling costs, in counted work. Agents are left out, so that queues can be long."""

import re
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.simulation.jobs import DISTINCT, block, job, on_meta, static_port
from tests.simulation.recount import wrong_indexes
from trimtab_server.control import deployments, jobs, nodes
from trimtab_server.control.settings import initialise
from trimtab_server.control.timers import Timers
from trimtab_server.scheduler import schedule
from trimtab_server.scheduler.explain import remedies
from trimtab_server.scheduler.explain.why import why
from trimtab_server.scheduler.schedule import Scheduler, SchedulerLimits
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Unavailable
from trimtab_server.state.transaction import DecisionInputs, open_transaction
from trimtab_server.state.waiting import WaitingClasses
from trimtab_shared.link.messages import Hello
from trimtab_shared.model.allocation import AllocReport
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.node import DriverInfo, HostNetwork, NodeInfo

MOST_EFFORT = 20_000  # of one commit: 20 ms
ALL_AT_ONCE = block("update", max_parallel=0)


class SchedulerHarness:
    def __init__(self, **limits):
        self.state, self.now = State(), 10**18
        self.scheduler = Scheduler(self.state, SchedulerLimits(**limits))
        self.timers = Timers()
        self.do(initialise)

    def commit(self, command=lambda _: None):
        """Returns the effort of its slice."""
        self.now += 1000
        with open_transaction(self.state, DecisionInputs(self.now, seed=self.now)) as txn:
            command(txn)
            of_command = txn.effort
            self.scheduler.run(txn, self.timers.take(self.now))
            effort, plan = txn.effort - of_command, txn.plan()
        plan.apply(self.state)
        self.timers.set(plan.timers)
        return effort

    def do(self, command, *args, **options):
        """Returns the effort of each commit that follows from it, with those of short timers."""
        efforts = [self.commit(lambda txn: command(txn, *args, **options))]
        while self.scheduler.has_work or self.timers.wait(self.now) < 31 * SECOND:
            if not self.scheduler.has_work:
                self.now += max(0, self.timers.wait(self.now))
            efforts.append(self.commit())
            assert len(efforts) < 2000, "the scheduler never catches up"
        return efforts

    def join(self, count=1, memory=1000, **info):
        def join_all(txn):
            for _ in range(count):
                name = f"n{len(self.state.nodes)}"
                node = NodeInfo(
                    id=name,
                    name=name,
                    cpu=100_000,
                    memory_mb=memory,
                    disk_mb=10**6,
                    drivers={"raw_exec": DriverInfo()},
                    networks={"default": HostNetwork("127.0.0.1")},
                    **info,
                )
                nodes.join(txn, Hello(protocol=1, node=node, secret="", process=""))

        return self.do(join_all)

    def submit(self, *specs):
        return self.do(lambda txn: [jobs.register(txn, spec) for spec in specs])

    def report(self, allocs, status, **fields):
        def report_all(txn):
            for alloc in allocs:
                epoch = {"health_epoch": alloc.health.epoch} if alloc.health else {}
                report = AllocReport(alloc.id, status, **fields, **epoch)
                nodes.report(txn, alloc.node, [report])

        return self.do(report_all)

    def job(self, name):
        return self.state.job("default", name)

    def wanted(self, name):
        return [alloc for alloc in self.state.allocs_of_job(self.job(name).key) if alloc.wanted]

    def evaluations(self, name):
        return [each.status for each in self.state.evals.of(self.job(name).key).values()]


def alike(spec, count):
    return [replace(spec, id=f"{spec.id}{n}", name=f"{spec.id}{n}") for n in range(count)]


@pytest.fixture
def visited(monkeypatch):
    """The IDs of the jobs that have been reconciled."""
    ids, reconcile = [], schedule.reconcile
    monkeypatch.setattr(
        schedule,
        "reconcile",
        lambda txn, job, *rest: (ids.append(job.id), reconcile(txn, job, *rest)),
    )
    return ids


@pytest.mark.parametrize("needs", ["", DISTINCT, static_port(80)], ids=["size", "distinct", "port"])
def test_the_end_of_a_batch_run_costs_the_same_however_long_the_queue(needs):
    def effort_with(queued):
        cluster = SchedulerHarness(short_queue=0)
        cluster.join(4)
        cluster.submit(*alike(job("run", 1, type="batch", memory=1000, group=needs), 4 + queued))
        efforts = cluster.report(cluster.wanted("run0"), "complete")
        assert cluster.wanted("run4")
        assert len(cluster.state.waiting) == queued - 1
        return sum(efforts)

    short, long = effort_with(50), effort_with(2000)
    assert long <= 1.2 * short < 3000


def test_a_change_that_cannot_help_tries_no_waiting_job(visited):
    cluster = SchedulerHarness()
    cluster.join(2)
    cluster.submit(job("large", 2, type="batch", memory=800), job("small", 1, type="batch"))
    cluster.submit(
        *alike(job("wide", 1, memory=500), 40), *alike(job("gpu", 1, group=on_meta("gpu", "y")), 40)
    )
    visited.clear()
    cluster.report(cluster.wanted("large"), "running", ready=True)
    cluster.report(cluster.wanted("small"), "complete")
    cluster.join(memory=400)
    assert set(visited) <= {"large", "small"}
    cluster.join(memory=500)
    assert [name for name in visited if name not in ("large", "small")] == ["wide0"]


def test_an_evaluation_is_pending_until_its_turn():
    cluster = SchedulerHarness(slice_effort=200)
    cluster.join(memory=10_000)
    specs = job("low", 1, priority=10), job("high", 20, priority=90)
    cluster.commit(lambda txn: [jobs.register(txn, spec) for spec in specs])
    assert 0 < len(cluster.wanted("high")) < 20
    while len(cluster.wanted("high")) < 20:
        assert cluster.evaluations("high") == cluster.evaluations("low") == ["pending"]
        assert not cluster.wanted("low")
        cluster.commit()
    cluster.do(lambda _: None)
    assert cluster.evaluations("high") == cluster.evaluations("low") == ["complete"]


def test_a_large_job_is_placed_updated_and_stopped_in_bounded_commits():
    cluster = SchedulerHarness()
    cluster.join(50, memory=4000)

    def check(efforts, versions):
        assert max(efforts) < MOST_EFFORT
        assert sum(efforts) < 1_000_000
        numbers = (cluster.state.versions[a.version].number for a in cluster.wanted("web"))
        assert Counter(numbers) == versions

    check(cluster.submit(job("web", 1000, group=ALL_AT_ONCE)), {0: 1000})
    check(cluster.submit(job("web", 1000, group=ALL_AT_ONCE, priority=60)), {1: 1000})
    check(cluster.submit(job("web", 1000, group=ALL_AT_ONCE, V=2)), {2: 1000})
    assert {alloc.index for alloc in cluster.wanted("web")} == set(range(1000))
    check(cluster.do(jobs.deregister, "default", "web"), {})
    assert not wrong_indexes(cluster.state)


@pytest.mark.parametrize("kind", ["service", "system"])
def test_an_update_that_fits_nowhere_is_refused_in_bounded_commits(kind):
    cluster, count = SchedulerHarness(), {"service": 500, "system": None}[kind]
    cluster.join(500)
    cluster.submit(job("web", count, type=kind, memory=600, group=ALL_AT_ONCE))
    efforts = cluster.submit(job("web", count, type=kind, memory=1100, group=ALL_AT_ONCE))
    assert cluster.job("web").unplaced["main"].count == len(cluster.wanted("web")) == 500
    assert max(efforts) < MOST_EFFORT


def test_capacity_that_is_freed_between_slices_reaches_an_update_that_was_refused():
    cluster = SchedulerHarness(slice_effort=1, short_queue=0)
    cluster.join(20)
    cluster.submit(job("web", type="system", memory=300, priority=10, group=ALL_AT_ONCE))
    cluster.submit(job("run", 20, type="batch", memory=600))
    larger = job("web", type="system", memory=500, priority=10, group=ALL_AT_ONCE)
    cluster.commit(lambda txn: jobs.register(txn, larger))
    for _ in range(3):
        cluster.commit()
    assert cluster.evaluations("web")[-1] == "pending"
    first = min(cluster.wanted("run"), key=lambda alloc: alloc.node)
    cluster.report([first], "complete")
    current = cluster.job("web").version
    assert [a.node for a in cluster.wanted("web") if a.version == current] == [first.node]


def test_many_canaries_are_promoted_in_bounded_commits():
    cluster, update = SchedulerHarness(), block("update", max_parallel=1000, canary=1000)
    cluster.join(50, memory=4000)
    for version in (1, 2):
        cluster.submit(job("web", 1000, group=update, V=version))
        cluster.report(cluster.wanted("web"), "running", ready=True, healthy=True)
    deployment = cluster.state.deployments.latest(cluster.job("web").key)
    efforts = cluster.do(deployments.promote, deployment.id)
    assert [alloc.version for alloc in cluster.wanted("web")] == [deployment.version] * 1000
    assert max(efforts) < MOST_EFFORT


def test_an_unreachable_allocation_that_was_replaced_is_not_moved_when_its_node_returns():
    cluster = SchedulerHarness()
    cluster.join(meta={"gpu": "y"})
    cluster.submit(job("web", 1, memory=300, group=block("disconnect", lost_after="1h")))
    cluster.report(cluster.wanted("web"), "running", ready=True, healthy=True)
    [unreachable] = cluster.wanted("web")
    cluster.join(2)
    cluster.do(nodes.mark_down, unreachable.node, replacement_deferred=False)
    cluster.report(cluster.wanted("web")[1:], "running", ready=True, healthy=True)
    cluster.do(nodes.mark_up, unreachable.node)
    cluster.submit(job("large", 1, memory=800, group=on_meta("gpu", "y")))
    assert [alloc.status for alloc in cluster.wanted("web")] == ["unknown", "running"]
    assert not cluster.state.moves


@pytest.mark.parametrize("first", [100, 200])
def test_classes_keep_their_numbers_while_a_job_with_several_groups_waits(first):
    """A retry that spans commits keeps its place in each class by that number."""
    cluster = SchedulerHarness()
    spec, [other] = job("web", 1), job("web", 1, memory=200).groups
    cluster.submit(job("earlier", 1, memory=first))
    cluster.state.waiting_classes()
    cluster.submit(replace(spec, groups=(*spec.groups, replace(other, name="other"))))
    cluster.state.waiting_classes()
    cluster.do(jobs.deregister, "default", "earlier")

    def sizes():
        classes = cluster.state.waiting_classes().classes
        return {number: each.profile.size.memory for number, each in classes.items()}

    before = sizes()
    assert sorted(before.values()) == [100, 200]
    for _ in range(3):
        cluster.commit(lambda txn: txn.update(cluster.job("web")))
        assert sizes() == before


def test_a_long_queue_has_its_reasons_corrected_when_nodes_join():
    cluster = SchedulerHarness()
    cluster.join()
    cluster.submit(*alike(job("gpu", 1, memory=600, group=on_meta("gpu", "y")), 200))

    def reasons():
        waiting = (cluster.state.jobs[key] for key in cluster.state.waiting)
        return Counter(each.unplaced["main"].reason for each in waiting)

    assert reasons() == {"constraint": 200}
    efforts = cluster.join(2, meta={"gpu": "y"})
    assert reasons() == {"memory": 198}
    assert max(efforts) < MOST_EFFORT


def densely_full():
    cluster = SchedulerHarness()
    cluster.join(30, memory=4000)
    cluster.submit(job("small", 1200, memory=100, group=ALL_AT_ONCE))
    return cluster


def test_victims_that_stand_for_each_other_are_not_tried_in_every_combination():
    cluster = densely_full()
    efforts = cluster.submit(job("large", 50, memory=300, priority=80, group=ALL_AT_ONCE))
    assert sum(alloc.desired == "evict" for alloc in cluster.state.allocs.values()) == 150
    assert sum(efforts) < 50 * 1_500


def test_a_remedy_for_a_large_job_is_tried_only_in_part(monkeypatch):
    monkeypatch.setattr(remedies, "REMEDY_EFFORT", 5_000)
    monkeypatch.setattr(schedule, "TRIAL_SLICE", 5_000)
    cluster = densely_full()
    cluster.submit(job("large", 300, memory=300, group=ALL_AT_ONCE))
    with open_transaction(cluster.state, DecisionInputs(cluster.now, seed=0)) as txn:
        (group,) = why(txn, cluster.state.job("default", "large").key).groups
        assert txn.effort < 30_000
    assert re.fullmatch(
        r"with priority 60, \d+ allocations of `small` would be evicted "
        r"and at least \d+ more would be placed",
        group.remedies[0],
    )


def test_a_long_queue_is_classified_as_it_grows_and_not_when_capacity_is_freed(monkeypatch):
    cluster = SchedulerHarness()
    for number in range(60):
        cluster.submit(job(f"waits-{number}", 1))
    classified = []
    monkeypatch.setattr(WaitingClasses, "set", lambda _, key, *__: classified.append(key))
    cluster.state.waiting_classes()
    assert len(classified) <= 1


def test_a_trial_that_nobody_waits_for_ends_early(monkeypatch):
    monkeypatch.setattr(schedule, "TRIAL_SLICE", 5_000)
    cluster = densely_full()

    def checkpoint():
        if txn.effort > 3_000:
            raise Unavailable("the request was cancelled")

    with open_transaction(cluster.state, DecisionInputs(cluster.now, seed=0)) as txn:
        jobs.register(txn, job("large", 300, memory=300, priority=80))
        txn.checkpoint = checkpoint
        with pytest.raises(Unavailable):
            schedule.schedule(txn)
        assert txn.effort < 10_000
