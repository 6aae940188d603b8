"""The server role: a database, a seat among the servers on it, and the two ports in front."""

import asyncio
import gc
import hmac
import logging
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, contextmanager
from functools import partial

from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.sealing import check_key
from trimtab_server.control.snapshots import read_state, readable
from trimtab_server.leadership.forwarding import Forwarder
from trimtab_server.leadership.front import Front
from trimtab_server.leadership.seat import Seat
from trimtab_server.store import EncryptionKey, MemoryStore, SqliteStore, Store, StoreError
from trimtab_server.store.election import Election, Member, Unopposed
from trimtab_server.store.keys import KEY_BYTES
from trimtab_shared import __version__
from trimtab_shared.config import Config
from trimtab_shared.listening import listening
from trimtab_shared.open_files import allow_open_files

log = logging.getLogger(__name__)


class Server:
    def __init__(self, seat: Seat, node_id: Callable[[], str]) -> None:
        self._seat = seat
        self._node_id = node_id
        self.reload = seat.reload
        # Set once both ports answer, and it leads, follows, or has found the database away.
        self.ready = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled. Raises StoreError and ListenError."""
        seat = self._seat
        async with aclosing(Forwarder(seat, self._node_id)) as forwarder:
            front = Front(seat, forwarder)
            try:
                async with (
                    listening(front.http, lambda: seat.config, "http"),
                    listening(front.rpc, lambda: seat.config, "rpc"),
                    asyncio.TaskGroup() as tasks,
                ):
                    tasks.create_task(seat.run())
                    tasks.create_task(forwarder.run())
                    await seat.until(lambda: seat.settled)
                    self.ready.set()
            except* StoreError as errors:
                cause: BaseException = errors
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                raise cause from None


@contextmanager
def open_server(
    config: Config, environ: Mapping[str, str], node_id: Callable[[], str], *, durable: bool
) -> Iterator[Server]:
    """Its own store is in memory unless `durable`. Raises StoreError.

    `node_id` names the agent in the same process, and is empty if there is none.
    """
    allow_open_files(1 << 20)  # each agent holds a socket
    _tune_interpreter()
    election: Election
    if config.server.store:
        key = EncryptionKey(config.server_dir, environ)
        election, load = _shared_election(config, key.secret), partial(_load_and_keep, key)
    elif durable:
        election = Unopposed(SqliteStore(config.server_dir))
        load = partial(_load_and_keep, EncryptionKey(config.server_dir, environ))
    else:
        election, load = Unopposed(MemoryStore()), partial(_load, secrets.token_bytes(KEY_BYTES))
    with closing(election), ThreadPoolExecutor(2, thread_name_prefix="seat") as threads:
        yield Server(Seat(election, load, threads, config, node_id), node_id)


def _shared_election(config: Config, key: bytes) -> Election:
    try:
        from trimtab_server.store.postgres import PostgresElection
    except ImportError as error:
        raise StoreError(
            f"server.store needs psycopg ({error}). Install trimtab with its `postgres` extra."
        ) from None
    member = Member(
        name=config.node_name,
        datacenter=config.datacenter,
        version=__version__,
        http=config.advertised("http"),
        rpc=config.advertised("rpc"),
        key_id=hmac.digest(key, b"key id", "sha256")[:8].hex(),
    )
    vet = partial(read_state, encryption_key=key, source=_source(config))
    return PostgresElection(config.server.store, member, vet)


def _load(key: bytes, store: Store, config: Config) -> ControlPlane:
    with readable(_source(config)):
        plane = ControlPlane(store, config.control_settings(), key)
    check_key(plane.state, key)
    if plane.state.tokens and not config.acl.enabled:
        log.warning(
            "this cluster has ACL tokens, but acl.enabled is not set, so no caller is asked for "
            "one. Is a config file missing?"
        )
    return plane


def _load_and_keep(key: EncryptionKey, store: Store, config: Config) -> ControlPlane:
    plane = _load(key.secret, store, config)
    key.keep()
    return plane


def _source(config: Config) -> str:
    return "the PostgreSQL database" if config.server.store else str(config.server_dir)


def _tune_interpreter() -> None:
    # Records hold no cycles, so a search for them walks the whole state and finds next to nothing.
    # So the young generations are small, which keeps their pauses short, and the oldest is searched
    # only after 5 million more objects were made than freed.
    gc.freeze()
    gc.set_threshold(5_000, 3, 200)
    # While a thread plans, the event loop waits this long for its turn after every system call.
    sys.setswitchinterval(0.0005)
