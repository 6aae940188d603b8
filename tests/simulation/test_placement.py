"""System jobs, ports, failures that are tried again, and the reasons for a refusal."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.simulation.jobs import CHECKED, DISTINCT, block, job, on_meta, static_port
from trimtab_server.control import jobs, nodes
from trimtab_server.scheduler import schedule
from trimtab_server.state.records.history import HistoryEntry
from trimtab_shared.model.node import DriverInfo


def test_three_system_jobs_are_up_before_a_waiting_service_fills_a_new_node(sim):
    system = [job(name, type="system", memory=200, group=CHECKED, START=8) for name in "abc"]
    sim.submit(job("web", 50, memory=100), *system)
    for _ in range(5):
        host = sim.join(memory=1000)
        sim.until(lambda host=host: len(host.engine.live) == 7)
        since = {process.spec.job.id: process.since for process in host.engine.live}
        assert since["web"] >= max(since[name] for name in "abc") + 8
    assert not sim.rules.evicted


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize(("group", "warm_up"), [(CHECKED, 8), ("", 1)], ids=["checks", "none"])
def test_a_system_job_that_was_up_before_a_reboot_is_waited_for_again(
    sim, group, warm_up, restarts
):
    host = sim.join()
    logs = job("logs", type="system", group=group, restarts=restarts, START=8)
    sim.deploy(logs, job("web", restarts=restarts))
    sim.engine_seconds = 2  # for so long, all that is known of its exit is that it has happened
    host.lose_power()
    host.start()
    sim.until(lambda: len(host.engine.live) == 2)
    since = {process.spec.job.id: process.since for process in host.engine.live}
    assert since["web"] >= since["logs"] + warm_up


def test_a_system_job_keeps_its_capacity_across_its_own_update(sim):
    sim.join(memory=1000)
    sim.deploy(job("logs", type="system", memory=500, STOP=20))
    sim.submit(job("web", 10, priority=100))
    sim.deploy(job("logs", type="system", memory=500, STOP=20, V=2))
    assert [process.launch.env["V"] for _, process in sim.processes("logs")] == ["2"]
    assert (len(sim.processes("web")), sim.rules.evicted) == (5, [])


def test_other_work_does_not_wait_for_a_system_job_that_fails(sim):
    sim.submit(job("logs", type="system", BROKEN=1), job("web"))
    sim.join()
    sim.until(lambda: sim.processes("web"), within=5)


def test_waiting_for_system_jobs_ends_and_is_not_held_against_a_deployment(sim):
    update = block("update", healthy_deadline="30s")
    sim.submit(job("logs", type="system", group=CHECKED, START=10**6), job("web", group=update))
    sim.join()
    sim.wait(115)
    assert not sim.processes("web")
    sim.until(lambda: sim.deployment("web").status == "successful", within=30)


def test_a_system_job_whose_port_is_taken_names_it_and_blocks_no_other_job(sim):
    sim.join()
    sim.deploy(job("first", type="system", group=static_port(9100)))
    sim.join(meta={"new": "yes"})
    sim.submit(job("second", type="system", group=static_port(9100)))
    sim.deploy(job("web", 2))
    assert sim.job("second").unplaced["main"].summary == "port 9100 is taken on 2 nodes"
    (verdict,) = sim.why("second").nodes
    assert (verdict.nodes, verdict.detail) == (("n1", "n2"), "port 9100: taken by first.main")


def test_an_update_starts_only_when_the_old_allocation_has_freed_its_port(sim):
    sim.join()
    sim.deploy(job("web", group=static_port(80), STOP=30))
    sim.submit(job("web", group=static_port(80), V=2))
    sim.rest()
    (_, old), (_, new) = sim.rules.starts
    assert new.since >= old.since + 30


def test_a_record_that_cannot_be_scheduled_blocks_no_other_job(sim, monkeypatch):
    def reconcile(txn, record, *refusals):
        real(txn, record, *refusals)
        assert record.id != "cursed"

    real, logged = schedule.reconcile, []
    monkeypatch.setattr(schedule, "reconcile", reconcile)
    monkeypatch.setattr(sim.rules, "fault", logged.append)
    sim.submit(job("cursed"), job("web"))
    sim.join()
    assert (len(sim.wanted("cursed")), len(sim.wanted("web"))) == (0, 1)
    assert "could not schedule job cursed" in logged[0]["message"]
    monkeypatch.setattr(schedule, "reconcile", real)
    sim.until(lambda: sim.processes("cursed"), within=11)


def test_two_owners_of_an_index_are_repaired(sim):
    sim.join()
    sim.deploy(job("web", 2))
    sim.server.kill()
    first, second = sim.wanted("web")
    sim.server.overwrite(replace(second, index=first.index))
    sim.server.start()
    sim.rest()
    assert sorted(alloc.index for alloc in sim.wanted("web")) == [0, 1]
    assert first.id in {alloc.id for alloc in sim.wanted("web")}


def test_a_stopped_allocation_is_replaced_on_another_node(sim):
    sim.join(cpu=9000, memory=9000)
    sim.join()
    sim.deploy(job("web"))
    sim.do(jobs.stop_allocation, sim.wanted("web")[0].id)
    sim.wait(5)
    assert sim.spread() == [0, 1]


def test_a_failing_service_is_rescheduled_with_growing_delays(sim):
    sim.join()
    policy = block("reschedule", delay="10s", delay_function="exponential", max_delay="60s")
    sim.submit(job("web", group=policy, BROKEN=1))
    sim.until(lambda: len(sim.rules.starts) == 6)
    starts = [process.since for _, process in sim.rules.starts]
    assert [round(later - earlier) for earlier, later in pairwise(starts)] == [10, 20, 40, 60, 60]


def test_attempts_are_counted_through_a_wait_for_capacity(sim):
    sim.join(memory=100)
    policy = block("reschedule", attempts=2, interval="24h", delay="5s", unlimited=False)
    sim.submit(*(job(f"b{n}", type="batch", group=policy, BROKEN=1) for n in range(4)))
    sim.rest()
    assert len(sim.rules.starts) == 4 * 3
    assert "its reschedule block allows no more attempts" in sim.why("b0").notes[0]


def test_many_crash_looping_groups_leave_a_bounded_history(sim):
    sim.join()
    policy = block("reschedule", delay="5s", delay_function="constant")
    sim.submit(job("web", 8, group=policy, BROKEN=1))
    sizes = []
    for _ in range(2):
        sim.wait(400)
        # The history has a bound of its own.
        sizes.append(sum(kind != HistoryEntry.KIND for _, kind, _ in sim.server.snapshot()))
    assert len(sim.rules.starts) > 1000
    assert max(sizes) < 100
    assert len(sim.hosts[0].disk) < 50
    assert not [e for e in sim.state.evals.values() if e.status == "pending"]


def test_a_batch_job_that_is_registered_again_and_again_leaves_a_bounded_history(sim):
    sim.join()
    for number in range(120):
        sim.submit(job("report", type="batch", EXIT_AFTER=1, N=number))
        sim.until(lambda: sim.job("report").status == "dead")
    assert len(sim.rules.starts) == 120
    assert len(sim.server.snapshot()) < 90


def test_finished_batch_work_is_not_run_again_when_its_node_goes(sim):
    host = sim.join()
    sim.submit(job("report", 2, type="batch", EXIT_AFTER=1))
    sim.join()
    sim.wait(5)
    host.lose_power()
    sim.rest()
    sim.do(nodes.forget, host.info.id)
    sim.wait(60)
    assert (len(sim.rules.starts), host.node.left) == (2, True)
    host.secret = "its state was lost"
    host.start()
    sim.rest()
    assert (len(sim.rules.starts), host.node.is_open) == (2, True)


def test_why_says_what_is_wrong_with_a_driver(sim):
    sim.join("off", drivers={"raw_exec": DriverInfo(False, False, "not enabled")})
    sim.join("without", drivers={})
    sim.submit(job("web"))
    assert {verdict.nodes: verdict.detail for verdict in sim.why("web").nodes} == {
        ("off",): "driver raw_exec: not enabled",
        ("without",): "driver raw_exec: the node has none",
    }


def test_why_gives_each_kind_of_node_its_reason_and_checks_its_remedies(sim):
    sim.join("worker-1", memory=4000, node_class="worker", meta={"gpu": "yes"})
    sim.deploy(job("hog", memory=2760))
    for name in ("small-1", "small-2"):
        sim.join(name, memory=2000, meta={"gpu": "no"})
    spare = sim.join("spare", memory=3000, meta={"gpu": "yes"})
    sim.do(nodes.set_eligibility, spare.info.id, False)
    sim.submit(job("train", memory=3000, priority=45, group=on_meta("gpu", "yes")))
    why = sim.why("train")
    assert {verdict.nodes: verdict.detail for verdict in why.nodes} == {
        ("small-1", "small-2"): 'constraint ${meta.gpu} = yes: the node has "no"',
        ("spare",): "the node is ineligible",
        ("worker-1",): "memory: needs 3000 MB, 1240 free",
    }
    assert why.remedies == (
        "with priority 60, 1 allocation of `hog` would be evicted and 1 more would be placed",
        "with node spare eligible, 1 more would be placed",
        "with one more node of class worker in dc1, 1 more would be placed",
        "with one more node like spare in dc1, 1 more would be placed",
        "with memory = 1240 for task main, 1 more would be placed",
    )
    assert sim.job("train").status == "pending"
    assert all(alloc.wanted for alloc in sim.allocs("hog"))


def test_why_names_the_nodes_that_a_system_job_is_missing_from(sim):
    sim.join()
    sim.join("tiny", memory=50)
    sim.submit(job("logs", type="system"))
    why = sim.why("logs")
    assert (why.wanted, why.placed, why.unplaced) == (2, 1, 1)
    assert why.nodes[1].nodes == ("tiny",)
    assert why.nodes[1].detail == "memory: needs 100 MB, 50 free"


def test_distinct_hosts_leaves_allocations_waiting_until_a_node_joins(sim):
    sim.join()
    sim.submit(job("web", 2, group=DISTINCT))
    assert sim.job("web").unplaced["main"].reason == "distinct_hosts"
    sim.join()
    assert sim.job("web").status == "running"
