"""What an autoscaler is told, and what happens to a group that does as it is told."""

from itertools import count, pairwise

import pytest

from tests.simulation.clock import now
from tests.simulation.jobs import CHECKED, DISTINCT, STICKY, block, job, on_meta, static_port
from tests.simulation.simulation import Simulation
from tests.support.soak import trials
from trimtab_server.control import capacity as advisor
from trimtab_server.control import jobs, nodes
from trimtab_server.control.collect import collect
from trimtab_server.scheduler.capacity import shrink
from trimtab_server.scheduler.capacity.assess import RemovalScope
from trimtab_server.state.changes import update_allocation
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.capacity import LEAVING_KEY
from trimtab_shared.model.node import HostVolume


def capacity(sim):
    return sim.finish(sim.server.plane.capacity.read(timeout_seconds=100))


def needed(sim):
    return {(c.node_class, c.datacenter): c.needed for c in capacity(sim).classes if c.needed}


def removable(sim):
    return [node.name for node in capacity(sim).removable]


def unplaceable(sim):
    return {work.job_id: work.count for work in capacity(sim).unplaceable}


def terminate(sim, *hosts):
    """As a lifecycle hook has it: drain, wait for the last exit, and cut the power."""
    for host in hosts:
        sim.do(nodes.start_drain, host.info.id, 10 * MINUTE, meta={LEAVING_KEY: "true"})
    sim.until(lambda: not any(host.node.drain for host in hosts))
    for host in hosts:
        assert not host.engine.live
        host.lose_power()
    sim.until(lambda: all(host.node.left for host in hosts))


def test_five_allocations_of_450_mb_need_three_nodes_of_1000(sim):
    sim.join(memory=1000)
    sim.submit(job("web", 7, memory=450))
    assert sim.job("web").unplaced["main"].count == 5
    for left in (3, 2, 1):
        assert (capacity(sim).needed, removable(sim)) == (left, [])
        sim.join(memory=1000)
    assert capacity(sim).needed == 0
    assert not sim.job("web").unplaced


@pytest.mark.parametrize(("namespace", "more"), [("", 1), ("default", 0)])
def test_a_new_node_has_the_configured_volumes_and_no_dynamic_one(sim, namespace, more):
    host, volumes = sim.join(memory=1000), {"pg": HostVolume("/pg", namespace=namespace)}
    host.change(host_volumes=volumes)
    sim.until(lambda: host.node.info.host_volumes == volumes)
    volume = block('volume "v"', type="host", source="pg", read_only=True)
    sim.submit(job("reader", 2, memory=600, group=volume))
    sim.until(lambda: sim.wanted("reader"))
    assert (capacity(sim).needed, unplaceable(sim)) == (more, {} if more else {"reader": 1})
    assert ("one more node" in str(sim.why("reader"))) == bool(more)


def test_of_three_nodes_with_an_allocation_each_only_one_can_go(sim):
    for _ in range(3):
        sim.join(memory=1000)
    sim.deploy(job("web", 3, memory=300))
    assert len(removable(sim)) == 1


def test_room_is_kept_to_lose_the_largest_node(sim):
    sim.join(memory=4000)
    sim.deploy(job("web", 1, memory=900), job("api", 1, memory=900))
    for _ in range(4):
        sim.join(memory=1000)
    assert len(removable(sim)) == 2


def test_no_room_is_kept_for_work_that_could_not_use_it(sim):
    sim.join(meta={"first": "yes"})
    sim.deploy(job("pinned", 1, job=on_meta("first", "yes")))
    sim.join()
    assert removable(sim) == ["n2"]


@pytest.mark.parametrize(
    ("sites", "group"),
    [
        ([{"datacenter": name} for name in "aaab"], ""),
        ([{"meta": {"rack": name}} for name in "aaab"], block("spread", attribute="${meta.rack}")),
    ],
    ids=["datacenter", "spread"],
)
def test_a_group_keeps_its_datacenters_and_its_spread(sim, sites, group):
    for site in sites:
        sim.join(**site)
    sim.deploy(job("web", 4, group=group))
    assert len(found := removable(sim)) == 2
    assert "n4" not in found


def test_a_group_keeps_two_hosts(sim):
    for name in ("n1", "n2"):
        sim.join(name, meta={"disk": "fast"})
    sim.deploy(job("web", 2, job=on_meta("disk", "fast")))
    assert removable(sim) == []


