"""The store that several servers share. It needs the `postgres` extra."""

from trimtab_server.store.postgres.lease import PostgresElection

__all__ = ["PostgresElection"]
