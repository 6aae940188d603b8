from tests.simulation.clock import now
from tests.simulation.jobs import CHECKED, DISTINCT, START_FIRST, STOP_FIRST, block, job
from trimtab_server.control import nodes
from trimtab_server.scheduler.reconcile.drain import drain_blockers


def drained(sim, host):
    sim.until(lambda: host.node.drain is None)
    return host.node.last_drain.status == "complete" and not host.engine.live


def stop_order(sim):
    return [process.spec.job.id for _, process in sim.rules.stops]


def test_a_single_allocation_that_is_slow_to_start_answers_throughout(sim):
    old = sim.join()
    sim.deploy(job("logs", type="system"), job("web", group=CHECKED, START=90, STOP=3))
    sim.join()
    sim.watch_answering("web")
    sim.drain(old)
    assert drained(sim, old)
    assert sim.fewest_answering("web") == 1
    assert stop_order(sim) == ["web", "logs"]
    assert sim.wanted("web")[0].move_reason == "drain: n1 is draining"


def test_it_is_done_only_when_a_slow_task_has_exited(sim):
    old = sim.join()
    sim.deploy(job("web", STOP=240))
    sim.join()
    sim.drain(old)
    sim.wait(200)
    assert drain_blockers(sim.state, old.node) == ["web.main[0]: it is stopping"]
    assert drained(sim, old)


def test_with_only_system_jobs_left_it_ends_at_once(sim):
    host = sim.join()
    sim.deploy(job("logs", type="system"))
    began = now()
    sim.drain(host, deadline=3600)
    assert drained(sim, host)
    assert now() - began < 1


def test_a_forced_drain_stops_system_jobs_last(sim):
    host = sim.join()
    sim.deploy(job("storage", type="system"), job("web", 2, STOP=30))
    sim.drain(host, deadline=-1)
    sim.wait(20)
    assert stop_order(sim) == ["web", "web"]
    assert drained(sim, host)


def test_ignore_system_leaves_system_jobs_running(sim):
    host = sim.join()
    sim.deploy(job("logs", type="system"))
    sim.drain(host, ignore_system=True)
    sim.rest()
    assert (host.node.last_drain.status, sim.spread()) == ("complete", [1])


def test_with_nowhere_to_go_it_keeps_running_and_says_why(sim):
    host = sim.join()
    sim.join(memory=50)
    sim.deploy(job("web"))
    sim.drain(host, deadline=3000)
    sim.wait(2990)
    assert sim.spread() == [1, 0]
    why = sim.why("web")
    assert "it has nowhere to go: memory: needs 100 MB, at most 50 free" in why.summary
    assert "with one more node like n1 in dc1, the drain would go on" in why.remedies
    assert drained(sim, host)
    assert sim.job("web").status == "pending"


def test_a_stop_first_group_waits_for_its_old_allocation_through_a_blocked_placement(sim):
    old = sim.join()
    sim.deploy(job("leader", group=STOP_FIRST, STOP=100))
    sim.drain(old, deadline=-1)
    sim.wait(10)
    sim.join()
    sim.wait(60)
    assert sim.spread() == [1, 0]
    assert sim.why("leader").notes == (
        "leader.main[0] on n2 waits for the previous allocation to exit",
    )
    sim.rest()
    assert sim.spread() == [0, 1]


def test_a_group_has_one_budget_across_all_draining_nodes(sim):
    old = [sim.join() for _ in range(3)]
    sim.deploy(job("web", 6, group=block("migrate", max_parallel=2)))
    sim.join()
    for host in old:
        sim.drain(host)
    assert len(sim.state.moves) == 2
    assert all(drained(sim, host) for host in old)
    assert sim.spread() == [0, 0, 0, 6]


def test_a_drain_is_outside_the_cluster_wide_cap(sim):
    old = sim.join()
    sim.deploy(*(job(f"s{n}", group=START_FIRST) for n in range(15)))
    sim.join()
    sim.drain(old)
    sim.until(lambda: len(sim.state.moves) == 15, within=1)  # they take a few slices


