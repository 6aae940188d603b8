"""`trimtab simulate`: nodes that take work and run nothing."""

from tests.support import wait_for
from tests.support.jobs import shell_job


def test_simulated_nodes_join_and_take_work(cluster):
    cluster.add_server()
    cluster.simulate(4, "-datacenters=2", "-meta=rack=r1,r2")
    nodes = [cluster.api.get(f"/v1/node/{node['ID']}") for node in cluster.api.get("/v1/nodes")]
    places = sorted((node["Datacenter"], node["Meta"]["rack"]) for node in nodes)
    assert places == [("dc1", "r1")] * 2 + [("dc2", "r2")] * 2

    cluster.submit(shell_job("web", count=8))
    assert len({alloc["NodeID"] for alloc in cluster.wait_running("web", 8)}) == 4

    cluster.api.delete("/v1/job/web")
    wait_for(lambda: len(cluster.allocations("web", "complete")) == 8)