@pytest.mark.parametrize(("used", "expected"), [(1200, 2), (1500, 0)])
def test_no_removal_brings_a_node_near_the_hot_mark(sim, used, expected):
    sim.use.measured = True
    for _ in range(4):
        sim.join()
    sim.deploy(job("web", 4, CPU=used, MEMORY=50))
    sim.wait(300)
    assert len(removable(sim)) == expected


def test_a_hot_node_asks_for_one_node_until_its_work_has_somewhere_to_go(sim):
    sim.use.measured = True
    sim.join()
    sim.deploy(job("web", 4, group=CHECKED, CPU=900, MEMORY=50))
    sim.wait(200)
    assert capacity(sim).needed == 0
    sim.wait(200)
    assert capacity(sim).needed == 1
    sim.join()
    assert (capacity(sim).needed, removable(sim)) == (0, [])
    sim.rest()
    assert (capacity(sim).needed, removable(sim)) == (0, [])


@pytest.mark.parametrize("cause", ["its host", "one allocation", "work that stays"])
def test_a_hot_node_that_no_new_node_would_cool_asks_for_none(sim, cause):
    sim.use.measured = True
    host = sim.join()
    sim.use.of_hosts[host] = 0.85 * (cause == "its host")
    group = STICKY if cause == "work that stays" else CHECKED
    cpu, count = {"its host": (100, 2), "one allocation": (3500, 1)}.get(cause, (1800, 2))
    sim.deploy(job("web", count, group=group, CPU=cpu, MEMORY=50))
    sim.wait(400)
    assert sim.server.plane.inputs().use.hot
    assert capacity(sim).needed == 0


def test_asking_changes_nothing(sim):
    sim.join(memory=1000)
    sim.deploy(job("web", 7, memory=450))
    before = {kind: dict(table) for kind, table in sim.state.tables.items()}
    assert capacity(sim).needed == 3
    assert before == sim.state.tables


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ([job("logs", type="system", memory=200), job("web", 4, memory=450)], 3),
        ([job("once", type="sysbatch", memory=200), job("web", 5, memory=450)], 2),
        ([job("web", 5, group=DISTINCT)], 4),
        ([job(name, 1, group=static_port(80)) for name in "abc"], 2),
        ([job("web", 9, cpu=2000)], 4),
        ([job(f"j{n}", 1, memory=mb) for n, mb in enumerate((1000, 500, 500, 1000))], 2),
        ([job("web", 41, memory=510)], 40),
    ],
    ids=["system", "sysbatch", "distinct_hosts", "port", "cpu", "packing", "many"],
)
def test_nodes_needed_follows_the_rules_of_placement(sim, specs, expected):
    sim.join(memory=1000)
    sim.submit(*specs)
    assert (capacity(sim).needed, unplaceable(sim)) == (expected, {})


def test_work_that_no_new_node_could_hold_is_reported_apart(sim):
    host = sim.join(memory=1000)
    sim.do(nodes.apply_meta, host.info.id, {"by": "hand"})
    sim.submit(
        job("logs", type="system", memory=200),
        job("huge", 2, memory=900),
        job("gpu", 1, job=on_meta("gpu", "yes")),
        job("labelled", 2, group=DISTINCT, job=on_meta("by", "hand")),
        job(
            "pinned",
            2,
            group=DISTINCT + block("constraint", attribute="${node.unique.name}", value="n1"),
        ),
        job("site", 3, group=block("constraint", distinct_property="${node.datacenter}")),
        job("web", 2, memory=450),
        job("probe", type="system", memory=900, priority=45),
    )
    assert capacity(sim).needed == 1
    expected = {"huge": 2, "gpu": 1, "labelled": 1, "pinned": 1, "site": 2, "probe": 1}
    assert unplaceable(sim) == expected


def test_the_reason_for_unplaceable_work_counts_no_hypothetical_node(sim):
    sim.join(memory=1000)
    sim.submit(job("web", 7, memory=450), job("huge", 1, memory=5000))
    (work,) = capacity(sim).unplaceable
    assert work.why.endswith("needs 5000 MB, at most 100 free on 1 node")


