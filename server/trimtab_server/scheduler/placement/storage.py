"""Which nodes a slot's data ties its next allocation to, and messages for when that blocks it."""

from collections.abc import Iterable

from msgspec.structs import replace

from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.job import PlacementFailure
from trimtab_server.state.records.node import Node
from trimtab_shared.command_lines import command_line
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.storage import is_under

# The `reason` of a placement failure that a claim causes.
CLAIMED = "claim"


def binding_claim(state: State, profile: Profile, index: int) -> Claim | None:
    """The claim on the data with which the slot's next allocation must start, if any."""
    if not profile.makes_claims:
        return None
    claim = state.claims.in_use(profile.job, profile.group.name, index)
    if claim is None or not (is_fixed(claim, profile) or (claim.has_disk and profile.keeps_disk)):
        return None
    if claim.node in state.down and profile.replaces_disconnected:
        owner = state.allocs.find(claim.alloc_id)
        if owner is not None and owner.unreachable:
            return None
    return claim


def is_fixed(claim: Claim, profile: Profile) -> bool:
    """Whether the group uses data of the claim that cannot leave its node."""
    return claim.has_host_storage and bool(profile.written_volumes or profile.written_mounts)


def fixing_claim(state: State, alloc: Allocation) -> Claim | None:
    """The claim that keeps this allocation from leaving its node, if any."""
    profile = state.profile(alloc)
    claim = binding_claim(state, profile, alloc.index)
    return claim if claim and claim.node == alloc.node and is_fixed(claim, profile) else None


def claim_used_by(state: State, alloc: Allocation) -> Claim | None:
    """The claim on the data that the allocation has, or is taking over."""
    if not state.profile(alloc).makes_claims:
        return None
    claims = state.claims.of_slot(alloc.job, alloc.group, alloc.index)
    return next((c for c in claims if c.alloc_id in (alloc.id, alloc.inherits)), None)


def claimed_disk(state: State, profile: Profile, index: int) -> str:
    """The ID of the allocation whose disk the slot's next allocation takes over, or ""."""
    claim = binding_claim(state, profile, index)
    return claim.alloc_id if claim and claim.has_disk and profile.keeps_disk else ""


def rows_without_volumes(
    state: State, profile: Profile, index: int, previous: Allocation | None
) -> set[int]:
    """Returns the rows of nodes that may suit the group, but do not have this slot's data.

    They lack its `per_alloc` volume, or have a local volume or path where `previous` wrote to a
    shared one.
    """
    own = [
        (v.source_for(index), v.read_only) for v in profile.group.volumes.values() if v.per_alloc
    ]
    shared, mounts = [], []
    if previous is not None and profile.stateful:
        before = state.nodes[previous.node].info
        names = (volume.source_for(index) for volume in profile.written_volumes)
        shared = [name for name in names if _is_shared(before, name)]
        mounts = [path for path in profile.written_mounts if is_under(path, before.network_mounts)]
    if not (own or shared or mounts):
        return set()

    namespace = profile.spec.namespace

    def lacks(info: NodeInfo) -> bool:
        offered = {n: v for n, v in info.host_volumes.items() if v.is_for(namespace)}
        has_own = all(
            n in offered and (read_only or not offered[n].read_only) for n, read_only in own
        )
        return not (has_own and _shares_all(info, shared, mounts))

    fleet = state.fleet
    return fleet.cached(
        ("without volumes", namespace, tuple(own), tuple(shared), tuple(mounts)),
        lambda: {row for row, node in fleet.among(fleet.present) if lacks(node.info)},
    )


def is_on_shared_storage(state: State, alloc: Allocation) -> bool:
    """Whether all the data of a stateful allocation is on storage that other nodes can see."""
    profile = state.profile(alloc)
    if profile.keeps_disk or not profile.makes_claims:
        return False
    volumes = (volume.source_for(alloc.index) for volume in profile.written_volumes)
    return _shares_all(state.nodes[alloc.node].info, volumes, profile.written_mounts)


