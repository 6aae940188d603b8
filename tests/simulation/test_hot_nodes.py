"""Cooling hot nodes, placement that avoids them, and packing."""

import pytest
from msgspec.structs import replace

from tests.simulation.jobs import CHECKED, START_FIRST, STICKY, job
from trimtab_server.control import jobs, nodes, settings


def worker(name, cpu, **parts):
    """It reserves 100 of a node's 4,000 MHz, and uses `cpu`."""
    return job(name, **{"group": START_FIRST, "CPU": cpu, "MEMORY": 50} | parts)


def configure(sim, **values):
    current = sim.server.settings
    sim.server.settings = replace(current, rebalance=replace(current.rebalance, **values))
    sim.finish(sim.server.plane.reload(sim.server.settings))


def crowd(sim, *specs):
    """Runs the jobs on one node beside an empty one, with no moves for load."""
    configure(sim, tolerance=1e9)
    sim.use.measured = True
    sim.join()
    sim.deploy(*specs)
    sim.join()


def moved(sim):
    return [(sim.state.jobs[move.job].id, move.reason) for move, _ in sim.rules.moves]


def used(sim):
    return [round(100 * sim.use.shares(host)[0]) for host in sim.hosts]


def test_the_fewest_allocations_leave_a_hot_node_after_hot_for(sim):
    crowd(sim, *(worker(f"small{n}", 300) for n in range(9)), worker("large", 900))
    sim.watch_answering("large")
    sim.wait(270)
    assert not sim.state.moves
    assert not moved(sim)
    sim.wait(90)
    assert moved(sim) == [("large", "hot")]
    sim.rest()
    assert (used(sim), len(moved(sim)), sim.fewest_answering("large")) == ([68, 22], 1, 1)
    assert (
        sim.wanted("large")[0].move_reason == "hot: its node is hot, and it uses 900 MHz and 50 MB"
    )


def test_memory_and_the_hosts_own_use_make_a_node_hot_too(sim):
    crowd(sim, worker("busy", 600), worker("big", 10, MEMORY=1800), worker("big2", 10, MEMORY=1500))
    sim.rest()
    assert moved(sim) == [("big2", "hot")]
    sim.use.of_hosts[sim.hosts[0]] = 0.7
    sim.rest()
    assert moved(sim)[1:] == [("busy", "hot")]


def test_spikes_move_nothing_and_a_dip_does_not_restart_the_wait(sim):
    crowd(sim, worker("a", 1550), worker("b", 1550))

    def alternate(high, low):
        for _ in range(5):
            sim.use.of_slots["a.main[0]"] = 2400, 50
            sim.wait(high)
            sim.use.of_slots.clear()
            sim.wait(low)

    alternate(240, 240)
    assert not moved(sim)
    alternate(120, 10)
    assert len(moved(sim)) == 1


def test_an_allocation_that_would_overheat_any_node_is_named_and_stays(sim):
    crowd(sim, worker("hog", 3600), worker("idle", 5), worker("neighbour", 300))
    sim.rest()
    assert moved(sim) == [("neighbour", "hot")]
    plan = sim.rebalance(dry_run=True)
    assert [(stay.job_id, stay.why) for stay in plan.stays] == [
        ("hog", "index 0 uses 3,600 MHz and 50 MB on the hot node n1, and would overheat any node")
    ]
    shares = [(node.hot, round(node.used_cpu_before, 2), node.cpu_before) for node in plan.nodes]
    assert shares == [(True, 0.9, 0.05), (False, 0.07, 0.025)]
    why = sim.why("hog")
    assert why.use == ('task "main" uses 3,600 of its 100 MHz and 50 of its 100 MB',)
    assert why.notes[0].endswith("stays because it would overheat any node")
    assert "hot" in next(each.detail for each in why.nodes if each.nodes == ("n1",))