def test_each_class_is_asked_for_its_own_work_and_the_commonest_for_the_rest(sim):
    sim.join(memory=1000, node_class="gpu", meta={"gpu": "yes"})
    sim.join(memory=1000, node_class="plain", datacenter="a")
    sim.join(memory=1000, node_class="plain", datacenter="b")
    sim.submit(job("train", 3, memory=1000, job=on_meta("gpu", "yes")), job("web", 6, memory=1000))
    assert needed(sim) == {("gpu", "dc1"): 2, ("plain", "a"): 2, ("plain", "b"): 2}


def test_a_group_that_launches_the_wrong_size_is_not_asked_again(sim):
    sim.join(memory=4000)
    sim.submit(job("big", 2, memory=3000))
    assert capacity(sim).needed == 1
    small = sim.join(memory=1000)
    assert (capacity(sim).needed, unplaceable(sim)) == (0, {"big": 1})
    terminate(sim, small)
    assert capacity(sim).needed == 0


def test_a_kind_that_has_scaled_to_zero_is_remembered_over_a_restart(sim):
    terminate(sim, sim.join(memory=1000, node_class="spot"))
    sim.submit(job("web", 3, memory=450))
    assert needed(sim) == {("spot", "dc1"): 2}
    sim.finish(collect(sim.server.plane.writer, force=True))
    sim.server.kill()
    sim.server.start()
    sim.until(lambda: sim.server.listening)
    assert not sim.state.nodes
    assert needed(sim) == {("spot", "dc1"): 2}


def test_a_drain_with_nowhere_to_go_needs_nodes_for_all_of_its_work(sim):
    host = sim.join(memory=1000)
    sim.deploy(job("web", 2, memory=450, group=CHECKED))
    sim.drain(host)
    assert capacity(sim).needed == 1


def test_work_for_which_moves_are_making_room_needs_no_node(sim):
    sim.join(memory=1000)
    sim.join(memory=1000)
    sim.deploy(job("small", 2, memory=400, group=CHECKED, START=20))
    sim.submit(job("big", 1, memory=900))
    assert sim.state.holds
    assert (capacity(sim).needed, removable(sim), unplaceable(sim)) == (0, [], {})


@pytest.mark.parametrize(
    "anchor",
    [
        job("anchor", 1, group=STICKY),
        job("anchor", 1, type="batch"),
        job("anchor", 1, group='meta { trimtab_move = "never" }'),
        job("anchor", 1, group=block("migrate", max_parallel=0)),
        job("anchor", 1, job=on_meta("first", "yes")),
    ],
    ids=["stateful", "batch", "never", "no_budget", "constraint"],
)
def test_a_node_whose_work_may_not_move_is_never_removable(sim, anchor):
    sim.join(meta={"first": "yes"})
    sim.submit(anchor, job("logs", type="system"))
    for _ in range(3):
        sim.join()
    sim.deploy(job("web", 4))
    assert sorted(removable(sim)) == ["n3", "n4"]  # n2 stays, in case n1 is lost


@pytest.mark.parametrize(
    ("move", "wrote_data", "expected"),
    [("start_first", False, ["n1"]), ("start_first", True, []), ("stop_first", False, [])],
)
def test_no_removal_loses_the_data_of_a_group_of_one_or_interrupts_its_service(
    sim, move, wrote_data, expected
):
    sim.join(node_class="worker")
    sim.deploy(job("cache", 1, group=CHECKED + block("meta", trimtab_move=move)))
    (alloc,) = sim.state.allocs.values()
    sim.do(lambda txn: update_allocation(txn, alloc, wrote_data=wrote_data))
    sim.join()
    sim.join()
    advice = sim.finish(sim.server.plane.capacity.read(100, RemovalScope("worker")))
    assert [node.name for node in advice.removable] == expected


def test_the_cheapest_nodes_go_first(sim):
    for name, number in (("three", 3), ("one", 1), ("none", 0), ("two", 2)):
        sim.join(name, meta={"instance_id": f"i-{name}"})
        if number:
            near = block("affinity", attribute="${node.unique.name}", value=name, weight=100)
            sim.submit(*(job(f"{name}{n}", 1, job=near) for n in range(number)))
    found = [(node.instance_id, node.allocations) for node in capacity(sim).removable]
    assert found == [("i-none", 0), ("i-one", 1)]


