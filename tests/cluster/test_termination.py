"""Agents that watch a cloud for a termination notice. The cloud is a fake, on loopback."""

import time
from contextlib import closing

import pytest

from tests.support.clouds import GROUP, HOOK, FakeCloud
from tests.support.cluster import NO_REBALANCE
from tests.support.scale_in import node_names, requests_to, start_service, start_slow_exit
from tests.support.waiting import wait_for

pytest.importorskip("boto3")


@pytest.fixture(scope="module")
def cluster(module_cluster):
    """A cluster with one agent that is never terminated, and time for another to restart."""
    module_cluster.add_server(NO_REBALANCE + 'server { heartbeat_grace = "2m" }')
    module_cluster.add_agent()
    return module_cluster


@pytest.fixture
def cloud():
    with closing(FakeCloud()) as cloud:
        yield cloud


@pytest.fixture
def launch(cluster, cloud):
    """Starts an instance and its agent."""
    agents = []

    def launch(provider="aws", **settings):
        instance = cloud.launch()
        settings = {"poll_interval": "100ms", **settings, "metadata_url": instance.url}
        lines = "".join(f'{key} = "{value}"\n' for key, value in settings.items())
        hcl = f'client {{\n termination_watch "{provider}" {{\n{lines} }}\n }}'
        agents.append(agent := cluster.add_agent(hcl, start=False))
        agent.env = cloud.environment
        cluster.start(agent)
        wait_for(lambda: cluster.node(agent)["Meta"]["instance_id"] == instance.id)
        return instance, agent

    yield launch
    for agent in agents:
        agent.close()
        cluster.api.request("PUT", f"/v1/node/{agent.node_id}/purge")


def is_drained(cluster, agent):
    node = cluster.node(agent)
    return node["SchedulingEligibility"] == "ineligible" and not node["Drain"]


def wait_for_polls(instance, more=6):
    seen = instance.polls
    wait_for(lambda: instance.polls > seen + more)


def test_a_scale_in_answers_every_request_and_completes_after_the_last_exit(cluster, cloud, launch):
    instance, agent = launch()
    start_service(cluster, "web", agent)
    exited = start_slow_exit(cluster, "logs", agent)
    instance.tokens.clear()  # they have expired
    with requests_to(cluster, "web") as answered:
        instance.scale_in()
        wait_for(lambda: instance.completed_at)
        wait_for(lambda: answered == {agent.node_id, cluster.agents[0].node_id})
    assert float(exited.read_text()) < instance.completed_at
    assert not cluster.task_pids(agent)

    agent.kill()
    with cluster.quick_liveness():
        wait_for(lambda: agent.name not in node_names(cluster))
    assert f"{agent.name} missed its heartbeats" not in cluster.server.log
    assert not cluster.allocations("web", "lost")


def test_a_restarted_agent_picks_the_hook_up_again(cluster, cloud, launch):
    instance, agent = launch(group_name=GROUP, hook_name=HOOK, deadline="1h")
    cloud.denied = {"DescribeAutoScalingInstances", "DescribeLifecycleHooks"}
    start_slow_exit(cluster, "rooted", agent, seconds=0, type="service")  # with nowhere to go
    instance.scale_in()
    wait_for(lambda: len(instance.beats) > 1)
    # The drain begins with its own deadline, which the hook's limit then brings forward.
    wait_for(lambda: 0 < (cluster.node(agent)["DrainStrategy"] or {})["Deadline"] < 3000 * 10**9)
    drain = cluster.node(agent)["DrainStrategy"]

    beats = len(instance.beats)
    assert agent.stop() == 0
    cluster.start(agent)
    wait_for(lambda: len(instance.beats) > beats)
    assert cluster.node(agent)["DrainStrategy"] == drain
    assert not instance.completed_at

    instance.interrupt(seconds=3)  # the shorter notice wins
    wait_for(lambda: instance.completed_at)
    assert not cluster.task_pids(agent)


def test_a_hook_is_completed_when_its_wait_begins_after_the_drain(cluster, cloud, launch):
    instance, agent = launch()
    instance.scale_in(waits=False)  # its load balancer is still deregistering it
    wait_for(lambda: "cannot complete hook" in agent.log)
    instance.scale_in()
    wait_for(lambda: instance.completed_at)


def test_a_node_takes_work_again_when_its_group_keeps_it_after_all(cluster, cloud, launch):
    cloud.hooks = [HOOK, "backup"]
    instance, agent = launch()
    instance.scale_in()
    wait_for(lambda: is_drained(cluster, agent))
    wait_for(lambda: "set hook_name" in agent.log)
    assert not instance.completed_at  # it might be another's hook

    instance.target_state = "InService"
    start_slow_exit(cluster, "again", agent, type="service")


def test_a_preemption_drains_even_if_the_shutdown_is_seen_first(cluster, launch):
    instance, agent = launch("gce", poll_interval="15s")
    exited = start_slow_exit(cluster, "preempted", agent)
    instance.preempted = True
    assert agent.stop() == 0
    assert exited.read_text()
    assert agent.name not in node_names(cluster)


def test_only_a_real_termination_is_marked_as_one(cluster, launch):
    def marks_after(provider, notify):
        instance, agent = launch(provider)

        def marks(notify):
            before = cluster.node(agent)["LastDrain"]
            notify(instance)
            wait_for(lambda: cluster.node(agent)["LastDrain"] != before)
            wait_for(lambda: is_drained(cluster, agent))
            meta = cluster.node(agent)["LastDrain"]["Meta"]
            assert meta["trimtab_leaving"] == "true"
            return "trimtab_terminating" in meta

        return [marks(one) for one in notify]

    events = [lambda i, k=k: i.schedule(k, i.id) for k in ("Reboot", "Preempt", "Terminate")]
    assert marks_after("azure", events) == [False, False, True]
    warmed = [lambda i: setattr(i, "target_state", "Warmed:Stopped"), lambda i: i.interrupt(100)]
    assert marks_after("aws", warmed) == [False, True]


def test_azure_events_count_only_if_they_end_this_machine(cluster, launch):
    instance, agent = launch("azure")
    exited = start_slow_exit(cluster, "evented", agent)
    instance.schedule("Terminate", "a-neighbour")
    instance.schedule("Freeze", instance.id)
    wait_for_polls(instance)
    assert cluster.node(agent)["SchedulingEligibility"] == "eligible"

    instance.schedule("Reboot", instance.id, "a-neighbour")
    own = instance.schedule("Terminate", instance.id)
    wait_for(lambda: instance.approved)
    assert exited.read_text()
    wait_for_polls(instance)
    assert instance.approved == [own]


def test_without_the_server_the_hook_is_released_before_it_times_out(cluster, cloud, launch):
    cloud.hook_timeout, cloud.hook_limit = 12, 30
    instance, agent = launch()
    exited = start_slow_exit(cluster, "stranded", agent, seconds=0)
    cluster.server.kill()
    try:
        instance.scale_in()
        wait_for(lambda: instance.completed_at)
    finally:
        cluster.start(cluster.server)
    assert (
        instance.completed_at - instance.beats[0] > cloud.hook_timeout
    )  # heartbeats kept the hook alive
    assert float(exited.read_text()) < instance.completed_at < time.time()
    wait_for(lambda: is_drained(cluster, agent))