@pytest.mark.parametrize("destination", ["busy", "unknown", "ineligible"])
def test_work_goes_only_to_a_node_that_is_known_to_stay_cool(sim, destination):
    crowd(sim, *(worker(name, 900) for name in "abcd"))
    other = sim.hosts[1]
    if destination == "busy":
        sim.use.of_hosts[other] = 0.52  # it would be under the mark, but not well under
    elif destination == "unknown":
        sim.use.without_samples.add(other)
    else:
        sim.do(nodes.set_eligibility, other.info.id, False)
    sim.rest()
    assert not moved(sim)
    stays = sim.rebalance(dry_run=True).stays
    assert [stay.why.rpartition(", but ")[2] for stay in stays] == [
        "no node that it fits on would stay cool"
    ] * 4
    sim.use.of_hosts.clear()
    sim.use.without_samples.clear()
    sim.do(nodes.set_eligibility, other.info.id, True)
    sim.rest()
    assert used(sim) == [68, 22]


def test_groups_that_may_not_move_stay_on_a_hot_node(sim):
    crowd(sim, worker("db", 1800, group=STICKY), worker("lone", 1800, group=""))
    sim.rest()
    assert not moved(sim)
    assert "stays because it must stop before it starts" in sim.why("lone").notes[0]


def test_a_host_that_is_busy_booting_takes_its_share(sim):
    sim.use.measured, sim.use.uptime = True, 60
    sim.join()
    sim.deploy(worker("web", 100, count=2))
    sim.use.of_hosts[sim.join()] = 1
    sim.wait(60)
    assert sim.spread() == [1, 1]


def test_hot_zero_turns_it_off(sim):
    crowd(sim, worker("a", 1800), worker("b", 1800))
    configure(sim, hot=0)
    sim.rest()
    assert not moved(sim)
    assert sim.rebalance(dry_run=True).nodes[0].used_cpu_before == pytest.approx(0.9)


def test_neither_distribution_nor_load_sends_work_back_even_after_a_restart(sim):
    sim.use.measured = True
    first, _ = sim.join(), sim.join()
    sim.deploy(worker("web", 700, count=2, group=CHECKED))
    sim.use.of_hosts[first] = 0.7
    sim.rest()
    assert sim.spread("web") == [0, 2]
    sim.use.of_hosts[first] = 0.6  # with one of them it would be just under the mark
    sim.server.kill()
    sim.use.without_samples.add(first)
    sim.server.start()
    sim.rest()
    sim.use.without_samples.clear()
    sim.rest()
    assert len(moved(sim)) == 1
    assert "too busy" in sim.rebalance(dry_run=True).stays[0].why
    del sim.use.of_hosts[first]
    sim.rest()
    assert sim.spread("web") == [1, 1]


def test_placement_takes_a_hot_node_only_when_no_other_has_capacity(sim):
    sim.use.measured = True
    hot, _ = sim.join(), sim.join()
    sim.use.of_hosts[hot] = 0.9
    sim.wait(330)
    sim.deploy(job("web", 3, memory=1000))
    assert sim.spread("web") == [0, 3]
    sim.deploy(job("web", 3, memory=1000, V=2))
    sim.rest()
    assert sim.spread("web") == [0, 3]
    sim.deploy(job("more", 3, memory=1000))
    sim.wait(5)
    assert sim.spread("more") == [2, 1]


@pytest.mark.parametrize(
    ("specs", "spread"),
    [
        ([worker(f"w{n}", 100) for n in range(6)], [0, 0, 6]),
        ([worker(f"w{n}", 800) for n in range(6)], [0, 3, 3]),  # four would be near the mark
        ([worker("web", 10, count=6)], [0, 2, 4]),  # never all on one host
        ([worker(f"w{n}", 10, group=STICKY if n < 3 else START_FIRST) for n in range(6)], [2] * 3),
    ],
)
def test_binpack_empties_nodes_as_far_as_use_and_distribution_allow(sim, specs, spread):
    sim.use.measured = True
    sim.join(), sim.join(), sim.join()
    sim.deploy(*specs)
    sim.wait(30)
    sim.do(settings.apply_request, {"scheduler_algorithm": "binpack"})
    sim.rest()
    assert sorted(sim.spread()) == spread


def test_binpack_packs_what_is_left_after_jobs_stop(sim):
    sim.do(settings.apply_request, {"scheduler_algorithm": "binpack"})
    sim.join(), sim.join()
    sim.deploy(*(worker(f"w{n}", 10, memory=1500) for n in range(4)))
    for host in sim.hosts:
        sim.do(jobs.deregister, "default", host.engine.live[0].spec.job.id)
    sim.rest()
    assert (sorted(sim.spread()), len(moved(sim))) == ([0, 2], 1)
