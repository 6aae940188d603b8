"""Telling whether the store has lost changes that an agent has seen.

A store that is put back from a file backup keeps the cluster's ID, and its index soon passes the
old one. So the header lists the latest loads of the store. A load's changes end at the index where
the next one began: a stamp beyond that, or of a load that is not listed, is of lost changes.
An agent of the first release loses its stamp when it restarts, so its allocations are the evidence.
"""

import logging

from msgspec.structs import replace

from trimtab_server.control import nodes, periodic
from trimtab_server.scheduler.reconcile import restored
from trimtab_server.state.cluster import State
from trimtab_server.state.records.cluster import Load
from trimtab_server.state.transaction import Transaction
from trimtab_shared.link.messages import Hello, Stamp

log = logging.getLogger(__name__)

LOADS_KEPT = 32


def note_load(state: State, now: int) -> None:
    """Adds this load of the store to the header.

    The change is stored only with the next commit, so a server on a full disk still starts.
    """
    loads = (*state.header.loads, Load(now, state.index))[-LOADS_KEPT:]
    state.swap(state.header, replace(state.header, loads=loads))


def current_stamp(state: State) -> Stamp:
    """Returns the stamp that tells an agent which state its work comes from.

    The stamp names the load that made the latest commit, since only that one is sure to be stored.
    """
    header = state.header
    time = next((load.time for load in reversed(header.loads) if load.index < state.index), 0)
    return Stamp(header.id, time, state.index)


def check(txn: Transaction, hello: Hello) -> None:
    """Gives the cluster a new ID if the store has lost changes that this agent has seen.

    Agents then keep the tasks that the lost changes started.
    """
    state = txn.state
    if not (_has_newer_stamp(state, hello) or _runs_newer_work(txn, hello)):
        return
    log.warning(
        "the store has lost changes that node %s has seen. "
        "The cluster gets a new ID, and tasks that it does not know become orphans",
        hello.node.name,
    )
    header, load = state.header, state.header.loads[-1]
    txn.update(header, id=txn.new_id(), ancestors=header.ancestors | {header.id: load.index})
    restored.mark(txn, load.index)
    periodic.skip_missed_launches(txn)
    # As after a restore: drains that began before the load may have been cancelled since.
    for key in sorted(state.draining):
        node = state.nodes[key]
        if node.drain and node.drain.started < load.time:
            nodes.cancel_drain(txn, node.id, eligible=False)


def _has_newer_stamp(state: State, hello: Hello) -> bool:
    return any(
        stamp.cluster == state.header.id and stamp.index > _last_index(state, stamp.loaded_at)
        for stamp in filter(None, (hello.seen, *hello.stamps))
    )


def _runs_newer_work(txn: Transaction, hello: Hello) -> bool:
    """Whether an agent that stores no stamps runs an allocation that this store has never had."""
    if hello.node.fetches_disks:
        return False
    state, header = txn.state, txn.state.header
    unknown = any(a.cluster == header.id and not state.allocs.find(a.id) for a in hello.running)
    if hello.node.id not in header.nodes_with_deleted_work:
        return unknown
    if not unknown:
        others = tuple(id for id in header.nodes_with_deleted_work if id != hello.node.id)
        txn.update(header, nodes_with_deleted_work=others)
    return False


def _last_index(state: State, loaded_at: int) -> int:
    """Returns the last index that the load at `loaded_at` is known to have stored."""
    loads = state.header.loads
    ends = [*(load.index for load in loads[1:]), state.index]
    last_index = {load.time: end for load, end in zip(loads, ends, strict=True)}
    return last_index.get(loaded_at, loads[0].index)
