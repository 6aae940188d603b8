"""How many nodes are needed: add hypothetical nodes, schedule, and count those that get used."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from trimtab_server.scheduler.capacity.node_kinds import (
    NodeKinds,
    SampleNode,
    add_hypothetical_node,
)
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node, kind_of
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.capacity import Unplaceable
from trimtab_shared.model.node import NodeInfo

# These bound the time that one answer takes. The next answer asks for the rest.
MOST_NODES = 1_000
MOST_ROUNDS = 50

Demand = Mapping[Profile, int]  # how many allocations of each group are unplaced


class Growth(NamedTuple):
    added: list[NodeInfo]
    unplaceable: list[Unplaceable]


def grow(txn: Transaction) -> Growth:
    state = txn.state
    if not (demand := _demand(txn)):
        return Growth([], [])
    # A sysbatch job needs its capacity on a new node only for a while, so it is not placed on
    # hypothetical nodes.
    sysbatch = {k for k in state.system_jobs if state.current(state.jobs[k]).spec.type != "system"}
    state.system_jobs -= sysbatch
    try:
        return _Grower(txn, demand).run()
    finally:
        state.system_jobs |= sysbatch


class _Grower:
    def __init__(self, txn: Transaction, demand: Demand) -> None:
        self._txn = txn
        self._demand = demand
        self._state = state = txn.state
        # Nodes join one by one, and waiting work fills each as it comes.
        packing = state.settings.from_api | {"scheduler_algorithm": "binpack"}
        txn.update(state.settings, from_api=packing)
        self._kinds = NodeKinds(txn)
        self._options: dict[Profile, tuple[SampleNode, ...]] = {}
        self._added: list[NodeInfo] = []
        self._jobs_at_first = {key: state.jobs[key] for key in state.waiting}

    def run(self) -> Growth:
        # Report unplaced system jobs before adding hypothetical nodes, on which they may not fit
        # either.
        first = self._demand.items()
        unplaceable = [
            self._unplaceable(p, count) for p, count in first if p.spec.is_system_or_sysbatch
        ]
        for _ in range(MOST_ROUNDS):
            by_options: dict[tuple[SampleNode, ...], dict[Profile, int]] = defaultdict(dict)
            for profile, count in self._demand.items():
                if options := self._options_of(profile):
                    by_options[options][profile] = count
            if not by_options or len(self._added) >= MOST_NODES:
                break
            # Start with the work that the fewest kinds of node can take: the rest may fit beside
            # it.
            options = min(by_options, key=len)
            self._try(self._best_class(options), by_options[options])
        unplaceable += [
            self._unplaceable(profile, count)
            for profile, count in self._demand.items()
            if not profile.spec.is_system_or_sysbatch and not self._options_of(profile)
        ]
        return Growth(self._added, unplaceable)

    def _options_of(self, profile: Profile) -> tuple[SampleNode, ...]:
        if profile.spec.is_system_or_sysbatch:
            return ()
        if profile not in self._options:
            self._txn.checkpoint()
            evals = self._state.evals.of(profile.job).values()
            since = min((e.create_index for e in evals if e.status == "blocked"), default=0)
            self._options[profile] = self._kinds.samples(profile, since)
        return self._options[profile]

    def _best_class(self, options: tuple[SampleNode, ...]) -> list[SampleNode]:
        """The samples of the class with the most nodes, one for each of its datacenters."""
        classes: dict[tuple[str, str], list[SampleNode]] = defaultdict(list)
        for sample in options:
            classes[sample.kind.pool, sample.kind.node_class].append(sample)
        return max(classes.values(), key=lambda c: sum(self._kinds.node_counts[s.kind] for s in c))

    def _try(self, samples: list[SampleNode], wanted: Demand) -> None:
        """Adds the fewest nodes that `wanted` could need. If none helps, rules out their kinds."""
        txn, state = self._txn, self._state
        sizes = self._kinds.node_counts + Counter(map(kind_of, self._added))
        before = txn.savepoint()
        hypothetical: dict[int, SampleNode] = {}
        for _ in range(min(_fewest_nodes(wanted, samples), MOST_NODES - len(self._added))):
            sample = min(samples, key=lambda each: (sizes[each.kind], each.kind))
            sizes[sample.kind] += 1
            hypothetical[add_hypothetical_node(txn, state.nodes[sample.node].info).key] = sample
        schedule(txn, since=before.steps)
        if _missing(demand := _demand(txn)) >= _missing(self._demand):
            txn.roll_back(before)
            tried = set(hypothetical.values())
            for profile in wanted:
                self._options[profile] = tuple(s for s in self._options[profile] if s not in tried)
            return
        self._demand = demand
        for key in hypothetical:
            if _is_used(state, node := state.nodes[key]):
                self._added.append(node.info)
            else:
                txn.update(node, eligible=False)

    def _unplaceable(self, profile: Profile, count: int) -> Unplaceable:
        spec, name = profile.spec, profile.group.name
        why = (
            "it must fit on nodes that are there already"
            if spec.is_system_or_sysbatch
            else "no new node of a known kind would take it"
        )
        # Describe the failure on the real nodes, unless it arose only after hypothetical nodes were
        # added.
        now = self._state.jobs[profile.job]
        summary = (now.unplaced | self._jobs_at_first.get(now.key, now).unplaced)[name].summary
        return Unplaceable(
            namespace=spec.namespace,
            job_id=spec.id,
            group=name,
            count=count,
            why=f"{why}: {summary}",
        )


def _demand(txn: Transaction) -> Demand:
    """The unplaced allocations of each group, without those for which moves are making room."""
    state, demand = txn.state, {}
    for key in sorted(state.waiting):
        txn.checkpoint()
        job = state.jobs[key]
        profiles = state.current(job).profiles
        held = Counter(hold.group for hold in state.holds.of(key).values())
        for name, failure in job.unplaced.items():
            if name in profiles and failure.count > held[name]:
                demand[profiles[name]] = failure.count - held[name]
    return demand


def _missing(demand: Demand) -> int:
    """The number of unplaced allocations.

    System jobs are left out: one that fits no node of a kind lacks one more with each node added.
    """
    return sum(n for profile, n in demand.items() if not profile.spec.is_system_or_sysbatch)


def _fewest_nodes(wanted: Demand, samples: list[SampleNode]) -> int:
    largest = [max(amounts) for amounts in zip(*(sample.free for sample in samples), strict=True)]
    shares: dict[Hashable, float] = defaultdict(float)
    for profile, count in wanted.items():
        for resource, share in _shares(profile, largest):
            shares[resource] += count * share
    return max(1, math.ceil(max(shares.values(), default=0) - 1e-6))


def _shares(profile: Profile, free: list[int]) -> Iterator[tuple[Hashable, float]]:
    """The share that one allocation takes of each resource, port and distinct value of a node."""
    for dimension, (need, amount) in enumerate(zip(profile.size, free, strict=True)):
        if need:
            yield dimension, need / amount
    for port, _ in profile.static_ports:
        if not port.ignore_collision:
            yield (port.host_network, port.value), 1
    for constraint in set(profile.distinct_constraints):
        most = 1 if constraint.operand == "distinct_hosts" else int(constraint.right or 1)
        yield (profile, constraint), 1 / most


def _is_used(state: State, node: Node) -> bool:
    allocs = state.allocs.of(node.key).values()
    return any(not state.profile(alloc).spec.is_system_or_sysbatch for alloc in allocs)
