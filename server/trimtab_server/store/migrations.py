"""Brings rows that an earlier release wrote up to today's format, whichever store held them."""

from collections.abc import Callable, Iterable, Sequence

from trimtab_server.store.base import Row, StoreError

# Takes all the rows of one version, and gives all the rows of the next.
Migration = Callable[[Iterable[Row]], Iterable[Row]]

# The first migration leads from version 1 to version 2. Only ever append, since data of any old
# version may still turn up.
MIGRATIONS: tuple[Migration, ...] = ()


def newest_version(migrations: Sequence[Migration] = MIGRATIONS) -> int:
    return len(migrations) + 1


def check_version(
    version: int, source: object, migrations: Sequence[Migration] = MIGRATIONS
) -> None:
    if version > (newest := newest_version(migrations)):
        raise StoreError(
            f"{source} was written by a newer trimtab: its format is version {version}, and this "
            f"release reads up to {newest}. Upgrade trimtab; nothing was changed."
        )


def migrate(
    rows: Iterable[Row], version: int, migrations: Sequence[Migration] = MIGRATIONS
) -> list[Row]:
    """Converts `rows` from the format `version` to the newest. Raises StoreError."""
    for start, migration in enumerate(migrations[version - 1 :], version):
        try:
            rows = list(migration(rows))
        except Exception as error:
            raise StoreError(
                f"The stored data cannot be brought from format {start} to {start + 1}: "
                f"{error!r}. Nothing was changed, so the earlier release still reads it."
            ) from error
    return list(rows)
