"""Each phase of a deployment against each event. Version 1 is stable, and version 2 is new."""

import pytest

from tests.simulation.clock import now
from tests.simulation.jobs import CHECKED, STOP_FIRST, block, job
from tests.simulation.rules import RuleBroken
from tests.simulation.scenario import QUICK, RETRY, SETTINGS
from tests.simulation.simulation import Simulation
from trimtab_server.control import deployments, jobs
from trimtab_server.scheduler.reconcile.group import GroupReconciler
from trimtab_server.state import catalogue
from trimtab_server.state.errors import Refused


def web(count, version, *, memory=100, group=CHECKED, env=(), **update):
    group += RETRY + block("migrate", **QUICK)
    group += block("update", **QUICK | {"progress_deadline": "90s"} | update)
    return job("web", count, group=group, memory=memory, START=5, V=version, **dict(env))


def version_of(process):
    return int(process.launch.env["V"])


def versions(sim):
    return sorted(version_of(process) for _, process in sim.processes("web"))


def operate(sim, command, *args):
    sim.do(command, sim.deployment("web").id, *args)


@pytest.fixture
def sim():
    with Simulation(settings=SETTINGS) as simulation:
        for _ in range(3):
            simulation.join(memory=1000)
        yield simulation


# Phases.


def canary(sim, count):
    sim.submit(web(count, 2, canary=1))
    sim.until(lambda: sim.deployment("web").groups["main"].healthy)


def rejected(sim, count):
    canary(sim, count)
    operate(sim, deployments.fail)


def rolling(sim, count):
    sim.submit(web(count, 2))
    sim.wait(1)


def paused(sim, count):
    rolling(sim, count)
    operate(sim, deployments.pause, True)
    sim.wait(10)


def failed(sim, count):
    rolling(sim, count)
    operate(sim, deployments.fail)
    sim.wait(10)


def reverting(sim, count):
    """Version 2 was promoted by hand, and has two allocations in service when it fails."""
    sim.deploy(web(count, 1, canary=1, auto_revert=True))
    sim.until(lambda: not sim.deployment("web").active)
    sim.submit(web(count, 2, canary=1, auto_revert=True))
    sim.until(lambda: sim.deployment("web").groups["main"].healthy)
    operate(sim, deployments.promote)
    sim.until(lambda: sim.deployment("web").groups["main"].healthy == 2)
    operate(sim, deployments.fail)


# Events. Each strikes this process, or its host.


def scale(sim, host, process):
    count = process.spec.group.count + 1
    if sim.deployment("web").active:
        with pytest.raises(Refused, match="job scaling blocked due to active deployment"):
            sim.do(jobs.scale, "default", "web", "main", count)
    else:
        sim.do(jobs.scale, "default", "web", "main", count)


def drain(sim, host, process):
    sim.drain(host)
    sim.until(lambda: not host.node.drain, within=120)


def forced_drain(sim, host, process):
    sim.drain(host, -1)


def alloc_stop(sim, host, process):
    sim.do(jobs.stop_allocation, process.spec.id)


def crash(sim, host, process):
    host.engine.end(process, 1)


def lost_node(sim, host, process):
    host.lose_power()


def eviction(sim, host, process):
    """From every host, so that no allocation is left to show which version served."""
    sim.submit(job("urgent", type="system", priority=90, memory=1000))
    sim.until(lambda: not sim.processes("web"), within=70)
    sim.do(jobs.deregister, "default", "urgent")


def rebalance(sim, host, process):
    sim.join(memory=4000)
    sim.rebalance()


def new_version(sim, host, process):
    sim.submit(web(process.spec.group.count, 3))


def server_restart(sim, host, process):
    sim.server.kill()
    sim.wait(120)
    sim.server.start()
    sim.until(lambda: sim.server.listening)


OUTCOMES = {
    canary: "running",
    rejected: "failed",
    rolling: "successful",
    paused: "paused",
    failed: "failed",
    reverting: "successful",
}
HARMLESS = (scale, drain, rebalance, new_version, server_restart)
HARMFUL = (forced_drain, alloc_stop, crash, lost_node, eviction)


def table():
    """A count of 1 has no allocation of version 1 left once a rolling update has begun."""
    for phase in OUTCOMES:
        for event in (*HARMLESS, *HARMFUL):
            aimed = event in (drain, *HARMFUL) and event is not eviction
            for count in (1, 3) if phase in (canary, rejected) else (3,):
                for struck in (1, 2) if aimed and phase is not rejected else (1,):
                    name = f"{phase.__name__}-{event.__name__}-count {count}-version {struck}"
                    yield pytest.param(phase, event, count, struck, id=name)


