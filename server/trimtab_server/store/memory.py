"""A store that forgets everything when its process ends."""

from collections.abc import Iterator, Sequence

from trimtab_server.store.base import Row


class MemoryStore:
    """Keeps rows in memory. They outlive `close`, so a simulation can restart a server on them."""

    def __init__(self) -> None:
        self._rows: dict[int, Row] = {}

    def load(self) -> Iterator[Row]:
        return iter(sorted(self._rows.values()))

    def commit(self, puts: Sequence[Row], deletes: Sequence[int]) -> None:
        self._rows.update((row[0], row) for row in puts)
        for key in deletes:
            self._rows.pop(key, None)

    def replace(self, rows: Sequence[Row]) -> None:
        self._rows = {row[0]: row for row in rows}

    def close(self) -> None:
        pass
