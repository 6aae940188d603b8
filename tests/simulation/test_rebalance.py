from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.simulation.clock import now
from tests.simulation.jobs import (
    CHECKED,
    DISTINCT,
    START_FIRST,
    STICKY,
    STOP_FIRST,
    block,
    job,
    on_meta,
)
from trimtab_server.control import nodes, settings


def test_six_allocations_spread_over_two_new_nodes_in_four_moves(sim):
    sim.join()
    sim.deploy(job("web", 6, group=CHECKED, START=3))
    sim.watch_answering("web")
    sim.join()
    sim.join()
    sim.rest()
    assert sim.spread() == [2, 2, 2]
    assert sim.outcomes() == ["done"] * 4
    assert sim.fewest_answering("web") == 6
    assert sorted(alloc.index for alloc in sim.wanted("web")) == list(range(6))


def test_three_allocations_go_from_two_one_to_one_each(sim):
    sim.join()
    sim.join()
    sim.deploy(job("web", 3))
    sim.rest()
    assert sorted(sim.spread()) == [1, 2]
    sim.join()
    sim.rest()
    assert sim.spread() == [1, 1, 1]
    assert sim.outcomes() == ["done"]


def test_a_pair_splits_when_a_second_datacenter_appears(sim):
    sim.join()
    sim.join()
    sim.deploy(job("web", 2))
    sim.join(datacenter="dc2")
    sim.rest()
    assert sim.spread()[2] == 1
    (moved,) = (alloc for alloc in sim.wanted("web") if alloc.move_reason)
    assert moved.move_reason == "spread: evens its group over datacenters"


def test_groups_of_one_even_out_and_the_sticky_one_stays(sim):
    old = sim.join()
    sim.deploy(job("db", group=STICKY), *(job(f"s{n}", group=CHECKED) for n in range(7)))
    sim.join()
    plan = sim.rebalance(dry_run=True)
    assert [(stay.job_id, stay.why) for stay in plan.stays] == [
        ("db", "it is stateful: it has a sticky disk")
    ]
    assert [(n.allocations_before, n.allocations_after) for n in plan.nodes] == [(8, 4), (0, 4)]
    sim.rest()
    assert sim.spread() == [4, 4]
    assert [host for host, _ in sim.processes("db")] == [old]


def test_an_empty_node_that_joins_twenty_at_8_percent_gets_its_share(sim):
    for _ in range(20):
        sim.join(cpu=10_000, memory=10_000)
    sim.deploy(*(job(f"s{n}", group=START_FIRST) for n in range(160)))
    sim.join(cpu=10_000, memory=10_000)
    sim.rest(quiet=120)
    assert sim.spread()[-1] == 7
    assert len(sim.outcomes()) == 7


def test_an_allocation_leaves_a_node_that_breaks_its_constraint_without_downtime(sim):
    first = sim.join(meta={"tier": "web"})
    sim.deploy(job("web", group=on_meta("tier", "web") + CHECKED, START=20))
    sim.deploy(job("agent", type="system", group=on_meta("tier", "web")))
    sim.watch_answering("web")
    sim.do(nodes.apply_meta, first.info.id, {"tier": "db"})
    sim.rest()
    assert (sim.spread("web"), sim.spread("agent")) == ([1], [0])
    assert "it stays because no other node can take it" in sim.why("web").notes[0]
    sim.join(meta={"tier": "web"})
    sim.rest()
    assert (sim.spread("web"), sim.spread("agent")) == ([0, 1], [0, 1])
    assert sim.fewest_answering("web") == 1
    assert sim.wanted("web")[0].move_reason.startswith("constraint")


def test_a_replacement_that_fails_leaves_the_source_alone_and_backs_off(sim):
    sim.join()
    sim.deploy(job("web", 2))
    before = sim.processes("web")
    bad = sim.join()
    bad.engine.broken.add("web")
    sim.wait(600)
    tries = [process.since for host, process in sim.rules.starts if host is bad]
    gaps = [round(later - earlier, -1) for earlier, later in pairwise(tries)]
    assert gaps == [30, 60, 120, 240]
    assert sim.processes("web") == before
    bad.engine.broken.clear()
    sim.rest()
    assert sim.spread() == [1, 1]


