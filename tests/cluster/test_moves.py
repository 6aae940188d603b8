"""Rebalancing and making room, on real agents."""

from collections import Counter
from math import inf

from tests.support import holds_for, wait_for
from tests.support.jobs import NO_RESTART, shell_job, span
from tests.support.terminal import job

EAGER = 'server {\nrebalance { settle = "300ms" }\n}\n'
STICKY = "ephemeral_disk { sticky = true }"
START_FIRST = 'meta { trimtab_move = "start_first" }\n'
ON_WEB_TIER = 'constraint {\nattribute = "${meta.tier}"\nvalue = "web"\n}\n'


def layout(cluster, name=None):
    """How many allocations each agent has, counting those that are starting or stopping."""
    live = Counter(
        alloc["NodeID"]
        for alloc in cluster.api.get("/v1/allocations")
        if alloc["ClientStatus"] in ("pending", "running") and name in (None, alloc["JobID"])
    )
    return [live[agent.node_id] for agent in cluster.agents]


def fewest_running(cluster, name):
    """The fewest allocations that ran just after any one was stopped, by the agents' clocks."""
    spans = [span(alloc) for alloc in cluster.allocations(name)]
    stops = [end for _, end in spans if end < inf]
    return min(sum(start <= moment < end for start, end in spans) for moment in stops)


def deploy(cluster, *jobs):
    for hcl in jobs:
        cluster.submit(hcl)
    wait_for(lambda: {d["Status"] for d in cluster.api.get("/v1/deployments")} == {"successful"})


def is_at_rest(cluster):
    return not cluster.api.post("/v1/operator/rebalance", {"DryRun": True})["Moves"]


def test_with_default_settings_six_allocations_spread_over_two_new_nodes_in_four_moves(cluster):
    cluster.add_server()
    cluster.add_agent()
    deploy(cluster, job("web", count=6))
    cluster.add_agents(2)
    wait_for(lambda: layout(cluster) == [2, 2, 2], timeout=90)
    assert len(cluster.allocations("web")) == 6 + 4
    assert fewest_running(cluster, "web") == 6
    assert is_at_rest(cluster)


def test_groups_spread_over_new_hosts_and_a_new_datacenter(cluster):
    cluster.add_server(EAGER)
    cluster.add_agents(2)
    deploy(cluster, job("trio", count=3), job("pair", count=2))
    assert sorted(layout(cluster, "trio")) == [1, 2]
    cluster.add_agent('datacenter = "dc2"')
    wait_for(lambda: layout(cluster, "trio") == [1, 1, 1])
    wait_for(lambda: layout(cluster, "pair") in ([1, 0, 1], [0, 1, 1]))


def test_groups_of_one_even_out_and_the_one_with_a_sticky_disk_stays(cluster):
    cluster.add_server(EAGER)
    cluster.add_agent()
    deploy(cluster, job("db", group=STICKY), *(job(f"s{n}", group=START_FIRST) for n in range(7)))
    cluster.add_agent()
    wait_for(lambda: layout(cluster) == [4, 4])
    assert (layout(cluster, "db"), len(cluster.allocations("db"))) == ([1, 0], 1)
    assert "it has a sticky disk" in cluster.cli("rebalance", "-dry-run").stdout


def test_a_real_node_that_joins_twenty_at_8_percent_gets_its_share(cluster):
    cluster.add_server(EAGER)
    cluster.simulate(20, "-cpu=10000", "-memory=10000")
    deploy(cluster, *(job(f"s{n}", count=8, cpu=100, memory=100) for n in range(20)))
    agent = cluster.add_agent(cpu=10_000, memory=10_000)
    wait_for(lambda: len(cluster.task_pids(agent)) == 7 and is_at_rest(cluster))


def test_an_allocation_leaves_a_node_whose_meta_breaks_its_constraint(cluster):
    cluster.add_server(EAGER)
    cluster.add_agents(2, 'client {\nmeta { tier = "web" }\n}')
    web = job("web", group=ON_WEB_TIER + START_FIRST)
    deploy(cluster, web, job("logs", type="system", group=ON_WEB_TIER))
    (before,) = cluster.wait_running("web")
    cluster.cli("node", "meta", "apply", f"-node-id={before['NodeID']}", "tier=db")
    wait_for(lambda: not cluster.task_pids(cluster.agent_of(before)))
    (after,) = cluster.wait_running("web")
    assert after["MoveReason"].startswith("constraint")
    assert fewest_running(cluster, "web") == 1


def test_one_move_makes_room_and_nothing_is_evicted(cluster):
    cluster.add_server()
    cluster.add_agents(2, memory=1000)
    deploy(cluster, *(job(name, memory=400, group=START_FIRST) for name in ("left", "right")))
    deploy(cluster, job("large", memory=900, job="priority = 90"))
    allocs = cluster.api.get("/v1/allocations")
    assert sorted(alloc["DesiredStatus"] for alloc in allocs) == ["run", "run", "run", "stop"]
    assert [a["MoveReason"] for a in allocs if a["MoveReason"]] == [
        "room: making room for large.main"
    ]


def test_a_failed_replacement_leaves_its_source_running_and_backs_off(cluster):
    cluster.add_server(EAGER)
    first = cluster.add_agent()
    script = 'test "${node.unique.name}" = agent-1 && exec sleep 600'
    quick_start = 'update { min_healthy_time = "100ms" }\n'  # a move keeps its default of 10 s
    deploy(cluster, shell_job("web", script, count=2, group=NO_RESTART + quick_start))
    pids = cluster.task_pids(first)
    cluster.add_agent()
    wait_for(lambda: cluster.allocations("web", "failed"))
    holds_for(lambda: len(cluster.allocations("web")) == 3, 3)
    assert "a move failed; the next try is in" in cluster.cli("rebalance").stdout
    assert cluster.task_pids(first) == pids


def test_priority_90_evicts_the_cheapest_allocation_and_a_system_job_is_placed(cluster):
    def evicted():
        allocs = cluster.api.get("/v1/allocations")
        return sorted(alloc["JobID"] for alloc in allocs if alloc["DesiredStatus"] == "evict")

    def sized(name, priority, **parts):
        return job(name, memory=200, job=f"priority = {priority}", **parts)

    cluster.add_server()
    cluster.add_agent(memory=800)
    untouchable = sized("logs", 10, type="system"), sized("db", 10, group=STICKY)
    deploy(cluster, *untouchable, sized("cheap", 20), sized("dear", 50))
    deploy(cluster, sized("urgent", 90))
    assert evicted() == ["cheap"]
    deploy(cluster, sized("monitor", 50, type="system"))
    assert evicted() == ["cheap", "dear"]
    cluster.api.delete("/v1/job/urgent")
    cluster.wait_running("dear")
