"""The keys that encrypt variables and sign workload identities."""

from typing import Literal

from trimtab_server.state.record import Record


class RootKey(Record, frozen=True, kw_only=True):
    """A key for variables and a signing key. Both are encrypted with the server's own key."""

    KIND = 40

    id: str
    # One key is active. A prepublished one is in the JWKS already, and becomes active later.
    state: Literal["prepublished", "active", "inactive"]
    wrapped_key: bytes
    wrapped_signing_key: bytes
    public_key: bytes  # DER
    create_time: int
    publish_time: int  # when it became active, or will
    retire_time: int = 0
    rekeying: bool = False  # variables are still to be encrypted again, with this key

    @property
    def identity(self) -> str:
        return self.id
