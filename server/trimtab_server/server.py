"""The server role: a store, the control plane on it, and the two ports in front."""

import asyncio
import resource
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from trimtab_server.api.app import API, build_api
from trimtab_server.api.link import build_link
from trimtab_server.control.plane import ControlPlane
from trimtab_server.control.sealing import check_key
from trimtab_server.state.codec import UnreadableRecord
from trimtab_server.store import MemoryStore, SqliteStore, StoreError, load_encryption_key
from trimtab_server.store.keys import KEY_BYTES
from trimtab_shared.config import Config
from trimtab_shared.listening import listening


class Server:
    def __init__(self, plane: ControlPlane, config: Config, node_id: Callable[[], str]) -> None:
        self._plane = plane
        self._config = config
        self._api = build_api(plane, config, node_id)
        self.ready = asyncio.Event()  # set once both ports answer

    async def run(self) -> None:
        """Until cancelled. Raises ListenError, in an exception group."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._plane.run())
            await self._plane.ready.wait()
            async with (
                listening(self._api, lambda: self._config, "http"),
                listening(build_link(self._api[API]), lambda: self._config, "rpc"),
            ):
                self.ready.set()
                await asyncio.Future()

    async def reload(self, config: Config) -> None:
        self._config = self._api[API].config = config
        await self._plane.reload(config.control_settings())


@contextmanager
def open_server(
    config: Config, environ: Mapping[str, str], node_id: Callable[[], str], *, durable: bool
) -> Iterator[Server]:
    """Lock and load the store, which is in memory unless `durable`. Raises StoreError.

    `node_id` names the agent in the same process, and is empty if there is none.
    """
    _allow_many_connections()
    directory = config.server_dir
    with closing(SqliteStore(directory) if durable else MemoryStore()) as store:
        key = load_encryption_key(directory, environ) if durable else secrets.token_bytes(KEY_BYTES)
        try:
            plane = ControlPlane(store, config.control_settings(), key)
        except UnreadableRecord as error:
            raise StoreError(f"Cannot load {directory}: {error}") from error
        check_key(plane.state, key)
        yield Server(plane, config, node_id)


def _allow_many_connections() -> None:
    """Each agent holds a socket, and the usual soft limit is 1,024 open files."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