def test_a_stop_first_group_moves_only_while_another_allocation_is_healthy(sim):
    sim.join()
    sim.deploy(job("lone", group=STOP_FIRST, memory=1000), job("pair", 2, group=STOP_FIRST, STOP=5))
    sim.watch_answering("pair")
    sim.join()
    sim.rest()
    assert (sim.spread("lone"), sim.spread("pair")) == ([1, 0], [1, 1])
    assert sim.fewest_answering("pair") == 1


def test_an_allocation_that_was_stopped_to_move_finds_its_destination_held(sim):
    sim.join(memory=200)
    sim.deploy(job("pair", 2, group=STOP_FIRST, STOP=4))
    sim.join(memory=200)
    sim.until(lambda: sim.rules.stops)
    assert sim.spread("pair") == [2, 0]  # The source is still exiting.
    sim.submit(job("latecomer", memory=200, priority=45))
    sim.rest()
    assert (sim.spread("pair"), sim.outcomes()) == ([1, 1], ["done"])


def test_a_stop_first_move_that_fails_returns_to_the_reservation_that_was_kept(sim):
    sim.join(memory=200)
    sim.deploy(job("pair", 2, group=STOP_FIRST))
    sim.submit(job("eager", group=on_meta("no", "such")))
    sim.join().engine.broken.add("pair")
    sim.until(lambda: sim.outcomes() == ["failed"])
    sim.wait(5)
    assert sim.spread("pair") == [2, 0]


def test_a_large_allocation_that_tips_any_node_over_is_not_moved(sim):
    for _ in range(3):
        sim.join()
    sim.deploy(job("large", cpu=3000, memory=3000), job("small", 2))
    sim.rest()
    sim.wait(3600)
    assert sim.outcomes() == []


def test_swapping_a_nearly_full_node_for_an_identical_one_ends_at_a_fixed_point(sim):
    old = sim.join()
    sim.join()
    sim.deploy(*(job(f"s{n}", cpu=400, memory=400) for n in range(18)))
    sim.join()
    sim.drain(old)
    sim.rest()
    assert sim.spread() == [0, 9, 9]
    assert len(sim.outcomes()) == 9


def test_a_group_that_is_slow_to_start_is_not_moved_before_it_is_healthy(sim):
    sim.join()
    sim.submit(job("slow", 2, group=CHECKED, START=200))
    sim.join()
    sim.until(lambda: sim.state.moves)
    assert now() > 200


def test_moves_keep_to_the_cluster_wide_cap(sim):
    sim.join()
    sim.deploy(*(job(f"s{n}", 2, cpu=50, memory=50) for n in range(25)))
    sim.join()
    sim.until(lambda: sim.state.moves)
    assert len(sim.state.moves) == 10
    sim.rest(quiet=60)
    assert sim.spread() == [25, 25]


@pytest.mark.parametrize("commit_seconds", [0.1, 0.2, 0.3, 0.45, 0.7, 1.1])
def test_a_pass_goes_on_when_a_move_ends_in_the_commit_that_tries_the_next(sim, commit_seconds):
    sim.join()
    sim.deploy(job("web", 6))
    sim.server.commit_seconds = commit_seconds
    sim.join()
    sim.join()
    progress = sim.server.plane.rebalancer.progress
    while not progress().finished:  # other commits keep the queue from being empty
        sim.submit(job("busy", 0, AT=now()))
    assert [move.status for move in progress().moves] == ["done"] * 4


def test_a_pass_plans_anew_when_new_work_takes_the_capacity_that_it_counted_on(sim):
    sim.join(memory=2000)
    sim.deploy(job("web", 3, memory=400, group=CHECKED, START=20))
    for tier in "abc":
        sim.join(memory=500, meta={"tier": tier})
    sim.until(lambda: sim.state.moves)
    progress = sim.server.plane.rebalancer.progress
    (promised,) = (host for host in sim.hosts if host.name == progress().moves[1].destination)
    sim.submit(job("db", memory=400, group=on_meta("tier", promised.info.meta["tier"])))
    sim.until(lambda: progress().finished)
    assert [move.status for move in progress().moves] == ["done", "cancelled", "done"]