def rows_unable_to_fetch(state: State, profile: Profile, index: int) -> set[int]:
    """Returns the rows of nodes to which the slot's disk must not be carried.

    Their agents are too old: they would start without a sticky disk, and seem to have a migrating
    one before it has arrived. Either way the only copy would be released.
    """
    claim = binding_claim(state, profile, index)
    if claim is None or is_fixed(claim, profile):
        return set()
    fleet = state.fleet
    too_old = fleet.cached(
        "unable to fetch disks",
        lambda: {row for row, node in fleet.among(fleet.present) if not node.info.fetches_disks},
    )
    return too_old - {fleet.rows[claim.node]}


def blame_storage(
    state: State, fit: Fit, index: int, failure: PlacementFailure
) -> PlacementFailure:
    """Returns `failure`, with the slot's storage named as the cause if that is what blocks it."""
    profile, fleet = fit.profile, state.fleet
    if failure.reason == "making_room":
        return failure
    if claim := binding_claim(state, profile, index):
        row = fleet.rows[claim.node]
        only_sticky = not profile.group.ephemeral_disk.migrate
        stays = only_sticky and fleet.open[row] and fit.suits[row]
        if stays or is_fixed(claim, profile) or claim.node in state.down:
            refusal = fit.refusal(state, row)
            summary = explain_claim(state, claim, refusal.detail if refusal else "")
            return PlacementFailure(count=failure.count, reason=CLAIMED, summary=summary)
        too_old = rows_unable_to_fetch(state, profile, index)
        if any(fleet.open[other] and fit.suits[other] for other in too_old):
            summary = "no node whose agent is upgraded can take it, and its disk needs one"
            return PlacementFailure(count=failure.count, reason=CLAIMED, summary=summary)
    if own := [v.source_for(index) for v in profile.group.volumes.values() if v.per_alloc]:
        summary = f"no node that has host volume {', '.join(own)} can take it"
        return replace(failure, reason="host_volume", summary=summary)
    return failure


def describe_data(claim: Claim) -> str:
    parts = ["ephemeral disk"] * claim.has_disk
    parts += [f"host volume {name}" for name in claim.volumes]
    return ", ".join(parts + [f"mount {source}" for source in claim.mounts])


def explain_claim(state: State, claim: Claim, obstacle: str = "") -> str:
    """Names the data, what is wrong with its node, and the command that releases it."""
    node = state.nodes[claim.node]
    condition = _condition(node) or (obstacle and f" ({obstacle})")
    text = f"its data ({describe_data(claim)}) is on {node.name}{condition}; "
    if not (node.eligible or node.drain or node.status == "down"):
        # The way that keeps the data comes first.
        text += f"to use it there, run `trimtab node eligibility -enable {node.id[:8]}`; "
    return f"{text}to go on without that data, run `{release_command(state, claim)}`"


def explain_interrupted_copy(state: State, alloc: Allocation) -> str:
    """If the slot waits for a node that went down while it was receiving the disk, says so.

    That node may have finished the copy and written to it, so the claim's own copy may be stale.
    """
    claim = claim_used_by(state, alloc)
    if claim is None or claim.node in state.down or state.profile(alloc).replaces_disconnected:
        return ""
    for each in state.allocs_of_group(alloc.job, alloc.group).values():
        started = not (each.held or each.ended)
        if started and each.inherits == claim.alloc_id and each.node in state.down:
            down, source = state.nodes[each.node], state.nodes[claim.node]
            return (
                f"{down.name} went down while it took over its disk, and may have newer data; "
                f"if that node is gone for good, run `trimtab node purge {down.id[:8]}` "
                f"to go on with the copy on {source.name}"
            )
    return ""


def release_command(state: State, claim: Claim) -> str:
    return command_line("volume claim delete", claim.id[:8], state.jobs[claim.job].namespace)


def _condition(node: Node) -> str:
    if node.is_open:
        return ""
    word = "down" if node.status == "down" else "draining" if node.drain else "ineligible"
    return f", which is {word}"


def _shares_all(info: NodeInfo, volumes: Iterable[str], mounts: Iterable[str]) -> bool:
    return all(_is_shared(info, name) for name in volumes) and all(
        is_under(path, info.network_mounts) for path in mounts
    )


def _is_shared(info: NodeInfo, name: str) -> bool:
    return name in info.host_volumes and info.host_volumes[name].shared
