"""A drain's record of the work that it left with no replacement."""

import pytest

from tests.simulation.jobs import job
from tests.simulation.simulation import Simulation
from trimtab_server.scheduler.schedule import SchedulerLimits


@pytest.mark.parametrize("deadline", [-1, 60])
@pytest.mark.parametrize("limits", [SchedulerLimits(), SchedulerLimits(slice_effort=1)])
def test_it_names_only_what_had_nowhere_to_go(deadline, limits):
    with Simulation(limits=limits) as sim:
        host = sim.join()
        sim.deploy(job("large", memory=2000), job("small", 3), job("logs", type="system"))
        sim.until(lambda: sim.spread() == [5])
        sim.join(memory=1000)
        sim.drain(host, deadline)
        sim.until(lambda: host.node.drain is None)
        assert host.node.last_drain.not_replaced == (sim.allocs("large")[0].id,)
