"""Signing a workload identity for an agent."""

from trimtab_server.control import identities
from trimtab_server.control.plane import ControlPlane
from trimtab_server.state.errors import Forbidden
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.config import Config
from trimtab_shared.link.requests import SignedIdentity, SignIdentity


async def sign_identity(
    plane: ControlPlane, config: Config, alloc: Allocation, request: SignIdentity
) -> SignedIdentity:
    """Signs an identity of a task. The caller has checked that `alloc` is the agent's own."""
    if alloc.ended:
        raise Forbidden(f"allocation {alloc.id} has ended")
    if (task := plane.state.profile(alloc).group.task(request.task)) is None:
        raise Forbidden(f'allocation {alloc.id} has no task "{request.task}"')
    identity = identities.identity_of(task, request.name, config)
    claims = identities.claims_of(plane.state, alloc, task, identity, config, plane.world.now())
    key = await plane.keyring.active()
    token = await plane.world.compute(lambda: identities.sign(claims, key, plane.encryption_key))
    return SignedIdentity(token, key.id, identity)