@pytest.mark.parametrize(("phase", "event", "count", "struck"), list(table()))
def test_a_deployment_holds(sim, phase, event, count, struck):
    sim.deploy(web(count, 1))
    phase(sim, count)
    sim.wait(0.5)
    sim.watch_answering("web")
    starts = len(sim.rules.starts)
    event(sim, *next(each for each in sim.processes("web") if version_of(each[1]) == struck))
    sim.wait(60)
    sim.rest(quiet=40)

    status = "successful" if event is new_version else OUTCOMES[phase]
    assert sim.deployment("web").status == status
    if event in HARMLESS:
        assert sim.fewest_answering("web") >= count - 1
    count += event is scale and status == "failed"
    started = [p for _, p in sim.rules.starts[starts:] if p.spec.job.id == "web"]
    if event is new_version:
        assert versions(sim) == [3] * count
    elif phase is canary:
        assert versions(sim) == [1] * count + [2]
        assert all(p.spec.assignment.canary for p in started if version_of(p) == 2)
    elif phase is rolling:
        assert versions(sim) == [2] * count
    elif phase in (rejected, reverting):
        assert versions(sim) == [1] * count
        assert phase is reverting or 2 not in map(version_of, started)
    else:
        assert (len(versions(sim)), versions(sim).count(2) <= 1) == (count, True)


def test_the_last_old_allocation_of_a_paused_update_is_replaced_by_its_own_version(sim):
    sim.deploy(web(2, 1))
    paused(sim, 2)
    alloc_stop(sim, *next(each for each in sim.processes() if version_of(each[1]) == 1))
    sim.wait(30)
    assert versions(sim) == [1, 2]


def test_a_rejected_canary_does_not_serve_after_scaling_to_zero_and_back(sim):
    sim.deploy(web(1, 1))
    rejected(sim, 1)
    for count in (0, 1, 0, 1, 0, 1, 0, 2):
        sim.do(jobs.scale, "default", "web", "main", count)
        sim.wait(10)
    assert versions(sim) == [1, 1]


@pytest.mark.parametrize("count", [1, 3])
def test_a_failed_update_does_not_serve_after_scaling_to_zero_and_back(sim, count):
    sim.deploy(web(count, 1))
    failed(sim, count)
    for each in (0, 1, 0, 1, 0, 1, 0, 3):
        sim.do(jobs.scale, "default", "web", "main", each)
        sim.wait(10)
    assert (versions(sim), sim.deployment("web").status) == ([1, 1, 1], "failed")
    sim.deploy(web(3, 3))
    sim.rest()
    assert versions(sim) == [3, 3, 3]


@pytest.mark.parametrize(("percent", "broken"), [(30, False), (100, False), (30, True)])
def test_a_rejected_system_canary_gives_way_to_the_previous_version(sim, percent, broken):
    def logs(version, **env):
        update = block("update", canary=percent, progress_deadline="90s", **QUICK)
        return job("web", type="system", group=CHECKED + update, START=5, V=version, **env)

    sim.deploy(logs(1))
    sim.watch_answering("web")
    sim.submit(logs(2, BROKEN=1) if broken else logs(2))
    if broken:
        sim.until(lambda: sim.deployment("web").status == "failed", within=200)
    else:
        sim.until(lambda: sim.deployment("web").groups["main"].caught_up)
        operate(sim, deployments.fail)
    sim.wait(120)
    assert (versions(sim), sim.fewest_answering("web")) == ([1, 1, 1], 2)
    assert sim.deployment("web").status == "failed"
    assert not any(alloc.canary for alloc in sim.wanted("web"))


def test_a_stopped_job_starts_again_without_its_old_version(sim):
    sim.deploy(web(2, 1))
    sim.do(jobs.deregister, "default", "web")
    sim.deploy(web(2, 2, canary=1))
    assert (versions(sim), sim.deployment("web").status) == ([2, 2], "successful")


def test_a_system_canary_that_is_stopped_stays_a_canary(sim):
    def logs(version):
        update = block("update", canary=100, max_parallel=3, **QUICK)
        return job("web", type="system", group=update, V=version)

    sim.deploy(logs(1))
    sim.deploy(logs(2))
    alloc_stop(sim, *sim.processes()[0])
    sim.wait(30)
    assert [alloc.canary for alloc in sim.wanted("web")] == [True] * 3


def test_scaling_again_and_again_does_not_keep_a_bad_update_from_reverting(sim):
    sim.deploy(web(4, 1))
    sim.submit(web(4, 2, env={"BROKEN": 1}, auto_revert=True))
    sim.watch_answering("web")
    while not sim.deployment("web").is_revert:
        scale(sim, *sim.processes()[0])
        sim.wait(5)
    sim.rest()
    assert (versions(sim), sim.fewest_answering("web")) == ([1] * 4, 3)


def test_a_scale_that_does_not_fit_can_be_taken_back_at_once(sim):
    sim.deploy(web(3, 1, memory=600))
    sim.do(jobs.scale, "default", "web", "main", 9)
    sim.do(jobs.scale, "default", "web", "main", 3)
    assert sim.deployment("web").status == "successful"


