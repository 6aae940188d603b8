"""What a node allows, and a full disk, as part of fit."""

from tests.simulation.jobs import job
from tests.support.jobs import shell_job
from trimtab_shared.jobspec import read_job
from trimtab_shared.model.drivers.permissions import AllowList
from trimtab_shared.model.node import DriverInfo

BIND = 'volumes = ["/srv:/srv:ro"]'


def container(name, config, **parts):
    return read_job(shell_job(name, image="web", config=config, **parts), "job.hcl").check().job


def docker(*grants):
    return {"docker": DriverInfo(allow_list=AllowList(grants=grants))}


def nodes_of(sim, name):
    return {sim.state.nodes[alloc.node].name for alloc in sim.allocs(name)}


def test_work_waits_for_a_node_that_allows_it_and_why_names_the_setting(sim):
    sim.join("strict", drivers=docker())
    other = sim.join("other", drivers=docker())
    sim.submit(container("web", BIND, count=2), container("plain", ""))
    why = sim.why("web")
    assert (why.unplaced, why.reason, len(nodes_of(sim, "plain"))) == (2, "allow_list", 1)
    assert "volumes { enabled = true }" in why.nodes[0].detail
    other.change(drivers=docker("volumes"))
    sim.until(lambda: not sim.job("web").unplaced)
    assert nodes_of(sim, "web") == {"other"}


def test_a_system_job_leaves_out_the_nodes_that_do_not_allow_it(sim):
    sim.join("strict", drivers=docker())
    sim.join("open", drivers=docker("privileged"))
    sim.join("older", drivers={"docker": DriverInfo()})  # it does not report its allow-list
    sim.submit(container("logs", "privileged = true", type="system"))
    assert (nodes_of(sim, "logs"), sim.job("logs").unplaced) == ({"open", "older"}, {})


def test_a_node_with_a_full_disk_keeps_its_work_and_gets_no_more(sim):
    host = sim.join()
    sim.deploy(job("old"))
    host.change(disk_low="its disk is full")
    sim.until(lambda: host.node.info.disk_low)
    sim.submit(job("new"))
    sim.wait(600)
    assert (sim.spread("old"), sim.spread("new")) == ([1], [0])
    assert "its disk is full" in sim.why("new").nodes[0].detail
    host.change(disk_low="")
    sim.until(lambda: sim.spread("new") == [1], within=5)
