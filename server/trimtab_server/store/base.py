"""What the control plane asks of a store."""

from collections.abc import Iterator, Sequence
from typing import Protocol

Row = tuple[int, int, bytes]  # key, kind and body; a key is unique over all kinds


class StoreError(Exception):
    """The store cannot be opened, read or written. The message names the cause."""


class StoreAway(StoreError):
    """The database does not answer, or not to this server. That may pass."""


class Store(Protocol):
    """Keeps rows, and knows nothing of their meaning. Its calls block, and come one at a time."""

    def load(self) -> Iterator[Row]:
        """Every row, in key order."""

    def commit(self, puts: Sequence[Row], deletes: Sequence[int]) -> None:
        """Write `puts` in order and then remove `deletes`, durably and all or nothing.

        Raises StoreError, and works again once the cause is gone. StoreAway is different: the
        change may have been made, and this store takes no other, so that the rows are read again.
        """

    def replace(self, rows: Sequence[Row]) -> None:
        """Keep these rows in place of all others, as `commit` would."""

    def close(self) -> None: ...
