"""Keeps a restore from undoing changes to ACLs, so that what was revoked stays revoked."""

from typing import TypeVar

from msgspec.structs import replace

from trimtab_server.state.cluster import State
from trimtab_server.state.record import Record, Table
from trimtab_server.state.records.acl import ANONYMOUS, AclPolicy, AclToken

R = TypeVar("R", AclToken, AclPolicy)


def keep_acl_changes(restored: State, live: State, restorer: bytes) -> None:
    """Applies to `restored` what `live` has done to tokens and policies since the two diverged.

    Another cluster's snapshot keeps its own ACLs. If it has none it gets those of `live`, since
    anyone could otherwise bootstrap it. Access that `live` does not know of is disabled, since it
    may have been revoked after the snapshot was saved. `restorer` is the hash of the secret of the
    token that asked for the restore, which can then enable the rest.
    """
    ours, theirs = live.header.lineage, restored.header.lineage
    shared = ours.keys() & theirs.keys()
    if not shared and restored.bootstraps:
        _disable_unknown(restored, State())
        if token := live.tokens.find(restorer):
            if same := restored.tokens.find(restorer):
                restored.swap(same, None)
            # With a lower index, the next merge would take it for one that was deleted.
            index = max(restored.index, live.index) + 1
            _copy_into(restored, replace(token, create_index=index, modify_index=index))
        return
    diverged = max((min(ours[each], theirs[each]) for each in shared), default=0)
    _merge(restored, restored.tokens, live.tokens, diverged)
    _merge(restored, restored.policies, live.policies, diverged)
    _disable_unknown(restored, live)
    for bootstrap in () if restored.bootstraps else live.bootstraps.values():
        _copy_into(restored, bootstrap)
    merged = {each: max(ours.get(each, 0), theirs.get(each, 0)) for each in ours | theirs}
    restored.swap(restored.header, replace(restored.header, ancestors=merged))


def _disable_unknown(restored: State, live: State) -> None:
    """Leaves only those tokens enabled that are enabled in `live`; the anonymous policy too."""
    for token in list(restored.tokens.values()):
        known = live.tokens.find(token.identity)
        restored.swap(token, replace(token, disabled=known is None or known.disabled))
    if policy := restored.policies.find(ANONYMOUS):
        current = live.policies.find(ANONYMOUS)
        restored.swap(policy, replace(policy, disabled=current is None or current.disabled))


def _merge(restored: State, theirs: Table[R], ours: Table[R], diverged: int) -> None:
    """A three-way merge. A deletion on either side wins, and then a change in the live state."""
    for record in list(theirs.values()):
        if record.create_index <= diverged and not ours.find(record.identity):
            restored.swap(record, None)
    for record in ours.values():
        if (other := theirs.find(record.identity)) is None:
            if record.create_index > diverged:
                _copy_into(restored, record)
        elif record.modify_index > diverged:
            restored.swap(other, replace(record, key=other.key))


def _copy_into(state: State, record: Record) -> None:
    """Adds the record under a new key. It keeps its indexes, which the next merge needs."""
    key = state.header.next_key
    state.swap(state.header, replace(state.header, next_key=key + 1))
    state.swap(None, replace(record, key=key))
