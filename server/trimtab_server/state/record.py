"""What all stored records share, and the table that holds one kind of them."""

from collections.abc import Hashable, Mapping
from typing import ClassVar, Generic, TypeVar

import msgspec


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of a record are a stored format: add one with a default, and keep each one's
    stored name, or its position where the record is stored as an array.
    """

    KIND: ClassVar[int]  # its number in the store; never reused

    key: int  # unique over all kinds, and higher for a newer record
    create_index: int = 0
    modify_index: int = 0

    @property
    def identity(self) -> Hashable:
        """The value by which `Table.find` finds the record, or None."""
        return None

    @property
    def owner(self) -> int:
        """The key of the record that this one belongs to, or 0. `Table.of` looks up by it."""
        return 0


R = TypeVar("R", bound=Record)


class Table(dict[int, R], Generic[R]):
    """Records by key, in no particular order: sort by key where the order matters."""

    def __init__(self) -> None:
        super().__init__()
        self._by_identity: dict[Hashable, R] = {}
        self._by_owner: dict[int, dict[int, R]] = {}

    def find(self, identity: Hashable) -> R | None:
        return self._by_identity.get(identity)

    def of(self, owner: int) -> Mapping[int, R]:
        return self._by_owner.get(owner) or {}

    def latest(self, owner: int) -> R | None:
        owned = self._by_owner.get(owner)
        return owned[max(owned)] if owned else None

    def put(self, record: R) -> None:
        self[record.key] = record
        if (identity := record.identity) is not None:
            self._by_identity[identity] = record
        if owner := record.owner:
            self._by_owner.setdefault(owner, {})[record.key] = record

    def remove(self, record: R) -> None:
        del self[record.key]
        self._by_identity.pop(record.identity, None)
        if owner := record.owner:
            del self._by_owner[owner][record.key]
            if not self._by_owner[owner]:
                del self._by_owner[owner]