def test_an_operator_has_time_to_see_their_pass_end_before_the_next_begins(sim):
    sim.join()
    sim.deploy(job("web", 2, group=CHECKED, START=30), job("api", 2))
    sim.join()
    rebalancer = sim.server.plane.rebalancer
    sim.finish(rebalancer.request(sim.job("web").key, False))
    sim.until(lambda: sim.outcomes())
    sim.wait(2)
    progress = rebalancer.progress()
    assert (progress.running, [move.job_id for move in progress.moves]) == (False, ["web"])
    sim.wait(60)
    assert sim.spread("api") == [1, 1]


def test_an_operators_pass_sees_through_the_moves_of_the_one_that_it_ends(sim):
    sim.join()
    sim.deploy(job("web", 2, group=CHECKED, START=20))
    sim.join()
    sim.until(lambda: sim.state.moves)
    assert not sim.rebalance().moves
    progress = sim.server.plane.rebalancer.progress
    sim.until(lambda: progress().finished)
    assert [move.status for move in progress().moves] == ["done"]


def test_a_pass_for_one_job_does_not_put_the_others_off_until_the_next_interval(sim):
    sim.join()
    sim.deploy(job("web", 6, group=CHECKED, START=3), job("db", group=STICKY))
    sim.join()
    sim.join()
    sim.until(lambda: sim.state.moves)
    sim.finish(sim.server.plane.rebalancer.request(sim.job("db").key, False))
    sim.until(lambda: sim.spread("web") == [2, 2, 2], within=120)


def test_a_move_outlives_the_server(sim):
    sim.join()
    sim.deploy(job("web", 2, group=CHECKED, START=20))
    sim.join()
    sim.until(lambda: sim.state.moves)
    sim.server.kill()
    sim.wait(60)
    sim.server.start()
    sim.rest()
    assert sim.spread() == [1, 1]
    assert len(sim.rules.starts) == 3


def test_spread_targets_and_affinities_are_followed_and_restored(sim):
    targets = "\n".join(block(f'target "{dc}"', percent=p) for dc, p in (("dc1", 75), ("dc2", 25)))
    spread = f'spread {{\n attribute = "${{node.datacenter}}"\n {targets} }}\n'
    fast = block("affinity", attribute="${meta.disk}", value="ssd")
    sim.join()
    sim.deploy(job("web", 8, group=spread), job("cache", group=fast + START_FIRST))
    sim.join(datacenter="dc2", meta={"disk": "ssd"})
    sim.rest()
    assert (sim.spread("web"), sim.spread("cache")) == ([6, 2], [0, 1])


def test_an_allocation_is_moved_so_that_another_group_can_split(sim):
    sim.join(memory=1000)
    sim.deploy(job("pair", 2, memory=400))
    sim.do(nodes.set_eligibility, "id-n1", False)
    sim.join(memory=500)
    sim.deploy(job("small", memory=200, group=DISTINCT + START_FIRST))
    sim.do(nodes.set_eligibility, "id-n1", True)
    sim.rest()
    assert (sim.spread("pair"), sim.spread("small")) == ([1, 1], [1, 0])


def test_binpack_fills_nodes_and_does_not_even_their_load(sim):
    sim.do(settings.apply_request, {"scheduler_algorithm": "binpack"})
    sim.join()
    sim.join()
    sim.deploy(*(job(f"s{n}", group=START_FIRST) for n in range(6)))
    sim.rest()
    assert sorted(sim.spread()) == [0, 6]
    sim.do(settings.apply_request, {"scheduler_algorithm": "spread"})
    sim.wait(60)
    assert sim.spread() == [3, 3]


def test_with_rebalance_off_only_an_operator_starts_a_pass(sim):
    current = sim.server.settings
    off = replace(current, rebalance=replace(current.rebalance, enabled=False))
    sim.finish(sim.server.plane.reload(off))
    sim.join()
    sim.deploy(job("web", 4))
    sim.join()
    sim.rest()
    assert sim.spread() == [4, 0]
    assert len(sim.rebalance().moves) == 2
    assert sim.server.plane.rebalancer.progress().running
    sim.rest()
    assert sim.spread() == [2, 2]
    assert [move.status for move in sim.server.plane.rebalancer.progress().moves] == ["done"] * 2
