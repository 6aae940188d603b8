"""Making, moving and ending claims.

An allocation is looked at once, as soon as it may have data, and is then `claim_decided`. So a
claim that an operator has deleted does not come back, and allocations that are older than claims
get theirs from where they are.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from trimtab_server.scheduler.placement.storage import is_on_shared_storage
from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.storage import is_under, may_hold_data


def update_claims(txn: Transaction, job: JobRecord) -> None:
    """Bring the job's claims in line with its allocations and their nodes."""
    state = txn.state
    for name, profile in state.current(job).profiles.items():
        if profile.makes_claims:
            undecided: dict[int, list[Allocation]] = defaultdict(list)
            for alloc in state.allocs_of_group(job.key, name).values():
                if alloc.claim_decided or not state.profile(alloc).makes_claims:
                    continue
                # Storage may cease to be shared, and then needs a claim.
                if alloc.ended or not is_on_shared_storage(state, alloc):
                    undecided[alloc.index].append(alloc)
            for _, allocs in txn.within_effort(sorted(undecided.items())):
                _decide_claims(txn, job, allocs)
    if claims := state.claims.of(job.key):
        txn.effort += 4 * len(claims)
        reserving = [alloc for alloc in state.allocs_of_job(job.key) if alloc.reserves_resources]
        reserved = {(id, alloc.node) for alloc in reserving for id in (alloc.id, alloc.inherits)}
        for _, claim in txn.within_effort(sorted(claims.items())):
            _review(txn, job, claim, (claim.alloc_id, claim.node) in reserved)


def end_claim(txn: Transaction, claim: Claim) -> None:
    """Give up the data. Allocations that wait for it are replaced."""
    state = txn.state
    txn.delete(claim)
    _release_disk(txn, claim.alloc_id)
    for alloc in list(state.allocs_of_group(claim.job, claim.group).values()):
        waits = alloc.inherits == claim.alloc_id and not alloc.got_disk
        if waits or (alloc.id == claim.alloc_id and alloc.unreachable):
            if alloc.desired == "run":
                stop(txn, alloc, "the claim on its data has ended")
            if alloc.status == "unknown":
                update_allocation(txn, alloc, status="lost", ended_at=txn.now, services=())


def end_claims_of_job(txn: Transaction, job: JobRecord) -> None:
    """Ends all of a job's claims, for a purge. It stops no allocation: the purge does that."""
    state = txn.state
    for _, claim in sorted(state.claims.of(job.key).items()):
        txn.delete(claim)
        _release_disk(txn, claim.alloc_id)
    for alloc in list(state.allocs_of_job(job.key)):
        if not alloc.claim_decided and state.profile(alloc).makes_claims:
            txn.update(alloc, claim_decided=True)


def use_claim(txn: Transaction, claim: Claim) -> None:
    """Make this the claim that its slot uses. Any others are kept."""
    if txn.state.claims.in_use(claim.job, claim.group, claim.index) != claim:
        txn.update(claim, precedence=txn.new_key())


def may_write_to_disk(state: State, alloc: Allocation, owner: str) -> bool:
    """Whether a stopped allocation may still change the disk of `owner`, or have taken it over."""
    if alloc.desired == "run" or alloc.ended or owner not in (alloc.id, alloc.inherits):
        return False
    return not (alloc.node in state.down and state.profile(alloc).replaces_disconnected)


def _decide_claims(txn: Transaction, job: JobRecord, allocs: list[Allocation]) -> None:
    """Give claims to those of one slot's undecided allocations that may have data."""
    state, first = txn.state, allocs[0]
    with_data = [alloc for alloc in allocs if _may_have_data(state, job, alloc)]
    if state.claims.in_use(job.key, first.group, first.index) is None:
        # Of the slot's past allocations, only the latest and those still running get a claim.
        with_data.sort(key=lambda alloc: (alloc.desired == "run", not alloc.next, alloc.key))
        with_data = [a for a in with_data if a.desired == "run" or a is with_data[-1]]
    for alloc in with_data:
        _claim(txn, alloc)
    for alloc in allocs:
        current = state.allocs[alloc.key]
        if not current.claim_decided and (alloc.ended or _may_have_data(state, job, alloc)):
            txn.update(alloc, claim_decided=True)


