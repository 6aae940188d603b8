"""Work that fits nowhere: moves first, and eviction where no move helps."""

from tests.simulation.jobs import CHECKED, START_FIRST, STICKY, block, job, on_meta, static_port
from trimtab_server.control import jobs, settings


def homes(sim, name):
    return sorted(host.name for host, _ in sim.processes(name))


def test_one_move_makes_room_and_nothing_is_evicted(sim):
    sim.join(memory=1000)
    sim.join(memory=1000)
    sim.deploy(job("a", memory=400, group=START_FIRST), job("b", memory=400, group=START_FIRST))
    sim.watch_answering("a")
    sim.watch_answering("b")
    sim.submit(job("large", memory=900, priority=90))
    assert sim.job("large").unplaced["main"].summary == "moves are making room on 1 node"
    sim.rest()
    assert homes(sim, "a") == homes(sim, "b") != homes(sim, "large") != []
    assert (sim.outcomes(), sim.rules.evicted) == (["done"], [])
    assert (sim.fewest_answering("a"), sim.fewest_answering("b")) == (1, 1)


def test_the_freed_capacity_is_held_against_work_that_comes_later(sim):
    sim.join(memory=1000)
    sim.join(memory=1000)
    sim.deploy(job("a", memory=400, group=START_FIRST), job("b", memory=400, group=START_FIRST))
    sim.submit(job("large", memory=900), job("latecomer", memory=500))
    sim.rest()
    assert (len(sim.processes("large")), len(sim.processes("latecomer"))) == (1, 0)


def test_one_large_allocation_moves_rather_than_two_small_ones(sim):
    sim.join(memory=1000, meta={"at": "home"})
    sim.deploy(job("small", 2, memory=200), job("medium", memory=400, group=START_FIRST))
    sim.join(memory=500)
    sim.submit(job("new", memory=600))
    sim.until(lambda: sim.processes("new"))
    assert [move.group for move, _ in sim.rules.moves] == ["main"]
    assert homes(sim, "medium") == ["n2"]


def test_work_of_higher_priority_is_not_moved_for_lower(sim):
    sim.join(memory=1000)
    sim.join(memory=1000)
    sim.deploy(job("a", memory=400, group=START_FIRST), job("b", memory=400, group=START_FIRST))
    sim.submit(job("large", memory=900, priority=40))
    sim.rest()
    assert (sim.outcomes(), sim.job("large").status) == ([], "pending")


def test_a_move_frees_a_static_port(sim):
    sim.join(meta={"edge": "yes"})
    sim.deploy(job("old", group=START_FIRST + static_port(80)))
    sim.join()
    sim.submit(job("proxy", group=static_port(80) + on_meta("edge", "yes")))
    sim.rest()
    assert (homes(sim, "old"), homes(sim, "proxy"), sim.rules.evicted) == (["n2"], ["n1"], [])


def test_it_evicts_once_a_move_has_failed(sim):
    hosts = [sim.join(memory=1000), sim.join(memory=1000)]
    sim.deploy(job("a", memory=400, group=START_FIRST), job("b", memory=400, group=START_FIRST))
    for host in hosts:
        host.engine.broken |= {"a", "b"}
    sim.submit(job("large", memory=900, priority=90))
    sim.until(lambda: sim.processes("large"), within=10)
    assert (sim.outcomes()[0], len(sim.rules.evicted)) == ("failed", 1)


def test_it_evicts_once_moves_have_taken_a_minute(sim):
    sim.join(memory=1000)
    sim.join(memory=1000)
    sim.deploy(*(job(name, memory=400, group=CHECKED, START=200) for name in "ab"))
    sim.submit(job("large", memory=900, priority=90))
    sim.wait(59)
    assert not sim.rules.evicted
    sim.until(lambda: sim.processes("large"), within=5)
    sim.rest()
    assert [len(sim.processes(name)) for name in "ab"] == [1, 1]


def test_priority_90_evicts_the_one_cheapest_victim(sim):
    sim.join(memory=1000)
    sim.deploy(
        job("logs", type="system", priority=10, memory=200),
        job("db", priority=10, memory=200, group=STICKY),
        job("cheap", priority=20, memory=200),
        job("dear", 2, priority=50, memory=200),
    )
    sim.deploy(job("urgent", priority=90, memory=200))
    assert sim.rules.evicted == ["cheap.main[0]"]
    (victim,) = sim.allocs("cheap")
    assert (victim.desired, victim.evicted_by) == ("evict", sim.wanted("urgent")[0].id)
    assert 'evicted by job "urgent"' in victim.reason


