"""The kinds of node that an autoscaler could add, and which of them could run a group."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node, NodeKindKey, kind_of
from trimtab_server.state.resources import Ints
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.capacity import INSTANCE_KEY
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.size import Size


class SampleNode(NamedTuple):
    """The model for new nodes of one kind (pool, class and datacenter)."""

    node: int
    kind: NodeKindKey
    free: Size  # the capacity that its system jobs leave


class NodeKinds:
    def __init__(self, txn: Transaction) -> None:
        self._state = state = txn.state
        # The newest come first, as they are most like the next one to be launched. Hypothetical
        # nodes for kinds whose newest node is gone come last.
        present = [node for _, node in sorted(state.nodes.items(), reverse=True) if not node.left]
        departed = self._departed(present)
        self.node_counts = Counter(kind_of(node.info) for node in present)
        self._nodes = present + [
            add_hypothetical_node(txn, info, eligible=False) for _, info in departed
        ]
        numbers: dict[NodeKindKey, int] = {}
        kinds = [numbers.setdefault(kind_of(node.info), len(numbers)) for node in self._nodes]
        self._kinds = np.array(kinds, np.int64)
        self._rows = np.array([state.fleet.rows[node.key] for node in self._nodes], np.int64)
        joined = [node.create_index for node in present] + [index for index, _ in departed]
        self._joined = np.array(joined, np.int64)
        self._join_order = sorted(joined)
        self._samples: dict[Hashable, tuple[SampleNode, ...]] = {}
        self._free = self._free_after_system_jobs()[:, self._rows]

    def samples(self, profile: Profile, waiting_since: int) -> tuple[SampleNode, ...]:
        """For each kind, the newest node that could run an allocation if it were empty.

        If nodes of a kind joined while the work waited, only those are considered, since they show
        what its autoscaling group launches now. Otherwise a group that launches unsuitable nodes
        would be asked to grow for ever.
        """
        joined_before = bisect_right(self._join_order, waiting_since)
        key = profile.size, profile.requirements, joined_before
        if key not in self._samples:
            self._samples[key] = self._find_samples(profile, waiting_since)
        return self._samples[key]

    def _find_samples(self, profile: Profile, waiting_since: int) -> tuple[SampleNode, ...]:
        suitable = eligibility(self._state.fleet, profile).can_start[self._rows]
        need = self._state.fleet.resources.on_nodes(profile.size)
        need = need[:, self._rows] if profile.size.cores else need
        suitable &= (need <= self._free).all(axis=0)
        recent = self._joined > waiting_since
        suitable &= recent | ~np.isin(self._kinds, self._kinds[recent])
        positions = np.flatnonzero(suitable)
        _, firsts = np.unique(self._kinds[positions], return_index=True)
        return tuple(map(self._sample, sorted(positions[firsts].tolist())))

    def _sample(self, position: int) -> SampleNode:
        node = self._nodes[position]
        return SampleNode(node.key, kind_of(node.info), Size(*self._free[:, position].tolist()))

    def _departed(self, present: list[Node]) -> list[tuple[int, NodeInfo]]:
        """Each kind whose newest node is gone: when that node joined, and what it was like."""
        state = self._state
        gone = [(node.create_index, node.info) for node in state.nodes.values() if node.left]
        gone += [(kind.joined, kind.info) for kind in state.node_kinds.values()]
        newest = {kind_of(node.info): node.create_index for node in reversed(present)}
        departed = []
        for joined, info in sorted(gone, key=lambda each: -each[0]):
            if joined > newest.get(kind_of(info), -1):
                newest[kind_of(info)] = joined
                departed.append((joined, info))
        return departed

    def _free_after_system_jobs(self) -> Ints:
        state = self._state
        free = state.fleet.resources.capacity.copy()
        versions = (state.current(state.jobs[job]) for job in state.system_jobs)
        for version in sorted(versions, key=lambda each: (-each.spec.priority, each.job)):
            for profile in () if version.stopped else version.profiles.values():
                size = state.fleet.resources.on_nodes(profile.size)
                fits = eligibility(state.fleet, profile).can_start & (size <= free).all(axis=0)
                free -= size * (fits & (profile.group.count > 0))
        return free


def with_empty_disk(info: NodeInfo) -> NodeInfo:
    """A node as a new host with its config would be: with space, and with no data."""
    configured = {
        name: volume for name, volume in info.host_volumes.items() if not volume.namespace
    }
    return replace(
        info, disk_low="", host_volumes=configured, dynamic_volumes=(), has_orphan_disks=False
    )


def add_hypothetical_node(txn: Transaction, info: NodeInfo, *, eligible: bool = True) -> Node:
    """Add a node like this one, with its own identity and without meta that was applied by hand."""
    key = txn.new_key()

    def made_unique(values: dict[str, str]) -> dict[str, str]:
        return {
            name: f"{value}-{key}" if name.startswith("unique.") or name == INSTANCE_KEY else value
            for name, value in values.items()
        }

    new_info = replace(
        with_empty_disk(info),
        id=txn.new_id(),
        name=f"{info.name}-{key}",
        attributes=made_unique(info.attributes),
        meta=made_unique(info.meta),
    )
    return txn.add(Node(key=key, info=new_info, eligible=eligible))
