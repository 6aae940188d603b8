"""Placing tasks that reserve whole cores."""

from tests.simulation.jobs import job
from tests.support.jobs import shell_job
from trimtab_shared.jobspec import read_job


def pinned(name, cores, priority=50, **parts):
    text = shell_job(name, job=f"priority = {priority}", **parts)
    return read_job(text.replace("cpu    = 50", f"cores = {cores}"), "job.hcl").check().job


def test_cores_are_counted_and_take_their_share_of_the_cpu(sim):
    sim.join("four", cpu=4000, reservable_cores=(0, 1, 2, 3))
    sim.join("older", cpu=100)  # its agent offers no cores
    sim.submit(pinned("db", 1, count=3))
    sim.submit(job("small", cpu=600), job("large", cpu=1100))
    sim.submit(pinned("late", 1))
    assert [len(sim.allocs(name)) for name in ("db", "small", "large", "late")] == [3, 1, 0, 0]
    assert "1 whole core, 400 MHz free" in "".join(node.detail for node in sim.why("late").nodes)
    sim.submit(job("small", cpu=600, count=0))
    sim.until(lambda: not sim.job("late").unplaced)


def test_a_core_takes_more_mhz_on_a_faster_node(sim):
    sim.join("slow", cpu=2000, reservable_cores=(0, 1))
    sim.join("fast", cpu=6000, reservable_cores=(0, 1))
    sim.submit(pinned("db", 1, type="system"))
    fleet = sim.state.fleet
    assert sorted(fleet.resources.free(row).cpu for row in fleet.rows.values()) == [1000, 3000]


def test_a_system_job_evicts_enough_cpu_for_its_cores(sim):
    sim.join(cpu=4000, reservable_cores=(0, 1, 2, 3))
    sim.deploy(job("filler", count=8, cpu=500, memory=10, priority=10))
    sim.submit(pinned("db", 2, type="system", priority=90))
    sim.until(lambda: sim.spread("db") == [1] and sim.spread("filler") == [4])