def test_a_drain_cancels_a_rebalance_move_in_its_way(sim):
    sim.join()
    other = sim.join()
    sim.deploy(job("web", 5, group=CHECKED, START=100))
    sim.join()
    sim.until(lambda: sim.state.moves)
    (move,) = sim.state.moves.values()
    assert sim.state.allocs[move.source].node != other.node.key
    sim.drain(other)
    assert sim.outcomes() == ["cancelled"]
    assert [move.reason for move in sim.state.moves.values()] == ["drain"]


def test_a_drain_preempts_as_a_new_placement_would(sim):
    old = sim.join(memory=100)
    sim.deploy(job("web", priority=80))
    sim.join(memory=100)
    sim.deploy(job("reports", priority=20))
    sim.drain(old)
    assert drained(sim, old)
    assert (sim.rules.evicted, sim.spread("web")) == (["reports.main[0]"], [0, 1])


def test_batch_work_runs_on_until_it_ends_or_the_deadline(sim):
    old = sim.join()
    sim.submit(job("short", type="batch", EXIT_AFTER=50), job("long", type="batch"))
    sim.join()
    sim.drain(old, deadline=100)
    sim.wait(90)
    assert (sim.job("short").status, sim.spread("long"), stop_order(sim)) == ("dead", [1, 0], [])
    assert drained(sim, old)
    sim.rest()
    assert sim.spread() == [0, 1]


def test_a_service_that_may_never_move_is_drained_with_a_warning_that_names_it(sim):
    old = sim.join()
    sim.deploy(job("db", group='meta { trimtab_move = "never" }', STOP=10))
    sim.join()
    sim.drain(old)
    sim.wait(5)
    assert sim.spread() == [1, 0]
    assert drained(sim, old)
    warning = 'Warning: db.main[0] is moved although trimtab_move is "never"'
    assert warning in [event.message for event in old.node.events]


def test_an_allocation_that_never_was_healthy_does_not_hold_a_drain_up(sim):
    old = sim.join()
    sim.submit(job("sick", group=CHECKED, START=10**6))
    sim.wait(10)
    sim.join()
    began = now()
    sim.drain(old)
    assert drained(sim, old)
    assert now() - began < 5


def test_a_replacement_that_fails_on_one_node_is_tried_on_another(sim):
    old = sim.join()
    sim.deploy(job("web", group=START_FIRST))
    sim.join(cpu=9000, memory=9000).engine.broken.add("web")
    sim.join()
    sim.watch_answering("web")
    sim.drain(old)
    assert drained(sim, old)
    assert (sim.outcomes(), sim.fewest_answering("web")) == (["failed", "done"], 1)


def test_distinct_hosts_holds_while_a_node_drains(sim):
    old, _ = sim.join(), sim.join()
    sim.deploy(job("web", 2, group=DISTINCT))
    sim.drain(old)
    sim.wait(600)
    assert sim.spread() == [1, 1]
    sim.join()
    assert drained(sim, old)


def test_cancelling_a_drain_calls_its_move_off(sim):
    old = sim.join()
    sim.deploy(job("web", group=CHECKED, START=60))
    before = sim.processes()
    sim.join()
    sim.drain(old)
    sim.wait(10)
    sim.do(nodes.cancel_drain, old.info.id, eligible=True)
    sim.rest()
    assert (sim.outcomes(), sim.processes()) == (["cancelled"], before)


def test_a_restart_of_either_side_resumes_it(sim):
    old = sim.join()
    sim.deploy(job("logs", type="system"), job("web", 3, STOP=8))
    sim.join()
    sim.watch_answering("web")
    sim.drain(old)
    sim.wait(12)
    sim.server.kill()
    sim.wait(30)
    sim.server.start()
    sim.wait(14)
    old.kill_agent()
    sim.wait(2)
    old.start()
    assert drained(sim, old)
    assert (sim.spread("web"), sim.fewest_answering("web")) == ([0, 3], 3)
