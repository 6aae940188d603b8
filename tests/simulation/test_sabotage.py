"""Each rule is broken on purpose, in a scenario written to show it, and its check must notice."""

import re

import pytest

from tests.simulation.jobs import CHECKED, START_FIRST, STICKY, STOP_FIRST, VOLUME, job
from tests.simulation.rules import RuleBroken
from tests.simulation.runs import play
from tests.simulation.scenario import SETTINGS
from tests.simulation.simulation import Simulation
from tests.support.soak import trials
from trimtab_agent.core import admission
from trimtab_server.control import jobs, nodes
from trimtab_server.control.liveness import Liveness
from trimtab_server.scheduler.placement import moves, placer
from trimtab_server.scheduler.queue.retries import RetryOnFreedNodes
from trimtab_server.scheduler.rebalance import load
from trimtab_server.scheduler.reconcile import claims, slots
from trimtab_server.scheduler.reconcile.service import ServiceReconciler
from trimtab_server.scheduler.schedule import Scheduler, SchedulerLimits
from trimtab_server.state import cluster
from trimtab_server.state.profile import Profile
from trimtab_server.state.resources import ResourceTable
from trimtab_shared.model.size import MEMORY

NEVER_MOVES = 'meta { trimtab_move = "never" }'


def too_much_work(sim):
    sim.join(memory=1000)
    sim.submit(job("web", 3, memory=600))


def a_join_with_a_slow_system_job(sim):
    sim.submit(job("logs", type="system", group=CHECKED, START=3), job("web", 1))
    sim.join()


def a_canary_is_promoted(sim):
    sim.join()
    update = "update {\n canary = 1\n auto_promote = true\n }"
    sim.deploy(job("web", 1, group=update))
    sim.submit(job("web", 1, group=update, V=2))


def a_drain(sim, group=CHECKED):
    first = sim.join()
    sim.deploy(job("web", 1, group=group, START=3))
    sim.join()
    sim.drain(first)


def a_drain_without_overlap(sim):
    a_drain(sim, STOP_FIRST)


def uneven_load(sim):
    sim.join(memory=2000)
    sim.deploy(*(job(f"small{n}", 1, memory=300, group=START_FIRST) for n in range(4)))
    sim.join(memory=2000)
    sim.deploy(job("large", 1, memory=1500, group=NEVER_MOVES))
    sim.join(memory=2000)


def a_wide_job(sim):
    sim.join()
    sim.submit(job("web", 300, cpu=10, memory=10))


def a_queue_and_then_capacity(sim):
    sim.join(memory=1000)
    sim.submit(job("first", 1, type="batch", memory=600, EXIT_AFTER=5))
    sim.submit(job("low", 1, memory=600, priority=40), job("high", 1, memory=600, priority=45))


def an_eviction_that_becomes_enough(sim):
    """Nothing can move, or the search for moves would try the waiting job again."""
    sim.join(memory=1000)
    sim.deploy(job("low", 1, memory=400, priority=10, group=NEVER_MOVES))
    sim.submit(job("first", 1, type="batch", memory=500, priority=90, EXIT_AFTER=5))
    sim.submit(job("high", 1, memory=800, priority=70))


def a_volume_whose_node_is_closed(sim):
    first = sim.join()
    sim.deploy(job("db", 1, group=VOLUME))
    sim.join()
    sim.do(nodes.set_eligibility, first.info.id, False)
    sim.do(jobs.stop_allocation, sim.wanted("db")[0].id)


def a_stopped_job_with_a_disk(sim):
    sim.join()
    sim.deploy(job("db", 1, group=STICKY))
    sim.do(jobs.deregister, "default", "db")


def release_early(txn, job, claim, _):
    claims._release_disk(txn, claim.alloc_id)


def any_move(search, group, source):
    """Sends the allocation to the most loaded node that has the capacity."""
    layout = search.layout
    alloc = layout.view(group).next_to_move(source)
    fullest = layout.load.used[MEMORY] == layout.load.used[MEMORY].max()
    return alloc and search.best_for(group, alloc, fullest)


def in_one_slice(scheduler, *args, run=Scheduler.run):
    """Empties the queue, however long that takes."""
    run(scheduler, *args)
    while scheduler.has_work:
        run(scheduler, args[0], since=len(args[0].steps))


# What is replaced, a scenario that shows it, and the complaint.
SABOTAGE = {
    "endless capacity": ((ResourceTable, "free_on", lambda *_: 10**9), too_much_work, "rule 1"),
    "no wait for system jobs": (
        (admission, "system_jobs_are_starting", lambda _: False),
        a_join_with_a_slow_system_job,
        "rule 2",
    ),
    "duplicates stay": (
        (slots, "_keep_one", lambda txn, profile, duplicates: duplicates[0]),
        a_canary_is_promoted,
        "rule 3",
    ),
    "moves end at once": ((moves, "_outcome", lambda *_: "done"), a_drain, "rule 4"),
    "every move starts first": (
        (Profile, "mobility", "start_first"),
        a_drain_without_overlap,
        "rule 5",
    ),
    "moves without gain": ((load, "_gain", any_move), uneven_load, "rule 6"),
    "no heartbeats": ((Liveness, "heard", lambda *_: None), Simulation.join, "rule 7"),
    "no reasons": ((ServiceReconciler, "_failure", lambda *_: None), too_much_work, "rule 8"),
    "no slices": ((Scheduler, "run", in_one_slice), a_wide_job, "rule 9"),
    "no retries": (
        (RetryOnFreedNodes, "start", lambda *_: None),
        an_eviction_that_becomes_enough,
        "waits, though",
    ),
    "no priorities": (
        (cluster, "queue_position", lambda key, _: key),
        a_queue_and_then_capacity,
        "is placed before",
    ),
    "an outdated index": (
        (cluster, "_reclaimability", lambda alloc: bool(alloc and alloc.wanted)),
        too_much_work,
        "movable capacity",
    ),
    "placement ignores claims": (
        (placer, "binding_claim", lambda *_: None),
        a_volume_whose_node_is_closed,
        r"without \d+ rows",
    ),
    "a disk is released early": (
        (claims, "_review", release_early),
        a_stopped_job_with_a_disk,
        "deletes the only copy",
    ),
}


def run(scenario):
    with Simulation(0, SETTINGS, SchedulerLimits(slice_effort=500, short_queue=0)) as sim:
        scenario(sim)
        sim.rest()


@pytest.mark.parametrize("name", SABOTAGE)
def test_a_rule_that_is_broken_on_purpose_is_caught(name, monkeypatch):
    sabotage, scenario, complaint = SABOTAGE[name]
    run(scenario)
    monkeypatch.setattr(*sabotage)
    with pytest.raises(RuleBroken, match=complaint):
        run(scenario)


def complaints(seeds):
    for seed in seeds:
        try:
            play(seed // 2, faults=True, full=bool(seed % 2))
        except RuleBroken as error:
            yield error


@pytest.mark.soak
@pytest.mark.parametrize("name", trials(["no heartbeats"], list(SABOTAGE)))
def test_generated_scenarios_catch_it_too_and_say_how_to_replay(name, monkeypatch):
    sabotage, _, complaint = SABOTAGE[name]
    monkeypatch.setattr(*sabotage)
    caught = next(error for error in complaints(range(1000)) if re.search(complaint, str(error)))
    assert "replay it with: python -m tests.simulation" in caught.__notes__[0]
