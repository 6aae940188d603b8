"""Groups are balanced over availability zones, with no `spread` block."""

from tests.simulation.jobs import job


def test_placement_evens_out_zones_before_hosts(sim):
    for zone in "aaab":
        sim.join(zone=zone)
    sim.deploy(job("web", 6))
    sim.rest()
    assert sim.spread() == [1, 1, 1, 3]


def test_zones_count_once_every_agent_of_the_datacenter_reports_its_own(sim):
    hosts = [sim.join() for _ in range(4)]
    sim.deploy(job("web", 4))
    hosts[3].change(zone="b")
    sim.rest()
    assert (sim.spread(), sim.outcomes()) == ([1, 1, 1, 1], [])
    for host in hosts[:3]:
        host.change(zone="a")
    sim.rest()
    assert (sum(sim.spread()), sim.spread()[3]) == (4, 2)
