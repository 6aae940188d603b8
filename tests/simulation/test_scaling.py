"""Scaling policies on the `nomad-apm` source, through the real control loop."""

import pytest
from msgspec.structs import replace

from tests.simulation.jobs import CHECKED, block, job
from tests.support.scaling import check, scaling
from trimtab_server.control import deployments, jobs, settings
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import AutoscalerSettings


def web(policy=None, count=2, group="", **env):
    return job("web", count, cpu=400, group=CHECKED + group + (policy or scaling()), **env)


def demand(sim, total):
    """Shares this many MHz among the group's processes, as a load balancer would."""
    sim.use.measured = True
    sim.use.of = lambda process: (total / len(sim.processes("web")), 50)


def count(sim):
    return sim.state.current(sim.job("web")).spec.groups[0].count


def events(sim):
    return sim.job("web").scaling_events.get("main", ())[::-1]


def status(sim):
    return sim.server.plane.autoscaler.status(sim.job("web").key, "main")


def reload(sim, **changes):
    sim.server.settings = replace(sim.server.settings, **changes)
    sim.finish(sim.server.plane.reload(sim.server.settings))


@pytest.fixture(autouse=True)
def nodes(sim):
    sim.join(), sim.join()
    demand(sim, 400)


def test_a_group_follows_its_load_and_the_history_says_why(sim):
    sim.deploy(web())
    sim.wait(600)
    assert not events(sim)
    sim.watch_answering("web")
    demand(sim, 1000)
    sim.until(lambda: sim.answering("web") == 5, within=60)
    demand(sim, 300)
    sim.rest()
    assert [(each.previous, each.count) for each in events(sim)] == [(2, 5), (5, 2)]
    assert 300 <= (events(sim)[1].time - events(sim)[0].time) / SECOND <= 311
    assert sim.fewest_answering("web") == sim.answering("web") == 2
    notes = [each.note for each in sim.state.history_entries.values()]
    assert [note.detail for note in notes if (note.action, note.job_id) == ("scale", "web")] == [
        'group "main" from 2 to 5: check "load" is at 125, with a target of 50',
        'group "main" from 5 to 2: check "load" is at 15, with a target of 50',
    ]


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("avg_cpu-allocated", "50"),
        ("max_cpu-allocated", "75"),
        ("min_memory-allocated", "20"),
        ("sum_memory", f"{80 << 20:,}"),
        ("sum_cpu", None),
    ],
)
def test_each_query_has_nomads_unit(sim, query, value):
    del sim.use.of
    sim.use.of_slots = {"web.main[0]": (100, 20), "web.main[1]": (300, 60)}
    sim.deploy(web(scaling(check(query=query), min=2, max=2)))
    sim.wait(30)
    info = sim.hosts[0].info
    assert f"is at {value or format(100 * 400 / (info.cpu / info.cores), '.3g')}, " in status(sim)


@pytest.mark.parametrize("step", [0, 3600, -3600])
def test_a_cooldown_outlasts_a_restart_and_a_step_of_the_clock(sim, step):
    sim.deploy(web())
    sim.do(jobs.scale, "default", "web", "main", 3)
    for _ in range(jobs.SCALING_EVENTS_KEPT):
        sim.do(jobs.scale, "default", "web", "main", None, message="only an event")
    demand(sim, 1000)
    sim.server.clock.step(step)
    sim.wait(100)
    sim.server.kill()
    sim.server.start()
    sim.wait(190)
    assert count(sim) == 3
    assert "the cooldown ends in" in status(sim)
    sim.until(lambda: count(sim) == 5, within=30)


def test_a_short_dip_does_not_scale_in_even_just_after_a_restart(sim):
    sim.deploy(web())
    for restarts in (False, True):
        sim.wait(100)
        demand(sim, 10)
        if restarts:
            sim.server.kill()
            sim.server.start()
        sim.wait(45)
        assert "it scales in once that has lasted 1m0s" in status(sim)
        demand(sim, 400)
    sim.wait(100)
    assert not events(sim)


def test_it_does_not_scale_in_while_one_node_sends_no_samples(sim):
    sim.use.without_samples.add(sim.hosts[0])
    demand(sim, 10)
    sim.deploy(web(count=4))
    sim.wait(900)
    assert status(sim) == 'check "load" lacks data: the use of 2 of 4 allocations is unknown'
    assert not events(sim)
    sim.use.without_samples.clear()
    sim.until(lambda: count(sim) == 1, within=90)


def test_a_deployment_is_waited_out(sim):
    canary = block("update", canary=1)
    sim.deploy(web(group=canary))
    sim.deploy(web(group=canary, VERSION=2))
    demand(sim, 1000)
    sim.wait(400)
    assert (count(sim), status(sim)) == (2, "it waits for a deployment")
    sim.do(deployments.promote, sim.deployment("web").id)
    sim.until(lambda: count(sim) == 5, within=120)
    assert not any(each.error for each in events(sim))


def test_a_first_deployment_is_waited_out(sim):
    demand(sim, 1000)
    sim.submit(web(group=block("update", min_healthy_time="2m")))
    sim.wait(110)
    assert count(sim) == 2
    sim.until(lambda: count(sim) == 5, within=40)


def test_on_a_full_cluster_it_asks_once_and_still_scales_in(sim):
    sim.deploy(job("filler", 2, cpu=3500), web(scaling(max=100, cooldown="30s")))
    demand(sim, 800)
    sim.wait(300)
    assert (count(sim), sim.answering("web"), len(events(sim))) == (4, 2, 1)
    demand(sim, 100)
    sim.until(lambda: count(sim) == 1, within=60)


def test_a_release_or_a_revert_does_not_shrink_an_autoscaled_group(sim):
    demand(sim, 1000)
    sim.deploy(web())
    sim.until(lambda: sim.answering("web") == 5)
    version = sim.job("web").version
    sim.submit(web())
    assert sim.job("web").version == version
    sim.deploy(web(VERSION=2))
    sim.do(jobs.revert, "default", "web", 0)
    assert count(sim) == 5
    sim.submit(web(scaling(max=4)))
    assert count(sim) == 4
    sim.submit(web(scaling(enabled=False)))
    assert count(sim) == 2


def test_a_stopped_job_a_disabled_policy_and_a_disabled_autoscaler_do_nothing(sim):
    grow = check("a", "fixed-value", {"value": 4})
    sim.submit(web(scaling(grow, enabled=False)))
    sim.wait(60)
    sim.submit(web(scaling(grow)))
    sim.do(jobs.deregister, "default", "web")
    sim.wait(60)
    reload(sim, autoscaler=AutoscalerSettings(enabled=False))
    sim.submit(web(scaling(grow)))
    sim.wait(60)
    assert not events(sim)
    reload(sim, autoscaler=AutoscalerSettings())
    sim.until(lambda: count(sim) == 4, within=15)


def test_the_servers_limits_hold_and_a_refusal_is_recorded_once(sim):
    sim.deploy(web())
    sim.do(settings.apply_request, {"reject_job_registration": True})
    demand(sim, 1000)
    sim.wait(200)
    (refusal,) = events(sim)
    assert refusal.error
    assert "cannot scale to 5: the scheduler's reject_job_registration" in refusal.message
    reload(sim, job_max_count=3)
    sim.do(settings.apply_request, {"reject_job_registration": False})
    sim.wait(900)
    assert [each.count for each in events(sim)] == [None, 3, None]
    assert status(sim) == "cannot scale to 5: the job has reached server.job_max_count, 3"
