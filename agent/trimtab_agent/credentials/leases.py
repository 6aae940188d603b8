"""When to renew what Vault has leased, and when to replace it."""

import random

import msgspec

from trimtab_shared.model.base import SECOND


class VaultLease(msgspec.Struct, frozen=True):
    """The life of a token or a secret. Times are of the wall clock, and 0 is never."""

    seconds: int  # what Vault granted at first, which each renewal asks for again
    due: int
    renews: bool  # whether it is renewed when it is due, or else replaced
    expires: int = 0


def new_lease(now: int, seconds: int, *, renewable: bool) -> VaultLease:
    if not seconds:
        return VaultLease(0, 0, renews=False)
    # What is left after that is for retries, or for the task to get its turn to restart.
    return VaultLease(
        seconds,
        _after(now, seconds * (0.5 if renewable else 0.8)),
        renewable,
        now + seconds * SECOND,
    )


def renewed(lease: VaultLease, now: int, granted: int) -> VaultLease:
    """A renewal that grants less than was asked has met the maximum TTL: it is the last."""
    renews = granted >= 0.9 * lease.seconds
    return VaultLease(lease.seconds, _after(now, granted / 2), renews, now + granted * SECOND)


def _after(now: int, seconds: float) -> int:
    """A little sooner than that, so that a group's tasks do not all ask at once."""
    return now + int(max(seconds * random.uniform(0.9, 1), 0.5) * SECOND)