def test_scaling_in_waits_until_enough_of_the_remaining_allocations_serve(sim):
    sim.deploy(web(4, 1))
    for alloc in sim.wanted("web")[:2]:
        sim.do(jobs.stop_allocation, alloc.id)
    sim.wait(1)
    sim.watch_answering("web")
    sim.do(jobs.scale, "default", "web", "main", 2)
    sim.rest()
    assert (versions(sim), sim.fewest_answering("web")) == ([1, 1], 1)


def update_while_one_starts(sim):
    """The new version has a fourth allocation, which is not ready when the update could begin."""
    sim.deploy(web(3, 1))
    sim.watch_answering("web")
    sim.submit(web(4, 2))
    sim.rest()


def test_an_update_waits_for_an_allocation_that_is_still_starting(sim):
    update_while_one_starts(sim)
    assert (versions(sim), sim.fewest_answering("web")) == ([2] * 4, 3)


def test_the_simulation_catches_an_update_that_ignores_the_budget(sim, monkeypatch):
    monkeypatch.setattr(GroupReconciler, "_is_within_budget", lambda *_: True)
    with pytest.raises(RuleBroken, match=r"rule 4: .* 2 of 4 serve"):
        update_while_one_starts(sim)


def test_a_group_that_does_not_fit_can_be_updated_to_a_size_that_does(sim):
    sim.deploy(web(4, 1, memory=900))
    sim.submit(web(4, 2, memory=500))
    sim.rest()
    assert versions(sim) == [2] * 4


@pytest.mark.parametrize("canaries", [0, 1])
def test_an_update_that_fits_nowhere_fails_and_reverts(sim, canaries):
    sim.deploy(web(4, 1))
    before = sim.processes()
    sim.submit(web(4, 2, memory=5000, canary=canaries, auto_revert=True))
    deployment = sim.deployment("web").key
    sim.wait(91)
    assert sim.state.deployments[deployment].status == "failed"
    assert (sim.deployment("web").status, sim.job("web").status) == ("successful", "running")
    assert sim.processes() == before


def test_a_version_that_dies_after_each_health_wait_meets_its_deadline(sim):
    sim.deploy(web(3, 1))
    sim.submit(web(3, 2, env={"EXIT_AFTER": 11}, auto_revert=True))
    sim.until(lambda: sim.deployment("web").is_revert, within=400)
    sim.rest()
    assert versions(sim) == [1] * 3


def test_a_canary_that_is_drained_long_after_it_was_healthy_gets_a_new_deadline(sim):
    sim.deploy(web(2, 1))
    canary(sim, 2)
    sim.wait(200)
    drain(sim, *next(each for each in sim.processes() if version_of(each[1]) == 2))
    sim.wait(30)
    assert (versions(sim), sim.deployment("web").status) == ([1, 1, 2], "running")


def test_a_deployment_cannot_be_failed_once_a_newer_version_is_stored(sim):
    sim.deploy(web(2, 1))
    sim.submit(web(2, 2, auto_revert=True))
    submit, outdated = sim.server.plane.submit, sim.deployment("web").id
    submit(jobs.register, web(2, 3))
    with pytest.raises(Refused, match="the job has a newer version"):
        sim.do(deployments.fail, outdated)
    sim.rest()
    assert versions(sim) == [3, 3]


def test_a_promotion_swaps_tags_in_one_commit(sim):
    tagged = CHECKED.replace(
        "provider",
        'name = "web"\ntags = ["live-${NOMAD_ALLOC_INDEX}"]\ncanary_tags = ["new"]\nprovider',
    )
    sim.deploy(web(1, 1, group=tagged))
    sim.deploy(web(1, 2, group=tagged, canary=1))

    def listed():
        return tuple(
            sorted(r.service.tags for r in catalogue.instances(sim.state, "default", "web"))
        )

    seen = {listed()}
    sim.server.plane.submit(deployments.promote, sim.deployment("web").id)
    end = now() + 10
    sim.until(lambda: seen.add(listed()) or now() > end)
    assert seen == {(("live-0",), ("new",)), (("live-0",),)}
    assert versions(sim) == [2]


def test_why_says_that_it_is_the_update_that_does_not_fit(sim):
    sim.deploy(web(4, 1))
    sim.submit(web(4, 2, memory=5000, max_parallel=4))
    why = sim.why("web")
    assert (why.placed, why.unplaced, why.updates) == (4, 4, 4)
    assert why.summary.startswith("the update to version 1 does not fit: ")


def test_a_stop_first_drain_waits_while_another_allocation_is_starting(sim):
    sim.deploy(web(3, 1, group=CHECKED + STOP_FIRST))
    (leaving, _), other, _ = sim.processes()
    sim.join(memory=1000)
    alloc_stop(sim, *other)
    sim.wait(1)
    sim.watch_answering("web")
    sim.drain(leaving)
    assert "until more of its group's allocations are healthy" in sim.why("web").summary
    sim.rest()
    assert (sim.spread()[0], sim.answering("web"), sim.fewest_answering("web")) == (0, 3, 2)
