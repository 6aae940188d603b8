"""What `why` says of measured use."""

from collections.abc import Iterator

from trimtab_server.scheduler.placement.move_policy import why_it_stays
from trimtab_server.scheduler.rebalance.cooling import WORTHWHILE_RELIEF
from trimtab_server.scheduler.rebalance.projected_use import ProjectedUse, in_words
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction


def use_of_tasks(txn: Transaction, profile: Profile) -> Iterator[str]:
    for task in profile.group.tasks:
        if use := txn.use.tasks.get((profile.job, profile.group.name, task.name)):
            cpu, memory, of_cpu, of_memory = (x / use.measured for x in (*use.used, *use.reserved))
            mean = f", on average over {use.measured} allocations" * (use.measured > 1)
            yield (
                f'task "{task.name}" uses {cpu:,.0f} of its {of_cpu:,.0f} MHz '
                f"and {memory:,.0f} of its {of_memory:,.0f} MB{mean}"
            )


def hot_node_notes(txn: Transaction, allocs: list[Allocation]) -> Iterator[str]:
    """Yields a note on each of the allocations that runs on a hot node."""
    on_hot = [alloc for alloc in allocs if alloc.node in txn.use.hot and alloc.wanted]
    if not on_hot:
        return
    use, stays = ProjectedUse(txn), why_it_stays(txn, on_hot[0].job, on_hot[0].group)
    for alloc in on_hot:
        node, share = txn.state.nodes[alloc.node], txn.use.nodes[alloc.node].share
        note = (
            f"{txn.state.name_of(alloc)} is on the hot node {node.name}, which uses "
            f"{share.cpu:.0%} of its CPU and {share.memory:.0%} of its memory"
        )
        if used := use.measured(alloc):
            note += f"; it uses {in_words(used)}"
            part = (used / use.capacity[:, txn.state.fleet.rows[node.key]]).max()
            if use.overheats_any_node(alloc):
                note += ", and stays because it would overheat any node"
            elif stays and part >= WORTHWHILE_RELIEF:
                note += f", and stays because {stays}"
        yield note
