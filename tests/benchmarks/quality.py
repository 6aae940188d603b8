"""How near rebalance comes to the optimum, on small generated clusters."""

from math import isclose

from tests.benchmarks.optimum import optimum
from tests.simulation.cost import cost_of
from tests.simulation.jobs import DISTINCT, STICKY, block, job, on_meta
from tests.simulation.simulation import Simulation
from trimtab_server.scheduler.rebalance.layout import Layout
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings

CLUSTERS = 300
FIRST_SEED = 1_000  # the planner was tuned on earlier ones
# No pass but the one that is asked for, and no move for load, which the optimum leaves out.
SETTINGS = ControlSettings(rebalance=RebalanceSettings(enabled=False, tolerance=1e9))
QUICK = block("update", min_healthy_time="1s") + block("migrate", min_healthy_time="1s")
TARGETS = block('target "dc1"', percent=70) + block('target "dc2"', percent=30)
SPREAD = f'spread {{\n attribute = "${{node.datacenter}}"\n{TARGETS}}}\n'
AFFINITY = block("affinity", attribute="${meta.tier}", value="a")


def quality(product, limit):
    trials = [trial(seed) for seed in range(FIRST_SEED, FIRST_SEED + CLUSTERS)]
    reached = [(moves, best[-1]) for cost, moves, best in trials if _same(cost, best)]
    return {
        "clusters": CLUSTERS,
        "optimal_share": len(reached) / CLUSTERS,
        "moves": sum(moves for moves, _ in reached),
        "fewest_moves": round(sum(fewest for _, fewest in reached)),
    }


def trial(seed):
    """The cost terms other than load after a real pass, its number of moves, and the optimum."""
    with Simulation(seed, SETTINGS) as sim:
        _generate(sim)
        best = optimum(_layout(sim))
        sim.rebalance()
        sim.until(lambda: not sim.server.plane.rebalancer.progress().running)
        misplaced, _, *distribution, _ = cost_of(_layout(sim))
        return (misplaced, *distribution), len(sim.rules.moves), best


def _generate(sim):
    """Jobs fill a few nodes to 60-90% of their memory. Then more join, and one may change."""
    random = sim.random

    def join():
        datacenter, tier = random.choice(("dc1", "dc2")), random.choice("ab")
        memory = random.choice((1000, 2000, 2000, 4000))
        return sim.join(cpu=8000, memory=memory, datacenter=datacenter, meta={"tier": tier})

    budget = random.uniform(0.6, 0.9) * sum(
        join().info.memory_mb for _ in range(random.randint(2, 5))
    )
    for number in range(12):
        count, memory = random.randint(1, 6), random.choice((100, 200, 300, 500))
        kind = random.choice(("",) * 5 + (on_meta("tier", "a"), DISTINCT, STICKY, SPREAD, AFFINITY))
        if count * memory <= budget:
            budget -= count * memory
            sim.submit(job(f"j{number}", count, memory=memory, group=QUICK + kind))
    for _ in range(random.randint(1, 3)):
        sim.wait(3)
        join()
    if random.random() < 0.5:
        random.choice(sim.hosts).change(meta={"tier": random.choice("ab")})
    sim.rest(quiet=5)
    sim.rules.moves.clear()


def _layout(sim):
    return Layout(Transaction(sim.state, sim.server.plane.inputs()))


def _same(cost, best):
    return all(isclose(own, other, abs_tol=1e-3) for own, other in zip(cost, best, strict=False))
