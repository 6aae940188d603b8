"""Where the cluster's records are kept."""

from trimtab_server.store.base import Row, Store, StoreError, StoreUnavailable
from trimtab_server.store.keys import EncryptionKey
from trimtab_server.store.memory import MemoryStore
from trimtab_server.store.sqlite import SqliteStore

__all__ = [
    "EncryptionKey",
    "MemoryStore",
    "Row",
    "SqliteStore",
    "Store",
    "StoreError",
    "StoreUnavailable",
]