def test_a_node_that_has_left_does_not_make_its_finished_batch_work_run_again(sim):
    first = sim.join()
    sim.submit(job("report", 1, type="batch", EXIT_AFTER=5))
    sim.until(lambda: sim.job("report").status == "dead")
    second = sim.join()
    terminate(sim, first)
    sim.wait(120)
    assert [alloc.status for alloc in sim.allocs("report")] == ["complete"]
    assert list(sim.state.members()) == [second.node]


def test_many_nodes_that_leave_together_are_no_outage(sim):
    hosts = [sim.join() for _ in range(5)]
    terminate(sim, *hosts[1:])
    assert not any(node.replacement_deferred for node in sim.state.nodes.values())


class Group:
    """Every minute it follows the two gauges. A new host takes a while to boot."""

    def __init__(self, sim):
        self.sim = sim
        self.hosts = []
        self._names = (f"g{number}" for number in count())

    def launch(self):
        self.hosts.append(self.sim.join(next(self._names), memory=2000))

    def follow(self, minutes):
        """Gives the sizes that it went through."""
        sizes = [len(self.hosts)]
        for _ in range(minutes):
            answer = capacity(self.sim)
            for _ in range(answer.needed):
                self.sim.wait(self.sim.random.uniform(5, 30))
                self.launch()
            going = [h for h in self.hosts if h.name in {node.name for node in answer.removable}]
            terminate(self.sim, *going)
            self.hosts = [host for host in self.hosts if host not in going]
            self.sim.wait(60)
            sizes.append(len(self.hosts))
        return sizes


def test_a_group_that_follows_the_gauges_grows_shrinks_and_comes_to_rest(sim):
    group = Group(sim)
    group.launch()
    sim.submit(job("logs", type="system", memory=200), job("web", 3, memory=450, group=CHECKED))
    sim.submit(job("huge", 1, memory=5000))
    assert group.follow(3) == [1] * 4

    sim.submit(job("web", 30, memory=450, group=CHECKED))
    assert group.follow(20) == [1] + [8] * 20
    assert sim.answering("web") == 30

    sim.submit(job("web", 6, memory=450, group=CHECKED))
    assert group.follow(20) == [8] + [3] * 20  # two hold it, and one may be lost
    assert sim.answering("web") == 6

    sim.do(jobs.deregister, "default", "web")
    assert group.follow(2)[-1] == 0
    sim.submit(job("web", 5, memory=450, group=CHECKED))
    assert group.follow(3) == [0, 2, 2, 2]


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(trials(4, 200)))
def test_with_any_mix_of_work_a_group_never_grows_again_once_it_has_shrunk(seed):
    with Simulation(seed) as sim:
        group, pick = Group(sim), sim.random.choice
        group.launch()
        job_options = [
            {"memory": pick([150, 300, 450, 700, 1100]), "group": pick([CHECKED, "", DISTINCT])}
            for _ in range(4)
        ]
        for most in (8, 3):
            counts = [sim.random.randint(1, most) for _ in job_options]
            sim.submit(
                *(job(f"j{n}", counts[n], **options) for n, options in enumerate(job_options))
            )
            sizes = group.follow(12)
            steps = [after - before for before, after in pairwise(sizes) if after != before]
            assert steps == sorted(steps, key=lambda step: step < 0), sizes
            assert len(set(sizes[-6:])) == 1, sizes
            assert [sim.answering(f"j{n}") for n in range(4)] == counts


def test_one_answer_removes_as_many_nodes_as_the_limit_on_moves_allows(sim, monkeypatch):
    for _ in range(12):
        sim.join()
    sim.deploy(job("web", 12, memory=10, cpu=10))
    monkeypatch.setattr(shrink, "MOST_MOVES", 5)
    assert len(removable(sim)) == 5


def test_a_reader_does_not_wait_for_an_answer_that_cannot_come_in_time(sim, monkeypatch):
    monkeypatch.setattr(advisor, "PAUSE_RATIO", 1_000)
    sim.join(memory=1000)
    first = capacity(sim)
    sim.submit(job("web", 7, memory=450))
    asked = now()
    assert sim.finish(sim.server.plane.capacity.read(timeout_seconds=10)) == first
    assert now() - asked < 1
    assert capacity(sim).needed == 3