def test_system_jobs_and_stateful_groups_are_no_victims_of_a_service(sim):
    sim.join(memory=1000)
    sim.deploy(
        job("logs", type="system", priority=1, memory=500),
        job("db", priority=1, memory=500, group=STICKY),
    )
    sim.submit(job("urgent", priority=100))
    sim.rest()
    assert (sim.rules.evicted, sim.job("urgent").status) == ([], "pending")


def test_a_victim_must_be_ten_lower(sim):
    sim.join(memory=100)
    sim.deploy(job("old", priority=50))
    sim.submit(job("new", priority=59))
    assert not sim.rules.evicted
    sim.submit(job("new", priority=60))
    assert sim.rules.evicted == ["old.main[0]"]


def test_a_victim_runs_again_when_capacity_returns(sim):
    sim.join(memory=100)
    sim.deploy(job("old"))
    sim.deploy(job("new", priority=90))
    assert sim.job("old").status == "pending"
    sim.do(jobs.deregister, "default", "new")
    sim.until(lambda: sim.processes("old"), within=1)


def test_several_victims_add_up_and_no_more_go_than_needed(sim):
    sim.join(cpu=12_000)
    sim.deploy(job("small", 12, cpu=1000, priority=10, STOP=4))
    sim.deploy(job("large", cpu=10_000, priority=90))
    assert len(sim.rules.evicted) == 10
    assert (len(sim.processes("small")), len(sim.processes("large"))) == (2, 1)


def test_victims_for_cpu_memory_and_a_port_add_up(sim):
    sim.join(cpu=1000, memory=1000)
    sim.deploy(
        job("busy", cpu=700, memory=10),
        job("hungry", cpu=10, memory=700),
        job("listening", cpu=10, memory=10, group=static_port(443)),
        job("bystander", cpu=10, memory=10),
    )
    sim.deploy(job("new", cpu=600, memory=600, priority=90, group=static_port(443)))
    assert sorted(sim.rules.evicted) == ["busy.main[0]", "hungry.main[0]", "listening.main[0]"]


def test_victims_for_disk_add_up(sim):
    sim.join()  # with 100,000 MB
    sim.deploy(job("small", 10, group=block("ephemeral_disk", size=10_000)))
    sim.deploy(job("large", priority=90, group=block("ephemeral_disk", size=35_000)))
    assert (len(sim.rules.evicted), len(sim.processes("large"))) == (4, 1)


def test_a_group_with_several_allocations_is_evicted_before_one_with_a_single_allocation(sim):
    sim.join(memory=1000)
    sim.deploy(job("lone", memory=400), job("many", 3, memory=200))
    sim.deploy(job("new", memory=400, priority=90))
    assert [name.partition(".")[0] for name in sim.rules.evicted] == ["many", "many"]


def test_a_new_system_job_is_placed_on_a_full_node(sim):
    sim.join(memory=1000)
    sim.deploy(job("web", 5, memory=200))
    sim.deploy(job("logs", type="system", memory=150))
    assert (len(sim.rules.evicted), sim.spread("logs")) == (1, [1])


def test_a_system_job_evicts_another_only_as_a_last_resort(sim):
    sim.join(memory=300)
    sim.deploy(job("minor", type="system", priority=1), job("web", 2, priority=80))
    sim.deploy(job("major", type="system", priority=90, memory=200))
    assert sorted(sim.rules.evicted) == ["web.main[0]", "web.main[1]"]
    sim.deploy(job("vital", type="system", priority=90))
    assert sim.rules.evicted[2:] == ["minor.main[0]"]


def test_turning_preemption_on_places_what_was_waiting(sim):
    key = "preemption_config.service_scheduler_enabled"
    sim.do(settings.apply_request, {key: False})
    sim.join(memory=200)
    sim.deploy(job("reports", 2))
    sim.submit(job("web", memory=200, priority=90))
    assert sim.why("web").remedies[0] == (
        "preemption is off for service jobs; with it on, "
        "2 allocations of `reports` would be evicted and 1 more would be placed"
    )
    sim.do(settings.apply_request, {key: True})
    assert len(sim.wanted("web")) == 1


def test_no_move_is_given_the_capacity_of_an_allocation_that_runs_until_its_update_has_a_place(sim):
    sim.join(memory=400)
    sim.deploy(job("web", memory=400))
    sim.join(memory=700)
    sim.deploy(job("other", memory=400))
    sim.submit(job("web", memory=600))
    sim.wait(590)
    assert sim.job("web").status == "pending"
    sim.rest()
    assert (homes(sim, "web"), homes(sim, "other"), sim.outcomes()) == (["n1"], ["n2"], [])
    assert sim.deployment("web").status == "failed"
