"""`trimtab simulate`: nodes that take work and run nothing."""

import signal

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


def test_nodes_take_the_sizes_of_the_shapes_flag_in_turn(cluster):
    cluster.add_server()
    cluster.simulate(3, "-shapes=1000:512,2000:4096")
    sizes = [node["NodeResources"] for node in cluster.api.get("/v1/nodes", resources="true")]
    shapes = sorted((size["Cpu"]["CpuShares"], size["Memory"]["MemoryMB"]) for size in sizes)
    assert shapes == [(1000, 512), (1000, 512), (2000, 4096)]
    assert "not '1000'" in cluster.cli("simulate", "-shapes=1000", code=1).stderr


def test_a_signal_completes_the_oldest_batch_run(cluster):
    cluster.add_server()
    simulation = cluster.simulate(2)
    for name, kind in (("web", "service"), ("first", "batch"), ("second", "batch")):
        job = cluster.api.post("/v1/jobs/parse", {"JobHCL": shell_job(name)})
        cluster.api.post("/v1/jobs", {"Job": job | {"Type": kind}})
        cluster.wait_running(name)

    simulation.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: cluster.api.get("/v1/job/first")["Status"] == "dead")
    assert [alloc["ClientStatus"] for alloc in cluster.allocations("first")] == ["complete"]
    assert cluster.allocations("web", "running")
    assert cluster.allocations("second", "running")
