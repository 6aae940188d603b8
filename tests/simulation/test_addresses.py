"""A host network with two addresses has each static port twice."""

from tests.simulation.jobs import block, job
from trimtab_shared.model.node import HostNetwork

FIRST, SECOND = "192.0.2.1", "192.0.2.2"
NETWORKS = {"default": HostNetwork(FIRST), "public": HostNetwork(FIRST, other_addresses=(SECOND,))}
PORT = "network {\n" + block('port "http"', static=80, host_network="public") + "}\n"


def addresses(sim, name):
    return sorted(alloc.ports[0].address for alloc in sim.wanted(name))


def test_two_allocations_share_a_static_port_and_a_third_waits(sim):
    sim.join(networks=NETWORKS)
    sim.submit(job("web", 3, group=PORT))
    sim.until(lambda: sim.spread() == [2])
    assert (addresses(sim, "web"), sim.why("web").reason) == ([FIRST, SECOND], "port")


def test_an_eviction_frees_whichever_address_it_may(sim):
    sim.join(networks=NETWORKS)
    sim.submit(job("high", group=PORT, priority=90), job("low", group=PORT, priority=10))
    sim.until(lambda: sim.spread() == [2])
    sim.submit(job("web", group=PORT))
    sim.until(lambda: sim.spread("web") == [1], within=120)
    assert (addresses(sim, "web"), sim.rules.evicted) == ([SECOND], ["low.main[0]"])


def test_such_allocations_are_rebalanced(sim):
    sim.join(networks=NETWORKS)
    sim.deploy(job("web", 2, group=PORT))
    sim.join(networks=NETWORKS)
    sim.rest()
    assert sim.spread() == [1, 1]


def test_one_number_on_two_networks_gets_two_addresses_or_waits(sim):
    both = PORT.replace("{\n", "{\n" + block('port "own"', static=80), 1)
    sim.join(networks={"default": HostNetwork(FIRST), "public": HostNetwork(FIRST)})
    sim.submit(job("web", group=both))
    assert not sim.wanted("web")
    assert "host networks that share their address" in sim.why("web").summary
    sim.join(networks=NETWORKS)
    (alloc,) = sim.wanted("web")
    assert {port.label: port.address for port in alloc.ports} == {"own": FIRST, "http": SECOND}
