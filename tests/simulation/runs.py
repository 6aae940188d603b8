"""Running the scenario of one seed."""

from random import Random

from tests.simulation.full_cluster import FullCluster, FullClusterWithFaults
from tests.simulation.scenario import SETTINGS, Scenario, ScenarioWithFaults
from tests.simulation.simulation import Simulation
from trimtab_server.scheduler.schedule import SchedulerLimits

DEFAULTS = SchedulerLimits()


def play(seed, *, faults, full=False):
    """Raises when a rule is broken. Returns the rules' record of what happened."""
    limits = _draw_limits(seed)
    kinds = (FullCluster, FullClusterWithFaults) if full else (Scenario, ScenarioWithFaults)
    with Simulation(seed, SETTINGS, limits) as sim:
        if seed % 5 == 0:  # on slow machines, more things overlap
            sim.server.commit_seconds, sim.engine_seconds = 0.3, 0.4
        scenario = kinds[faults](sim, restarts=seed % 2)
        try:
            scenario.run()
        except AssertionError as error:
            flags = {"--no-faults": not faults, "--full": full}
            command = ["python -m tests.simulation", str(seed), *filter(flags.get, flags)]
            lines = [str(limits), *scenario.log, f"replay it with: {' '.join(command)}"]
            error.add_note("\n".join(lines))
            raise
        return sim.rules


def _draw_limits(seed):
    """With a slice of 1 each visit is a commit, and a job of a few allocations takes several.

    With no queue counted as short, no retry of every waiting job hides one that was missed.
    """
    pick = Random(f"limits {seed}").choice
    return SchedulerLimits(
        slice_effort=pick((1, 1, 500, DEFAULTS.slice_effort)),
        short_queue=pick((0, 0, DEFAULTS.short_queue)),
    )
