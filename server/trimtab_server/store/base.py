"""What the control plane asks of a store."""

from collections.abc import Iterator, Sequence
from typing import Protocol

Row = tuple[int, int, bytes]  # key, kind and body; a key is unique over all kinds


class StoreError(Exception):
    """The store cannot be opened, read or written. The message names the cause."""


class StoreUnavailable(StoreError):
    """The database cannot be reached, or this server no longer leads. It may be temporary."""


class Store(Protocol):
    """Keeps rows, and knows nothing of their meaning. Its calls block, and come one at a time."""

    def load(self) -> Iterator[Row]:
        """Every row, in key order."""

    def commit(self, puts: Sequence[Row], deletes: Sequence[int]) -> None:
        """Write `puts` in order and then remove `deletes`, durably and all or nothing.

        Raises StoreError, and works again once the cause is gone. After StoreUnavailable the change
        may have been made, and this store accepts no other: the caller must load the rows again.
        """

    def replace(self, rows: Sequence[Row]) -> None:
        """Keep these rows in place of all others, as `commit` would."""

    def close(self) -> None: ...
