"""Commands on claims."""

from trimtab_server.scheduler.reconcile.claims import end_claim
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.transaction import Transaction


def find_claim(state: State, claim_id: str) -> Claim:
    claim = state.claims.find(claim_id)
    if claim is None:
        raise NotFound("claim not found")
    return claim


def delete(txn: Transaction, claim_id: str) -> None:
    """Ends a claim, or raises `NotFound`.

    An allocation that runs on the data is left running. Its replacement starts without it.
    """
    end_claim(txn, find_claim(txn.state, claim_id))
