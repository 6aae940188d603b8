import pytest

from tests.simulation.jobs import CHECKED, block, job
from trimtab_server.control import deployments, jobs
from trimtab_server.state.errors import Conflict


def web(count, version, *, start=5, env=(), **update):
    group = CHECKED + block("update", **update)
    return job("web", count, group=group, START=start, V=version, **dict(env))


def versions(sim, name="web"):
    return sorted(int(process.launch.env["V"]) for _, process in sim.processes(name))


def ends_as(sim, name="web"):
    deployment = sim.deployment(name)
    sim.until(lambda: not sim.state.deployments[deployment.key].active)
    return sim.state.deployments[deployment.key].status


def test_a_rolling_update_keeps_to_max_parallel(sim):
    sim.join()
    sim.deploy(web(6, 1))
    sim.watch_answering("web")
    sim.submit(web(6, 2, max_parallel=2))
    assert ends_as(sim) == "successful"
    assert (versions(sim), sim.fewest_answering("web")) == ([2] * 6, 4)


def test_a_broken_update_reverts_while_the_others_answer(sim):
    sim.join()
    sim.deploy(web(3, 1))
    sim.watch_answering("web")
    sim.submit(web(3, 2, env={"BROKEN": 1}, auto_revert=True))
    assert ends_as(sim) == "failed"
    sim.rest()
    assert (versions(sim), sim.fewest_answering("web")) == ([1] * 3, 2)
    assert sim.deployment("web").status == "successful"


def test_a_failed_update_goes_no_further(sim):
    sim.join()
    sim.deploy(web(3, 1))
    sim.submit(web(3, 2, start=10**6))
    assert ends_as(sim) == "failed"
    sim.rest()
    assert versions(sim) == [1, 1, 2]


def test_canaries_run_beside_the_old_allocations_until_they_are_promoted(sim):
    sim.join()
    sim.deploy(web(3, 1))
    sim.submit(web(3, 2, canary=2))
    with pytest.raises(Conflict, match="0 of 2 canaries healthy"):
        sim.do(deployments.promote, sim.deployment("web").id)
    sim.wait(3600)
    assert versions(sim) == [1, 1, 1, 2, 2]
    sim.do(deployments.promote, sim.deployment("web").id)
    assert (ends_as(sim), versions(sim)) == ("successful", [2, 2, 2])


@pytest.mark.parametrize(("before", "after", "canaries"), [(3, 4, 1), (2, 5, 3), (4, 2, 3)])
def test_a_new_count_and_a_canary_update_together_leave_each_index_once(
    sim, before, after, canaries
):
    sim.join()
    sim.deploy(web(before, 1))
    sim.submit(web(after, 2, canary=canaries, auto_promote=True))
    assert ends_as(sim) == "successful"
    sim.rest()
    assert sorted(alloc.index for alloc in sim.wanted("web")) == list(range(after))
    assert versions(sim) == [2] * after


def test_a_node_cut_off_during_a_canary_update_gets_one_replacement_for_each_allocation(sim):
    _, far = sim.join(), sim.join()
    sim.deploy(web(4, 1))
    sim.submit(web(4, 2, canary=2))
    sim.wait(3)
    far.partition()
    sim.wait(1800)
    assert (len(sim.allocs("web")), sim.spread()) == (9, [6, 3])
    far.heal()
    sim.wait(10)
    assert sim.spread() == [6, 0]
    sim.do(deployments.promote, sim.deployment("web").id)
    sim.rest()
    assert (versions(sim), sim.spread()) == ([2] * 4, [2, 2])


def test_scaling_restarts_nothing(sim):
    sim.join()
    sim.deploy(web(2, 1))
    before = sim.processes()
    sim.do(jobs.scale, "default", "web", "main", 4)
    assert ends_as(sim) == "successful"
    sim.do(jobs.scale, "default", "web", "main", 2)
    sim.rest()
    assert sim.processes() == before


def test_a_paused_deployment_stands_still_and_does_not_time_out(sim):
    sim.join()
    sim.deploy(web(3, 1))
    sim.submit(web(3, 2))
    sim.do(deployments.pause, sim.deployment("web").id, True)
    sim.wait(3600)
    assert versions(sim) == [1, 1, 2]
    sim.do(deployments.pause, sim.deployment("web").id, False)
    assert ends_as(sim) == "successful"


def test_a_server_that_was_away_past_the_progress_deadline_does_not_fail_it(sim):
    sim.join()
    sim.deploy(web(2, 1))
    sim.submit(web(2, 2, auto_revert=True))
    sim.wait(1)
    sim.server.kill()
    sim.wait(3600)
    sim.server.start()
    assert ends_as(sim) == "successful"


def test_a_system_job_is_updated_node_by_node(sim):
    def logs(version):
        update = block("update", max_parallel=1)
        return job("logs", type="system", group=CHECKED + update, START=5, V=version)

    for _ in range(3):
        sim.join()
    sim.deploy(logs(1))
    sim.watch_answering("logs")
    sim.submit(logs(2))
    assert ends_as(sim, "logs") == "successful"
    assert (versions(sim, "logs"), sim.fewest_answering("logs")) == ([2, 2, 2], 2)


def test_a_drain_in_the_middle_of_a_deployment_lets_both_end(sim):
    old, _ = sim.join(), sim.join()
    sim.deploy(web(4, 1))
    sim.watch_answering("web")
    sim.submit(web(4, 2))
    sim.drain(old)
    assert ends_as(sim) == "successful"
    sim.rest()
    assert (versions(sim), sim.spread(), sim.fewest_answering("web")) == ([2] * 4, [0, 4], 3)
