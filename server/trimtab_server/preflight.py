"""What `-check` reads of the store. It changes nothing, so a server may be running on it."""

import logging

from trimtab_server.control.snapshots import check_acls, readable
from trimtab_server.state.codec import decode_state
from trimtab_server.state.records.acl import AclBootstrap, AclToken
from trimtab_server.store import Row, StoreError, StoreUnavailable, sqlite
from trimtab_shared.config import Config

log = logging.getLogger(__name__)


def check_store(config: Config) -> None:
    """Raises StoreError if the store has tokens, and the config does not say if ACLs are on."""
    if config.acl.enabled is not None:
        return
    source = store_name(config)
    try:
        url = config.server.store
        rows = _peek_postgres(url) if url else sqlite.peek(config.server_dir)
    except StoreUnavailable as error:  # a start would wait for it
        log.warning("cannot look for ACL tokens: %s", error)
        return
    kinds = (AclToken.KIND, AclBootstrap.KIND)
    with readable(source):
        check_acls(decode_state(row for row in rows if row[1] in kinds), None, source)


def store_name(config: Config) -> str:
    return "the PostgreSQL database" if config.server.store else str(config.server_dir)


def missing_psycopg(error: ImportError) -> StoreError:
    return StoreError(
        f"server.store needs psycopg ({error}). Install trimtab with its `postgres` extra."
    )


def _peek_postgres(url: str) -> list[Row]:
    try:
        from trimtab_server.store.postgres.lease import peek
    except ImportError as error:
        raise missing_psycopg(error) from None
    return peek(url)
