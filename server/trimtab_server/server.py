"""The server role: a database, the election among its servers, and the http and rpc listeners."""

import asyncio
import hmac
import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, contextmanager
from functools import partial

from trimtab_server import interpreter
from trimtab_server.control.encryption import check_key
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.snapshots import check_acls, read_state, readable
from trimtab_server.leadership.election import ElectionRunner
from trimtab_server.leadership.forwarding import Forwarder
from trimtab_server.leadership.listeners import Listeners
from trimtab_server.preflight import missing_psycopg, store_name
from trimtab_server.store import EncryptionKey, MemoryStore, Row, SqliteStore, Store, StoreError
from trimtab_server.store.election import Election, Member, SingleServerElection
from trimtab_server.store.keys import KEY_BYTES
from trimtab_shared import __version__
from trimtab_shared.config import Config
from trimtab_shared.listening import listening
from trimtab_shared.open_files import allow_open_files


class Server:
    def __init__(self, election: ElectionRunner, node_id: Callable[[], str]) -> None:
        self._election = election
        self._node_id = node_id
        self.reload = election.reload
        # Set once both ports answer, and the server leads, follows, or cannot reach the database.
        self.ready = asyncio.Event()

    async def run(self) -> None:
        """Runs until cancelled. Raises StoreError and ListenError."""
        election = self._election
        async with aclosing(Forwarder(election, self._node_id)) as forwarder:
            listeners = Listeners(election, forwarder)
            try:
                async with (
                    listening(listeners.http, lambda: election.config, "http"),
                    listening(listeners.rpc, lambda: election.config, "rpc"),
                    asyncio.TaskGroup() as tasks,
                ):
                    tasks.create_task(election.run())
                    tasks.create_task(forwarder.run())
                    tasks.create_task(interpreter.keep_collecting_garbage())
                    await election.until(lambda: election.can_route)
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
    """Opens the store and yields a server. Raises StoreError.

    Without `server.store`, the store is SQLite if `durable`, and else in memory. `node_id` names
    the agent in the same process, and is empty if there is none.
    """
    allow_open_files(1 << 20)  # each agent holds a socket
    interpreter.tune()
    election: Election
    if config.server.store:
        key = EncryptionKey(config.server_dir, environ)
        election, load = _shared_election(config, key), partial(_load_and_save_key, key)
    elif durable:
        election = SingleServerElection(SqliteStore(config.server_dir))
        load = partial(_load_and_save_key, EncryptionKey(config.server_dir, environ))
    else:
        election, load = (
            SingleServerElection(MemoryStore()),
            partial(_load, secrets.token_bytes(KEY_BYTES)),
        )
    with closing(election), ThreadPoolExecutor(2, thread_name_prefix="election") as threads:
        yield Server(ElectionRunner(election, load, threads, config, node_id), node_id)


def _shared_election(config: Config, key: EncryptionKey) -> Election:
    try:
        from trimtab_server.store.postgres import PostgresElection
    except ImportError as error:
        raise missing_psycopg(error) from None
    member = Member(
        name=config.node_name,
        datacenter=config.datacenter,
        version=__version__,
        http=config.advertised("http"),
        rpc=config.advertised("rpc"),
        key_id=hmac.digest(key.secret, b"key id", "sha256")[:8].hex(),
    )

    def validate(rows: list[Row]) -> None:
        source = store_name(config)
        check_acls(read_state(rows, key.secret, source, key.previous), config.acl.enabled, source)

    return PostgresElection(config.server.store, member, validate)


def _load(key: bytes, store: Store, config: Config, previous: bytes | None = None) -> ControlPlane:
    with readable(store_name(config)):
        plane = ControlPlane(store, config.control_settings(), key, previous_key=previous)
    check_key(plane.state, key, previous)
    check_acls(plane.state, config.acl.enabled, store_name(config))
    return plane


def _load_and_save_key(key: EncryptionKey, store: Store, config: Config) -> ControlPlane:
    plane = _load(key.secret, store, config, key.previous)
    key.save()
    return plane