def _may_have_data(state: State, job: JobRecord, alloc: Allocation) -> bool:
    purged = job.purged or alloc.create_index < job.create_index
    if alloc.held or alloc.canary or state.nodes[alloc.node].terminated:
        return False
    return alloc.got_disk if alloc.inherits else not purged and not _never_started(alloc)


def _never_started(alloc: Allocation) -> bool:
    return alloc.ended and not alloc.healthy and not alloc.has_started


def _claim(txn: Transaction, alloc: Allocation) -> None:
    """Hand the allocation the claim on the data that it has taken over, or make it a new one."""
    state = txn.state
    profile, info = state.profile(alloc), state.nodes[alloc.node].info
    volumes = (volume.source_for(alloc.index) for volume in profile.written_volumes)
    data: dict[str, Any] = {
        "node": alloc.node,
        "alloc_id": alloc.id,
        "disk_mb": profile.group.ephemeral_disk.size_mb if profile.keeps_disk else None,
        **_local_storage(info, volumes, profile.written_mounts),
    }
    for claim in state.claims.of_slot(alloc.job, alloc.group, alloc.index):
        same_disk = claim.alloc_id == alloc.inherits
        same_host = claim.node == alloc.node and not claim.has_disk
        if same_disk or same_host:
            _release_disk(txn, claim.alloc_id)
            txn.update(claim, maybe_empty=False, reserved_mb=0, **data)
            break
    else:
        if profile.keeps_disk or data["volumes"] or data["mounts"]:
            key = txn.new_key()
            txn.add(
                Claim(
                    key=key,
                    id=txn.new_id(),
                    job=alloc.job,
                    group=alloc.group,
                    index=alloc.index,
                    precedence=key if alloc.desired == "run" and not alloc.next else 0,
                    maybe_empty=not alloc.inherits,
                    **data,
                )
            )
    txn.update(alloc, claim_decided=True, keep_disk=profile.keeps_disk or None)


def _local_storage(
    info: NodeInfo, volumes: Iterable[str], mounts: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    """Returns the volumes and mounts whose data only this node sees, as fields of a claim."""

    def is_local(name: str) -> bool:
        volume = info.host_volumes.get(name)
        return volume is None or (not volume.shared and may_hold_data(volume.path))

    return {
        "volumes": tuple(filter(is_local, volumes)),
        "mounts": tuple(path for path in mounts if not is_under(path, info.network_mounts)),
    }


def _review(txn: Transaction, job: JobRecord, claim: Claim, space_is_reserved: bool) -> None:
    state = txn.state
    node, owner = state.nodes[claim.node], state.allocs.find(claim.alloc_id)
    profile = state.current(job).profiles.get(claim.group)
    storage = _local_storage(node.info, claim.volumes, claim.mounts)
    if node.terminated:
        end_claim(txn, claim)
    elif profile is not None and profile.data and not profile.stateful:
        # `trimtab_move` now lets the group move. If that setting is removed, it claims its storage
        # again.
        txn.delete(claim)
        if owner is not None:
            txn.update(owner, keep_disk=None, claim_decided=not owner.wanted)
    elif not (claim.has_disk or any(storage.values())):
        txn.delete(claim)
        if owner is not None and owner.wanted and is_on_shared_storage(state, owner):
            txn.update(owner, claim_decided=False)
    elif _is_needless(state, claim, owner):
        txn.delete(claim)
        _release_disk(txn, claim.alloc_id)
    else:
        fields: dict[str, Any] = storage | {
            "reserved_mb": 0 if space_is_reserved else claim.disk_mb or 0,
            "maybe_empty": claim.maybe_empty and not (owner and owner.has_started),
        }
        if any(getattr(claim, name) != value for name, value in fields.items()):
            txn.update(claim, **fields)


def _is_needless(state: State, claim: Claim, owner: Allocation | None) -> bool:
    """Whether nothing was ever written, or a launched job is done and cannot be run again."""
    if owner is None:
        return False
    launched = bool(state.profile(owner).spec.parent_id)
    done = launched and owner.desired == "run" and owner.status == "complete"
    return done or (claim.maybe_empty and _never_started(owner))


def _release_disk(txn: Transaction, alloc_id: str) -> None:
    alloc = txn.state.allocs.find(alloc_id)
    if alloc is not None and alloc.keep_disk:
        txn.update(alloc, keep_disk=False)
